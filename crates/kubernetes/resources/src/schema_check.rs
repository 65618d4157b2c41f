//! Checks a document against a CRD's schema: names, types and bounds, in the words of YAML.

use serde_json::{Map, Value};

/// Sections that turn nothing on, though the schema gives them no default.
const INERT_SECTIONS: [&str; 4] = ["pods", "affinity", "resources", "forwarderResources"];

/// Reports the first fault. Like the API server, it drops null fields, where that can do no harm.
pub(crate) fn check(value: &mut Value, schema: &Value, path: &str) -> Result<(), String> {
    check_type(value, schema, path)?;
    let length = format!("the length of {path}");
    match value {
        Value::Object(fields) => match schema["properties"].as_object() {
            Some(known) => {
                check_fields(fields, known, path)?;
                check_required(fields, schema, path)
            }
            None => fields.iter_mut().try_for_each(|(name, value)| {
                check(value, &schema["additionalProperties"], &join(path, name))
            }),
        },
        Value::Array(items) => {
            check_bounds(items.len() as f64, schema, ["minItems", "maxItems"], &length)?;
            let mut items = items.iter_mut().enumerate();
            items.try_for_each(|(i, item)| check(item, &schema["items"], &format!("{path}[{i}]")))
        }
        Value::String(text) => {
            check_bounds(text.chars().count() as f64, schema, ["minLength", "maxLength"], &length)
        }
        Value::Number(number) => {
            let found = number.as_f64().unwrap_or_default();
            check_bounds(found, schema, ["minimum", "maximum"], path)?;
            match schema["format"] == "int32" && found.abs() > f64::from(i32::MAX) {
                true => Err(format!("{path} is {found}, but must be at most {}", i32::MAX)),
                false => Ok(()),
            }
        }
        Value::Null | Value::Bool(_) => Ok(()),
    }
}

/// The one of the `known` names that `name` is most likely a slip for.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().trim_start_matches("x-").replace(['-', '_'], "");
    let distance = |known: &'a str| (strsim::osa_distance(&plain(name), &plain(known)), known);
    known.into_iter().map(distance).min().filter(|&(distance, _)| distance <= 2).map(|best| best.1)
}

fn check_type(value: &Value, schema: &Value, path: &str) -> Result<(), String> {
    let is_integer = value.is_i64() || value.is_u64();
    let expected = match (schema["type"].as_str(), schema["enum"].as_array()) {
        (_, Some(choices)) if !choices.contains(value) => {
            choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" or ")
        }
        (Some("integer"), _) if !is_integer => match value.as_str().map(str::parse::<i64>) {
            Some(Ok(_)) => "a whole number, without quotes".into(),
            _ => "a whole number".into(),
        },
        (Some("boolean"), _) if !value.is_boolean() => "true or false, without quotes".into(),
        (Some("string"), _) if !value.is_string() => "text; put it in quotes".into(),
        (Some("array"), _) if !value.is_array() => "a list, with `- ` before each item".into(),
        (Some("object"), _) if !value.is_object() => "a mapping, of `name: value` lines".into(),
        _ if schema["x-kubernetes-int-or-string"] == true && !is_integer && !value.is_string() => {
            "a whole number or text; put a fraction in quotes".into()
        }
        _ => return Ok(()),
    };
    let found = match value {
        Value::Null => "empty".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        scalar => scalar.to_string(),
    };
    Err(format!("{path} is {found}, but must be {expected}"))
}

fn check_fields(
    fields: &mut Map<String, Value>,
    known: &Map<String, Value>,
    path: &str,
) -> Result<(), String> {
    for (name, value) in fields.iter_mut() {
        let path = join(path, name);
        match known.get(name) {
            Some(schema) if value.is_null() => check_null(name, schema, &path)?,
            Some(schema) => check(value, schema, &path)?,
            None => return Err(format!("{path} is not a known field; {}", suggest(name, known))),
        }
    }
    fields.retain(|_, value| !value.is_null());
    Ok(())
}

/// Kubernetes takes a field with nothing under it for absent, which is seldom what its author meant
/// if the field turns something on.
fn check_null(name: &str, schema: &Value, path: &str) -> Result<(), String> {
    let is_switch = schema["properties"].is_object()
        && schema["default"].is_null()
        && !INERT_SECTIONS.contains(&name);
    let remedy = match name {
        _ if !path.starts_with("spec.") => return Ok(()),
        "routingKey" => "put the key in quotes, since # starts a comment".into(),
        "bindings" => "write `bindings: [{}]` to collect every message".into(),
        _ if is_switch && schema["required"].is_null() => {
            format!("write `{name}: {{}}` to have it with nothing set")
        }
        _ => return Ok(()),
    };
    Err(format!("{path} is empty, which counts as leaving it out; {remedy}, or remove the line"))
}

fn check_required(fields: &Map<String, Value>, schema: &Value, path: &str) -> Result<(), String> {
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !fields.contains_key(*name)) {
        Some(name) => Err(format!("{} is missing; add it", join(path, name))),
        None => Ok(()),
    }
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
    match closest(name, names.clone()) {
        Some(close) => format!("did you mean {close}?"),
        None => format!("the fields here are {}", names.collect::<Vec<_>>().join(", ")),
    }
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}
