//! `topicmesh backup`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::{Context, bail, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;
use topicmesh_log::backup::{Backup, Label};
use topicmesh_net::shutdown_signal;

use crate::admin::{
    output::{Format, Progress, safe, units},
    target::Target,
};

pub const EXAMPLES: &str = "\
The address serves on meanwhile. The file has all that was confirmed before the command began.

Examples:
  topicmesh backup prices.backup -a prices -n trading
  topicmesh backup prices.backup --data-dir .topicmesh";

#[derive(clap::Args)]
#[group(id = "backup")]
pub struct Args {
    /// Where to write it. A file that is there is replaced once the new one is whole
    file: PathBuf,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub address: String,
    pub time: Timestamp,
    pub size_bytes: u64,
}

impl Report {
    pub fn new(label: &Label, size_bytes: u64) -> anyhow::Result<Self> {
        let time = Timestamp::from_millisecond(label.time_ms.try_into()?)?;
        Ok(Self { address: label.address.clone(), time, size_bytes })
    }

    pub fn describe(&self) -> String {
        safe::line(&format!(
            "{} as of {:.0} ({})",
            self.address,
            self.time,
            units::bytes(self.size_bytes)
        ))
    }
}

pub async fn run(Args { file }: Args, target: Target, format: Format) -> anyhow::Result<()> {
    // The draft is removed as the work is dropped, which a signal alone would not see to.
    let interrupted = shutdown_signal()?;
    tokio::select! { result = write(&file, &target, format) => result, () = interrupted => bail!("no backup was made, since the command was interrupted"),
    }
}

async fn write(file: &Path, target: &Target, format: Format) -> anyhow::Result<()> {
    let shown = file.display();
    ensure!(!file.exists() || file.is_file(), "{shown} is not a plain file; name one");
    let dir = file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
    let cannot_write = || format!("cannot write {shown}");
    // Only its owner can read it.
    let mut draft = tempfile::NamedTempFile::new_in(dir).with_context(cannot_write)?;
    let mut client = target.connect().await?;
    let (size_bytes, chunks) = client.download().await?;
    let (mut progress, mut chunks) = (Progress::of_bytes(size_bytes, "Backing up"), pin!(chunks));
    while let Some(chunk) = chunks.try_next().await.context("no backup was made")? {
        draft.write_all(&chunk).with_context(cannot_write)?;
        progress.advance(chunk.len());
    }
    drop(progress);
    draft.as_file().sync_all().with_context(cannot_write)?;
    let backup = Backup::open(draft.reopen()?).context("no backup was made")?;
    let report = Report::new(backup.label(), size_bytes)?;
    backup.read_out(None).context("no backup was made")?;
    draft.persist(file).with_context(cannot_write)?;
    File::open(dir)?.sync_all()?;
    Ok(format.print(&report, || format!("Backed up {}.\n", report.describe()))?)
}
