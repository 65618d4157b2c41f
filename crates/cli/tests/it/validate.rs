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
    fs::write(&file, format!("{ADDRESS}  copies: 4\n"))?;
    refused(&["spec.copies", "spec.shards"]);
    assert!(!dir.path().join(".topicmesh").exists(), "a refused manifest leaves nothing behind");
    Ok(())
}
