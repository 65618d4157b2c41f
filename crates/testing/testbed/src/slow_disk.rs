//! Disks that take milliseconds, as cloud volumes do.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use rustix::fs::{Advice, fadvise};

use crate::probe;

/// Compiles the library that slows a process's disk, for `LD_PRELOAD`.
pub(crate) fn build(dir: &Path) -> anyhow::Result<PathBuf> {
    let (source, library) = (dir.join("slow_disk.c"), dir.join("slow_disk.so"));
    fs::write(&source, include_str!("slow_disk.c"))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]);
    let status = compiler.arg(&library).arg(source).status().context("cannot run cc")?;
    ensure!(status.success(), "slow_disk.c does not compile");
    Ok(library)
}

/// Takes a shard's log out of the page cache, so that it is read from the disk.
pub fn drop_page_cache(shard_dir: &Path) -> anyhow::Result<()> {
    for segment in probe::segments(shard_dir) {
        // It may be gone by now.
        File::open(segment).map_or(Ok(()), |file| fadvise(file, 0, None, Advice::DontNeed))?;
    }
    Ok(())
}
