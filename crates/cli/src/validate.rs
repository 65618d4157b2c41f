//! `topicmesh validate`.

pub mod definitions;
pub mod subscriptions;

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use topicmesh_resources::{Manifest, ManifestError};

use crate::process;

pub const EXAMPLES: &str = "\
Examples:
  topicmesh validate deploy/examples/production.yaml
  kubectl kustomize . | topicmesh validate -";

#[derive(clap::Args)]
#[group(id = "validate")]
pub struct Args {
    /// A manifest in YAML or JSON, or - for standard input
    file: PathBuf,
}

/// Reads a manifest, and refuses one that would not do what it says.
pub fn load(path: &Path) -> anyhow::Result<Manifest> {
    Manifest::load(path).and_then(check).with_context(|| path.display().to_string())
}

pub fn check(manifest: Manifest) -> Result<Manifest, ManifestError> {
    manifest.addresses.iter().try_for_each(definitions::check)?;
    subscriptions::check(&manifest).map(|()| manifest)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let manifest = if args.file == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        Manifest::parse(&bytes).and_then(check).context("standard input")?
    } else {
        load(&args.file)?
    };
    if !manifest.others.is_empty() {
        eprintln!("not checked, since they are of other kinds: {}", manifest.others.join(", "));
    }
    for remark in manifest.addresses.iter().flat_map(definitions::remarks) {
        eprintln!("{remark}");
    }
    Ok(process::print(&manifest.to_yaml())?)
}
