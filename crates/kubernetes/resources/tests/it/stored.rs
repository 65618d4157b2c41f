//! Resources that the API server accepts and our types cannot hold.

use kube::core::{ObjectList, WatchEvent};
use serde_json::json;
use topicmesh_resources::{DurableSubscription, MulticastAddress, Stored};

/// The API server's record of who set each field is as deep as the field.
fn subscription(name: &str, depth: usize) -> String {
    let nested = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    format!(
        r#"{{"metadata": {{"managedFields": [{{"fieldsV1": {nested}}}], "name": "{name}"}},
            "spec": {{"address": "prices", "arguments": {nested}, "queue": "q"}},
            "status": {{"backlog": 3}}}}"#
    )
}

#[test]
fn a_deep_subscription_fails_neither_its_list_nor_its_watch() {
    for depth in [130, 5000] {
        let (deep, plain) = (subscription("deep", depth), subscription("plain", 1));
        let list = format!(r#"{{"kind": "List", "apiVersion": "v1", "items": [{deep}, {plain}]}}"#);
        let list: ObjectList<Stored<DurableSubscription>> = serde_json::from_str(&list).unwrap();
        assert_eq!(list.items[1].unreadable, None);

        let event = format!(r#"{{"type": "ADDED", "object": {deep}}}"#);
        let WatchEvent::Added(watched) = serde_json::from_str(&event).unwrap() else { panic!() };
        for Stored { resource, unreadable } in [list.items[0].clone(), watched] {
            assert!(unreadable.unwrap().starts_with("spec.arguments is nested too deeply"));
            assert_eq!((resource.name(), resource.queue()), ("deep", "q"));
            assert_eq!(resource.status.unwrap().backlog, Some(3));
        }
    }
}

#[test]
fn an_address_with_a_number_out_of_range_names_it_and_keeps_the_rest() {
    let spread = json!({"maxSkew": 99_999_999_999_u64, "topologyKey": "", "whenUnsatisfiable": ""});
    let address = json!({
        "metadata": {"name": "prices"},
        "spec": {"shards": 3, "pods": {"topologySpreadConstraints": [spread]}},
    });
    let stored: Stored<MulticastAddress> = serde_json::from_value(address).unwrap();
    assert_eq!(stored.resource.spec.shards, 3);
    let problem = stored.unreadable.unwrap();
    assert!(problem.starts_with("spec.pods.topologySpreadConstraints[0].maxSkew"), "{problem}");
    assert!(problem.ends_with("up to 2147483647"), "{problem}");
}
