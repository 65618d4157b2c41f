use std::fs::{self, File};

use tempfile::TempDir;

use crate::{Result, assert_refused, output, topicmesh};

const ADDRESS: &str = "\
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata: {name: prices}
spec:
  shards: 3 # one for each zone
";
const JSON: &str = r#"{"apiVersion": "topicmesh.io/v1alpha1", "kind": "MulticastAddress",
	"metadata": {"name": "prices"}, "spec": {"shards": 3}}"#;

#[test]
fn manifests_load_as_people_save_them() -> Result {
    let dir = TempDir::new()?;
    let file = dir.path().join("prices.yaml");
    fs::write(&file, ADDRESS)?;
    let plain = output(topicmesh(&["validate"]).arg(&file))?;
    assert!(plain.contains("copies: 2"), "defaults are filled in: {plain}");

    let other = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    for text in [
        format!("\u{feff}{}", ADDRESS.replace('\n', "\r\n")),
        format!("# Our shop\n---\n{other}---\n{ADDRESS}---\n"),
        JSON.to_owned(),
        plain.clone(),
    ] {
        fs::write(&file, &text)?;
        assert_eq!(output(topicmesh(&["validate"]).arg(&file))?, plain, "{text}");
        assert_eq!(output(topicmesh(&["validate", "-"]).stdin(File::open(&file)?))?, plain);
    }
    Ok(())
}

#[test]
fn validate_and_up_name_what_is_wrong() -> Result {
    let dir = TempDir::new()?;
    let file = dir.path().join("prices.yaml");
    let refused = |words: &[&str]| {
        for verb in ["validate", "up"] {
            assert_refused(topicmesh(&[verb, "prices.yaml"]).current_dir(&dir), words);
        }
    };
    refused(&["prices.yaml", "cannot be read"]);
    fs::write(&file, format!("{ADDRESS}  storage: {{sise: 1Gi}}\n"))?;
    refused(&["prices.yaml", "spec.storage", "sise"]);
    fs::write(&file, format!("{ADDRESS}  retention: {{maxAge: forever}}\n"))?;
    refused(&["spec.retention.maxAge", "24h"]);
    fs::write(&file, format!("{ADDRESS}  tracing: {{endpoint: \"collector:4317\"}}\n"))?;
    refused(&["spec.tracing.endpoint", "http://"]);
    fs::write(&file, format!("{ADDRESS}  copies: 4\n"))?;
    refused(&["spec.copies", "spec.shards"]);
    assert!(!dir.path().join(".topicmesh").exists(), "a refused manifest leaves nothing behind");
    Ok(())
}

fn subscription(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: topicmesh.io/v1alpha1\nkind: DurableSubscription\n\
         metadata: {{name: {name}}}\nspec: {{address: prices, {spec}}}\n"
    )
}

#[test]
fn a_subscription_that_would_not_do_what_it_says_is_refused() -> Result {
    let dir = TempDir::new()?;
    let first = subscription("first", "");
    for (spec, words) in [
        ("arguments: {x-message-ttl: soon}", ["x-message-ttl", "an integer"]),
        ("arguments: {x-message-ttl: }", ["x-message-ttl", "an integer"]),
        ("arguments: {x-group-timeout: 5}", ["x-group-timeout", "x-group-mode"]),
        ("durable: false, arguments: {x-queue-type: quorum}", ["audit", "non-durable"]),
        ("arguments: {x-group-mod: complete}", ["no effect", "did you mean x-group-mode?"]),
        ("arguments: {messageTtl: 5}", ["no effect", "did you mean x-message-ttl?"]),
        ("arguments: {x-dlx: failed}", ["x-dlx", "x-dead-letter-exchange"]),
        ("bindings: [{arguments: {x-selector: 'a >'}}]", ["spec.bindings[0]", "x-selector"]),
        ("bindings: [{arguments: {x-selecter: 'a > 1'}}]", ["no effect", "mean x-selector?"]),
        ("bindings: [{arguments: {region: eu}}]", ["arguments.region", "no effect"]),
        ("bindings: [{exchange: h, arguments: {x-match: some}}]", ["x-match", "any"]),
        ("bindings: [{exchange: h, arguments: {x-mach: any}}]", ["no effect", "mean x-match?"]),
        ("bindings: [{exchange: h, arguments: {region: }}]", ["arguments.region", "empty"]),
        ("queue: first, autoDelete: true", ["same queue", "DurableSubscription/first"]),
    ] {
        let text = format!("{ADDRESS}{first}{}", subscription("audit", spec));
        fs::write(dir.path().join("prices.yaml"), text)?;
        for verb in ["validate", "up"] {
            assert_refused(topicmesh(&[verb, "prices.yaml"]).current_dir(&dir), &words);
        }
    }
    Ok(())
}

#[test]
fn sound_arguments_pass() -> Result {
    let dir = TempDir::new()?;
    let file = dir.path().join("prices.yaml");
    let spec = "arguments: {x-message-ttl: 60000, x-queue-leader-locator: balanced}, bindings: [\
                {arguments: {x-selector: 'price > 1'}}, \
                {exchange: amq.headers, arguments: {x-match: any-with-x, x-tier: 1, region: eu}}]";
    fs::write(&file, format!("{ADDRESS}{}", subscription("audit", spec)))?;
    assert!(output(topicmesh(&["validate"]).arg(&file))?.contains("x-message-ttl: 60000"));
    Ok(())
}

#[test]
fn an_exchange_or_a_policy_that_would_not_do_what_it_says_is_refused() -> Result {
    let dir = TempDir::new()?;
    for (field, entry, cause) in [
        ("exchanges", "type: topic, virtualHost: shop", "add it to spec.virtualHosts"),
        ("exchanges", "type: topic}, {name: x, type: topic", "twice"),
        ("exchanges", "type: topic, arguments: {alternate-exchang: y}", "alternate-exchange?"),
        ("exchanges", "type: topic, bindings: [{exchange: y}]", "add it to spec.exchanges"),
        ("exchanges", "type: x-consistent-hash, bindings: [{exchange: x}]", "weight"),
        ("policies", "pattern: '('", "the pattern is '('"),
        ("policies", "pattern: a, definition: {max-lenght: 1}", "'max-lenght' is not supported"),
        ("policies", "pattern: a, definition: {max-length: many}", "an integer"),
    ] {
        let text = format!("{ADDRESS}  {field}: [{{name: x, {entry}}}]\n");
        fs::write(dir.path().join("prices.yaml"), text)?;
        let place = format!("spec.{field}[");
        assert_refused(topicmesh(&["validate", "prices.yaml"]).current_dir(&dir), &[&place, cause]);
    }
    Ok(())
}
