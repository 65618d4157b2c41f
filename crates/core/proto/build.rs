//! Compiles `proto/` without a system `protoc`.

use std::{error::Error, fs};

const PROTO_DIR: &str = "../../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_DIR}");
    let mut files = fs::read_dir(PROTO_DIR)?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();
    tonic_prost_build::configure()
        // Hash order would make a simulation depend on more than its seed.
        .btree_map(".")
        .boxed(".topicmesh.peer.PeerMessage.kind.status")
        .boxed(".topicmesh.peer.Ask.kind.attach")
        .boxed(".topicmesh.records.Bind.share")
        .boxed(".topicmesh.records.Checkpoint.ids")
        .bytes(".")
        .type_attribute(".topicmesh.v1.Member", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(files, [PROTO_DIR])?)?;
    Ok(())
}
