//! `topicmesh compact`.

use anyhow::ensure;
use topicmesh_admin::{Compact, Compacted};

use crate::admin::{
    output::{Format, Progress, Row, table, units},
    target::Target,
};

pub const EXAMPLES: &str = "\
Shards also do this by themselves. Only what no subscription, last value or dead letter needs goes.

Examples:
  topicmesh compact -a prices";

#[derive(clap::Args)]
#[group(id = "compact")]
pub struct Args {}

pub async fn run(target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.connect().await?;
    let progress = Progress::waiting("Compacting");
    let shards = client.call(&Compact {}).await?;
    drop(progress);
    format.print(&shards, || table(&shards))?;
    let all_done = shards.iter().all(|shard| shard.error.is_none());
    ensure!(all_done, "not every shard was compacted; see `topicmesh status`");
    Ok(())
}

impl Row for Compacted {
    const COLUMNS: &[&str] = &["SHARD", "FREED", "PROBLEM"];

    fn cells(&self) -> Vec<String> {
        let problem = self.error.clone().unwrap_or_default();
        vec![self.shard.to_string(), units::bytes(self.freed_bytes), problem]
    }
}
