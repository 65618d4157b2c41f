//! Writes `docs/reference.md` from the CRDs.

use serde_json::Value;
use topicmesh_resources::crd;

const HEAD: &str = "# Resource reference

<!-- Written by `make generate` from crates/kubernetes/resources. -->

Both kinds have `apiVersion: topicmesh.io/v1alpha1` and live in a namespace. A size is a number of
bytes with an optional unit, as in `512Mi` or `10Gi`. [Operations](operations.md) shows them in use.
";

/// Kubernetes documents the first, and the others repeat fields that are on the page.
const NOT_EXPANDED: [&str; 3] =
    ["status.conditions", "status.membership.active.members", "status.membership.proposed"];

pub fn page(crds: &[Value]) -> String {
    let mut page = HEAD.to_owned();
    for crd in crds {
        let (names, schema) = (&crd["spec"]["names"], crd::schema(crd));
        let (kind, short) = (text(&names["kind"]), text(&names["shortNames"][0]));
        page += &format!(
            "\n## {kind}\n\n{} Its short name is `{short}`.\n",
            text(&schema["description"])
        );
        for part in ["spec", "status"] {
            page +=
                &format!("\n| `{part}` field | Type | Default | Meaning |\n|---|---|---|---|\n");
            rows(&schema["properties"][part], part, &mut page);
        }
    }
    page
}

fn rows(parent: &Value, path: &str, page: &mut String) {
    for (name, field) in parent["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let is_required =
            parent["required"].as_array().is_some_and(|all| all.contains(&name[..].into()));
        let default = match &field["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null | Value::Object(_) => String::new(),
            Value::String(default) => format!("`{default}`"),
            default => format!("`{default}`"),
        };
        let (_, shown) = path.split_once('.').unwrap();
        let meaning = text(&field["description"]);
        assert!(!meaning.is_empty(), "{path} needs a doc comment");
        *page += &format!("| `{shown}` | {} | {default} | {meaning} |\n", type_name(field));
        if !crd::KUBERNETES_FIELDS.contains(&&path[..]) && !NOT_EXPANDED.contains(&&path[..]) {
            rows(field, &path, page);
            rows(&field["items"], &format!("{path}[]"), page);
        }
    }
}

fn type_name(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        let choices: Vec<_> = choices.iter().map(|choice| format!("`{}`", text(choice))).collect();
        return choices.join(" or ");
    }
    match (text(&field["type"]), field["minimum"].as_i64(), field["maximum"].as_i64()) {
        _ if field["x-kubernetes-int-or-string"] == true => "size".to_owned(),
        ("array", ..) => format!("list of {}s", type_name(&field["items"])),
        ("integer", Some(min), Some(max)) if max < i32::MAX.into() => format!("{min} to {max}"),
        ("integer", Some(min @ 1..), _) => format!("integer from {min}"),
        (name, ..) => name.to_owned(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
