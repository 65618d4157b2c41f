//! JSON merge patches, in which a field that is left out stays, and only a null removes it.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// The patch that turns `old` into `new`. It names nothing that they agree on, so it leaves alone
/// the fields that others write.
pub fn merge_patch<T: Serialize>(old: &T, new: &T) -> Value {
    difference(&json!(old), json!(new))
}

fn difference(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let removed = old.keys().filter(|name| !new.contains_key(*name));
            let mut patch: Map<_, _> = removed.map(|name| (name.clone(), Value::Null)).collect();
            for (name, value) in new {
                let before = old.get(&name).unwrap_or(&Value::Null);
                if *before != value {
                    patch.insert(name, difference(before, value));
                }
            }
            patch.into()
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_has_what_changed_and_a_null_for_what_went() {
        let old = json!({"same": [1], "list": [1, 2], "gone": 1, "inner": {"a": 1, "b": 2}});
        let new = json!({"same": [1], "list": [1], "new": {"a": 1}, "inner": {"b": 2}});
        let patch = json!({"list": [1], "gone": null, "new": {"a": 1}, "inner": {"a": null}});
        assert_eq!(merge_patch(&old, &new), patch);
    }
}
