//! `topicmesh restore`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use futures::TryStreamExt;
use tokio_util::io::ReaderStream;
use topicmesh_admin::{BeginRecovery, CheckRestore, Client, GetStatus, RecoveryPlan, ShowRecovery};
use topicmesh_log::backup::Backup;

use super::{backup::Report, recover};
use crate::{
    admin::{
        output::{Format, Progress},
        target::Target,
    },
    up,
};

pub const EXAMPLES: &str = "\
The address must have the name of the one that was backed up, and hold no message. Its queues, exchanges
and bindings become those of the backup. A --data-dir on which nothing runs must be empty, and is filled
for `topicmesh up`.

Examples:
  topicmesh restore prices.backup -a prices -n trading
  topicmesh restore prices.backup --data-dir restored";

const CHUNK_BYTES: usize = 256 << 10;
const POLL: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
#[group(id = "restore")]
pub struct Args {
    /// What `topicmesh backup` wrote
    file: PathBuf,
}

pub async fn run(Args { file }: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let unusable = || format!("cannot restore {}", file.display());
    let size_bytes = fs::metadata(&file).with_context(unusable)?.len();
    let open =
        |doing| Backup::open(Counted(File::open(&file)?, Progress::of_bytes(size_bytes, doing)));
    let report = Report::new(open("Reading").with_context(unusable)?.label(), size_bytes)?;
    let next = match target.idle_dir() {
        Some(dir) => {
            ensure_empty(dir)?;
            topicmesh_broker::unpack(open("Restoring")?, &up::shard_dir(dir, 0))
                .with_context(unusable)?;
            format!(" Start it with `topicmesh up FILE --data-dir {}`.", dir.display())
        }
        None => {
            let mut client = target.connect().await?;
            client.call(&CheckRestore { address: report.address.clone() }).await?;
            let source = client.call(&GetStatus {}).await?.served_by;
            let mut progress = Progress::of_bytes(size_bytes, "Restoring");
            let chunks =
                ReaderStream::with_capacity(tokio::fs::File::open(&file).await?, CHUNK_BYTES);
            client.upload(chunks.inspect_ok(move |chunk| progress.advance(chunk.len()))).await?;
            found_on(source, &mut client).await?;
            String::new()
        }
    };
    Ok(format.print(&report, || format!("Restored {}.{next}\n", report.describe()))?)
}

fn ensure_empty(dir: &Path) -> anyhow::Result<()> {
    let unfinished = topicmesh_broker::incoming(&up::shard_dir(dir, 0));
    let is_empty = !dir.exists() || fs::read_dir(dir)?.flatten().all(|it| it.path() == unfinished);
    ensure!(is_empty, "{} is not empty; name another --data-dir", dir.display());
    Ok(())
}

/// The shards come back with none of their view's volumes, so they wait to be told to go on.
async fn found_on(source: u32, client: &mut Client) -> anyhow::Result<()> {
    let (progress, started) = (Progress::waiting("Starting the shards again"), Instant::now());
    let is_ours = |plan: &RecoveryPlan| plan.survivors == [source];
    loop {
        tokio::time::sleep(POLL).await;
        let plan = client.call(&ShowRecovery {}).await.ok().and_then(|it| it.plan);
        if let Some(RecoveryPlan { name, view, .. }) = plan.filter(is_ours)
            && client.call(&BeginRecovery { plan: name }).await.is_ok()
        {
            drop(progress);
            return recover::await_service(client, &view).await.map(drop);
        } else if started.elapsed() > DEADLINE {
            bail!(
                "the backup is on shard {source}, but the address has not come back; see \
                 `topicmesh status`, and finish with `topicmesh recover`"
            );
        }
    }
}

struct Counted(File, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count))
    }
}
