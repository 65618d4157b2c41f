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
            let mut value =
                serde_yaml::Value::deserialize(document).map_err(|e| explain(&e, &text))?;
            value.apply_merge().map_err(|e| e.to_string())?;
            if !is_finite(&value) {
                return Err(
                    "it has .inf or .nan, which Kubernetes does not take; write a number".into()
                );
            }
            serde_json::to_value(value).map_err(|_| {
                "it has a list or a mapping where a field's name belongs; \
                 fill in any {{ template }}, or put it in quotes"
                    .to_owned()
            })
        })
        .collect()
}

/// JSON would turn any other number into null, and so into the field's default.
fn is_finite(value: &serde_yaml::Value) -> bool {
    match value {
        serde_yaml::Value::Number(number) => number.is_finite(),
        serde_yaml::Value::Sequence(items) => items.iter().all(is_finite),
        serde_yaml::Value::Mapping(fields) => fields.values().all(is_finite),
        _ => true,
    }
}

/// Names the usual causes of a syntax error, which the parser describes by its own state.
fn explain(error: &serde_yaml::Error, text: &str) -> String {
    let message = error.to_string();
    let Some(at) = error.location() else { return message };
    let number = at.line();
    let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    let character = line.chars().nth(at.column().saturating_sub(1));
    let starts_no_token = message.contains("cannot start any token");
    if message.contains("tab character") || character == Some('\t') {
        format!("line {number} has a tab, which YAML does not allow there; indent with spaces")
    } else if line.starts_with("```") {
        format!("line {number} is a Markdown fence; remove it")
    } else if let Some(index) = text.lines().take(number).position(|line| line.contains('\u{a0}')) {
        format!("{message}; line {} has a no-break space, so type its spaces again", index + 1)
    } else if message.contains("expected any YAML value") {
        format!("line {number} has a number that is too large; lower it, or put it in quotes")
    } else if message.contains("scanning an alias") || message.contains("unknown anchor") {
        format!(
            "line {number} has a value that starts with *, which YAML takes for an alias; \
             put it in quotes, as in \"*.eu\""
        )
    } else if let Some(character) = character.filter(|_| starts_no_token) {
        format!("line {number} has a value that starts with {character:?}; put it in quotes")
    } else if message.contains("mapping values are not allowed") {
        format!("{message}; check the indentation there, and put a value with `: ` in quotes")
    } else {
        message
    }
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
