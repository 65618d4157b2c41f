//! Putting a backup in the place of a shard's log.
//!
//! It is unpacked beside the data directory, as `.incoming`. A rename to `.restored` decides that
//! it replaces the log, which the next start carries out. The other shards get an empty
//! `.restored`.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};
use topicmesh_log::backup::{Backup, Label};

/// In a directory that has been filled, and not yet opened.
const LABEL_FILE: &str = "restored.json";
/// Longer than any shard takes to stop, so that none copies the log that is being replaced.
const QUIET: Duration = Duration::from_secs(5);
/// For the answers that are on their way.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// Fills a directory that does not exist. A broker on it is a new member, with the backup's
/// records.
pub fn unpack(backup: Backup<impl Read>, dir: &Path) -> io::Result<()> {
    stage(backup, dir)?;
    rename(&incoming(dir), dir)
}

pub(crate) fn stage(backup: Backup<impl Read>, dir: &Path) -> io::Result<()> {
    let (incoming, label) = (incoming(dir), serde_json::to_vec(backup.label())?);
    let fill = || {
        renew(&incoming)?;
        backup.read_out(Some(&incoming))?;
        fs::write(incoming.join(LABEL_FILE), label)?;
        File::open(incoming.join(LABEL_FILE))?.sync_all()?;
        File::open(&incoming)?.sync_all()
    };
    fill().inspect_err(|_| discard(dir))
}

pub(crate) fn discard(dir: &Path) {
    // What cannot be removed now is removed by the next attempt.
    let _ = remove(&incoming(dir));
}

/// Has the next start replace the log: with what was staged, or else with nothing.
pub(crate) fn decide(dir: &Path, is_source: bool) -> io::Result<()> {
    if !is_source {
        renew(&incoming(dir))?;
    }
    rename(&incoming(dir), &restored(dir))
}

/// For a process whose shard has stopped. It does not return if a restore has been decided.
pub(crate) async fn start_again_if_due(dir: &Path) -> anyhow::Result<()> {
    if !restored(dir).exists() {
        return Ok(());
    }
    tokio::time::sleep(LAST_WORDS).await;
    let error = Command::new(env::current_exe()?).args(env::args_os().skip(1)).exec();
    Err(error).context("cannot start again; restart this shard to finish the restore")
}

/// Carries out what has been decided. Gives whether the directory holds a backup that was never
/// opened.
pub(crate) async fn settle(dir: &Path, address: &str) -> anyhow::Result<bool> {
    let shown = dir.display();
    discard(dir);
    if restored(dir).exists() {
        tracing::warn!("replacing this shard's log, for a restore");
        tokio::time::sleep(QUIET).await;
        remove(dir)
            .and_then(|()| rename(&restored(dir), dir))
            .with_context(|| format!("cannot replace {shown}"))?;
    }
    is_unopened_backup(dir, address)
}

/// Fails for a backup of another address.
pub fn is_unopened_backup(dir: &Path, address: &str) -> anyhow::Result<bool> {
    let shown = dir.display();
    let label: Label = match fs::read(dir.join(LABEL_FILE)) {
        Err(_) if !dir.join(LABEL_FILE).exists() => return Ok(false),
        json => serde_json::from_slice(&json?)?,
    };
    ensure!(
        label.address == address,
        "{shown} holds a backup of the address {:?}, not {address:?}; use a manifest with that \
         name",
        label.address
    );
    Ok(true)
}

/// For once the log has been opened, and before the shard has spoken to any other.
pub(crate) fn finish(dir: &Path) -> anyhow::Result<()> {
    if dir.join(LABEL_FILE).exists() {
        fs::remove_file(dir.join(LABEL_FILE))?;
        File::open(dir)?.sync_all()?;
    }
    Ok(())
}

/// Where a backup is unpacked, before it becomes `dir`.
pub fn incoming(dir: &Path) -> PathBuf {
    dir.with_added_extension("incoming")
}

fn restored(dir: &Path) -> PathBuf {
    dir.with_added_extension("restored")
}

fn renew(dir: &Path) -> io::Result<()> {
    remove(dir).and_then(|()| fs::create_dir_all(dir))
}

fn remove(dir: &Path) -> io::Result<()> {
    if dir.exists() { fs::remove_dir_all(dir) } else { Ok(()) }
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(to.join(".."))?.sync_all()
}
