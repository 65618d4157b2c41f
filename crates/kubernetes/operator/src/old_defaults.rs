//! Tells what a user wrote from what the API server filled in.
//!
//! The CRD of 0.1 had the defaults `tls.allowPlaintext: true` and `deadLetters.whenFull:
//! BlockPublishers`, and the API server stored them in every address. Both fields now mean
//! something else when they are absent.

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::Value;
use topicmesh_resources::{MulticastAddress, WhenFull, names::LAST_APPLIED_ANNOTATION};

#[derive(Debug, PartialEq)]
enum Source {
    User,
    Default,
    /// A plain create or patch, as Helm 3 sends, is recorded as having set the defaults too.
    Unknown,
}

/// Takes the stored defaults out of the spec, and gives `status.allowPlaintextIgnored`.
///
/// In doubt it takes the side that cannot do harm: no plaintext outside the cluster, and no dead
/// letter dropped.
pub fn remove(address: &mut MulticastAddress) -> bool {
    if address.spec.dead_letters.when_full == Some(WhenFull::BlockPublishers)
        && source(address, "deadLetters", "whenFull") == Source::Default
    {
        address.spec.dead_letters.when_full = None;
    }
    // The operator of 0.1 wrote a status without this field. Any later address has it from its
    // first status on, and there a value can only be the user's. Until then it has the CRD's
    // default, whose generation is not positive.
    let is_in_doubt = address.status.as_ref().is_some_and(|status| {
        status.allow_plaintext_ignored.unwrap_or(status.observed_generation > Some(0))
    });
    let is_ignored = address.spec.tls.allow_plaintext == Some(true)
        && match source(address, "tls", "allowPlaintext") {
            Source::User => false,
            Source::Default => true,
            Source::Unknown => is_in_doubt,
        };
    if is_ignored {
        address.spec.tls.allow_plaintext = None;
    }
    is_ignored
}

/// Where the value of `spec.PARENT.FIELD` came from.
fn source(address: &MulticastAddress, parent: &str, field: &str) -> Source {
    let manifest = address.annotations().get(LAST_APPLIED_ANNOTATION);
    let manifest: Value = manifest.and_then(|text| text.parse().ok()).unwrap_or_default();
    let owners = owners(&address.metadata, parent, field);
    if !manifest["spec"][parent][field].is_null() || owners.contains(&Owner::ServerSideApply) {
        Source::User
    } else if address.managed_fields().is_empty() || owners.contains(&Owner::Other) {
        Source::Unknown
    } else {
        Source::Default
    }
}

#[derive(PartialEq)]
enum Owner {
    /// Owns only the fields that its manifest has.
    ServerSideApply,
    /// Owns the defaults too, but keeps its manifest in an annotation.
    ClientSideApply,
    Other,
}

fn owners(metadata: &ObjectMeta, parent: &str, field: &str) -> Vec<Owner> {
    let entries = metadata.managed_fields.iter().flatten();
    let owners = entries.filter_map(|entry| {
        let fields = &entry.fields_v1.as_ref()?.0;
        fields["f:spec"][format!("f:{parent}")].get(format!("f:{field}"))?;
        let annotations = &fields["f:metadata"]["f:annotations"];
        Some(if entry.operation.as_deref() == Some("Apply") {
            Owner::ServerSideApply
        } else if annotations.get(format!("f:{LAST_APPLIED_ANNOTATION}")).is_some() {
            Owner::ClientSideApply
        } else {
            Owner::Other
        })
    });
    owners.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether `allowPlaintext` and `whenFull` still count, in an address that has both stored.
    fn kept(metadata: &Value, status: &Value) -> (bool, bool) {
        let address = json!({"metadata": metadata, "spec": both(), "status": status});
        let mut address = serde_json::from_value(address).unwrap();
        let is_ignored = remove(&mut address);
        assert_eq!(is_ignored, address.spec.tls.allow_plaintext.is_none());
        (!is_ignored, address.spec.dead_letters.when_full.is_some())
    }

    fn both() -> Value {
        json!({"tls": {"allowPlaintext": true}, "deadLetters": {"whenFull": "BlockPublishers"}})
    }

    fn owning_both(operation: &str) -> Value {
        let spec = json!({"f:tls": {"f:allowPlaintext": {}}, "f:deadLetters": {"f:whenFull": {}}});
        json!({"managedFields": [{"operation": operation, "fieldsV1": {"f:spec": spec}}]})
    }

    fn applied_on_the_client(spec: &Value) -> Value {
        let mut metadata = owning_both("Update");
        let annotation = format!("f:{LAST_APPLIED_ANNOTATION}");
        metadata["managedFields"][0]["fieldsV1"]["f:metadata"]["f:annotations"][annotation] =
            json!({});
        metadata["annotations"][LAST_APPLIED_ANNOTATION] = json!({"spec": spec}).to_string().into();
        metadata
    }

    #[test]
    fn an_applied_value_counts_only_if_the_manifest_has_it() {
        let old = json!({"observedGeneration": 1});
        let neither =
            json!({"managedFields": [{"operation": "Apply", "fieldsV1": {"f:spec": {}}}]});
        assert_eq!(kept(&neither, &old), (false, false));
        assert_eq!(kept(&owning_both("Apply"), &old), (true, true));
        assert_eq!(kept(&applied_on_the_client(&json!({})), &old), (false, false));
        assert_eq!(kept(&applied_on_the_client(&both()), &old), (true, true));
    }

    #[test]
    fn a_created_address_is_doubted_only_if_it_is_from_before_the_upgrade() {
        let created = owning_both("Update");
        let seen = |ignored| json!({"observedGeneration": 1, "allowPlaintextIgnored": ignored});
        assert_eq!(kept(&created, &json!({"observedGeneration": 1})), (false, true));
        assert_eq!(kept(&created, &seen(true)), (false, true));
        assert_eq!(kept(&created, &Value::Null), (true, true));
        assert_eq!(kept(&created, &json!({"observedGeneration": -1})), (true, true));
        assert_eq!(kept(&created, &seen(false)), (true, true));
    }
}
