//! Reading and writing YAML. No other module names the YAML library.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The documents of a YAML stream, or of a stream of JSON values.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
    // JSON is nearly YAML, but for tabs, surrogate escapes and values that follow each other.
    if let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(values);
    }
    // Files that were joined keep the byte-order mark of each.
    let text = text.replace("\n\u{feff}", "\n");
    serde_yaml::Deserializer::from_str(&text)
        .map(|document| {
            let mut value = serde_yaml::Value::deserialize(document).map_err(|e| e.to_string())?;
            value.apply_merge().map_err(|e| e.to_string())?;
            serde_json::to_value(value).map_err(|e| e.to_string())
        })
        .collect()
}

/// One YAML document that kubectl reads back as the same value.
///
/// # Panics
/// If the value cannot be written as JSON.
pub fn to_yaml(value: &impl Serialize) -> String {
    // kubectl speaks YAML 1.1, where these words are booleans, and the library does not quote
    // them. It does quote text that starts with `@`.
    const WORDS: [&str; 6] = ["y", "n", "yes", "no", "on", "off"];
    const MARK: &str = "@quoted@";
    fn mark(value: &mut serde_yaml::Value) {
        match value {
            serde_yaml::Value::String(text) if WORDS.contains(&text.to_lowercase().as_str()) => {
                text.insert_str(0, MARK);
            }
            serde_yaml::Value::Sequence(items) => items.iter_mut().for_each(mark),
            serde_yaml::Value::Mapping(fields) => {
                for (mut key, mut value) in std::mem::take(fields) {
                    mark(&mut key);
                    mark(&mut value);
                    fields.insert(key, value);
                }
            }
            _ => {}
        }
    }
    let mut value = serde_yaml::to_value(value).expect("JSON is a subset of YAML");
    mark(&mut value);
    serde_yaml::to_string(&value).expect("JSON is a subset of YAML").replace(MARK, "")
}
