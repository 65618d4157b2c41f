//! Checks a document against a CRD's schema, for field names and bounds. Types are left to serde.

use serde_json::{Map, Value};

/// Reports the first unknown field or broken bound. Like the API server, it drops null fields.
pub(crate) fn check(value: &mut Value, schema: &Value, path: &str) -> Result<(), String> {
    match value {
        Value::Object(fields) => match schema["properties"].as_object() {
            Some(known) => check_fields(fields, known, path),
            None => Ok(()),
        },
        Value::Array(items) => {
            let count = items.len() as f64;
            check_bounds(
                count,
                schema,
                ["minItems", "maxItems"],
                &format!("the length of {path}"),
            )?;
            let mut items = items.iter_mut().enumerate();
            items.try_for_each(|(i, item)| check(item, &schema["items"], &format!("{path}[{i}]")))
        }
        Value::String(text) => {
            let count = text.chars().count() as f64;
            check_bounds(
                count,
                schema,
                ["minLength", "maxLength"],
                &format!("the length of {path}"),
            )
        }
        Value::Number(number) => {
            check_bounds(number.as_f64().unwrap_or_default(), schema, ["minimum", "maximum"], path)
        }
        Value::Null | Value::Bool(_) => Ok(()),
    }
}

fn check_fields(
    fields: &mut Map<String, Value>,
    known: &Map<String, Value>,
    path: &str,
) -> Result<(), String> {
    for (name, value) in fields.iter_mut() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match known.get(name) {
            Some(schema) => check(value, schema, &path)?,
            None => return Err(format!("{path} is not a known field; {}", suggest(name, known))),
        }
    }
    fields.retain(|_, value| !value.is_null());
    Ok(())
}

fn check_bounds(found: f64, schema: &Value, keys: [&str; 2], what: &str) -> Result<(), String> {
    match keys.map(|key| schema[key].as_f64()) {
        [Some(min), _] if found < min => {
            Err(format!("{what} is {found}, but must be at least {min}"))
        }
        [_, Some(max)] if found > max => {
            Err(format!("{what} is {found}, but must be at most {max}"))
        }
        _ => Ok(()),
    }
}

fn suggest(name: &str, known: &Map<String, Value>) -> String {
    let names = known.keys().map(String::as_str);
    match names.clone().map(|known| (strsim::osa_distance(name, known), known)).min() {
        Some((..=2, close)) => format!("did you mean {close}?"),
        _ => format!("the fields here are {}", names.collect::<Vec<_>>().join(", ")),
    }
}
