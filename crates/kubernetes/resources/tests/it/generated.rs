//! The files that are written from the types. With `GENERATE=1` these tests write them.

use std::{env, fs, path::PathBuf};

use serde_json::json;
use topicmesh_resources::{Manifest, crd, to_yaml};

use crate::reference;

fn in_repository(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../..", path].iter().collect()
}

fn check(path: &str, expected: &str) {
    if env::var_os("GENERATE").is_some() {
        fs::write(in_repository(path), expected).unwrap();
    }
    let found = fs::read_to_string(in_repository(path)).unwrap();
    assert!(found == expected, "{path} differs from the types; run `make generate`");
}

/// They are templates, since Helm never upgrades what is in a chart's `crds` directory.
#[test]
fn the_charts_crds_match_the_types() {
    let documents = [crd::address(), crd::subscription()].map(|mut crd| {
        // Deleting a CRD would delete every address.
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        to_yaml(&crd)
    });
    let text = format!(
        "# Written by `make generate` from crates/kubernetes/resources.\n{}",
        documents.join("---\n")
    );
    assert!(!text.contains("{{"), "Helm would take this for a template action");
    check("charts/topicmesh/templates/crds.yaml", &text);
}

#[test]
fn the_reference_matches_the_types() {
    check("docs/reference.md", &reference::page(&[crd::address(), crd::subscription()]));
}

#[test]
fn the_chart_has_the_binarys_version() {
    let chart = fs::read_to_string(in_repository("charts/topicmesh/Chart.yaml")).unwrap();
    assert!(chart.contains(&format!("\nappVersion: {}\n", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn every_example_is_valid() {
    let examples: Vec<_> = fs::read_dir(in_repository("deploy/examples")).unwrap().collect();
    assert!(!examples.is_empty());
    for path in examples.into_iter().map(|entry| entry.unwrap().path()) {
        Manifest::load(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

/// Released docs show these paths.
#[test]
fn the_links_in_examples_lead_to_the_manifests() {
    for name in ["orders.yaml", "rates.yaml"] {
        let read = |folder| fs::read_to_string(in_repository(folder).join(name)).unwrap();
        assert_eq!(read("examples"), read("deploy/examples"));
    }
}
