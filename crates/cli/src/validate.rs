//! `topicmesh validate`.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use topicmesh_api::Manifest;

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

pub fn run(args: &Args) -> anyhow::Result<()> {
    let manifest = if args.file == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        Manifest::parse(&bytes).context("standard input")?
    } else {
        Manifest::load(&args.file).with_context(|| args.file.display().to_string())?
    };
    if !manifest.others.is_empty() {
        eprintln!("not checked, since they are of other kinds: {}", manifest.others.join(", "));
    }
    Ok(process::print(&manifest.to_yaml())?)
}
