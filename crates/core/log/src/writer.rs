//! The log's blocking half.

use std::{io, sync::Arc};

use bytes::Bytes;

use crate::{Disk, index::Place, scan, snapshot};

/// Everything that was asked of the disk since the last job.
#[derive(Debug)]
pub struct Job {
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug)]
pub(crate) enum Step {
    Create {
        segment: u64,
        size_bytes: u64,
    },
    /// Writes the batches, syncs, and puts a mark after them.
    Commit {
        start: Place,
        batches: Vec<Bytes>,
    },
    Snapshot(Bytes),
    SyncNames,
    Remove {
        segment: u64,
    },
}

/// Proof that a job is on disk.
#[derive(Debug)]
pub struct Written {
    pub(crate) free_bytes: Option<u64>,
}

pub struct Writer {
    disk: Arc<dyn Disk>,
    commits_since_measure: u32,
    /// The segment whose last mark is not synced.
    marked: Option<u64>,
    /// Of what it has written last.
    pub(crate) end: Option<Place>,
}

/// Other programs may fill the volume too, but asking on every commit would show in its latency.
const COMMITS_PER_MEASURE: u32 = 64;

impl Writer {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, commits_since_measure: 0, marked: None, end: None }
    }

    /// After an error the log must be opened again: a failed sync may have dropped the data, and a
    /// second one would not say so.
    pub fn run(&mut self, job: Job) -> io::Result<Written> {
        let only_commits = matches!(job.steps[..], [Step::Commit { .. }]);
        for step in job.steps {
            self.step(step)?;
        }
        self.commits_since_measure += 1;
        if only_commits && self.commits_since_measure < COMMITS_PER_MEASURE {
            return Ok(Written { free_bytes: None });
        }
        self.commits_since_measure = 0;
        Ok(Written { free_bytes: Some(self.disk.free_bytes()?) })
    }

    fn step(&mut self, step: Step) -> io::Result<()> {
        match step {
            Step::Create { segment, size_bytes } => {
                // Recovery copies each commit that lacks its mark, and has room for only one.
                if let Some(marked) = self.marked.take() {
                    self.disk.sync(&segment_name(marked))?;
                }
                self.disk.create(&segment_name(segment), size_bytes)?;
                self.disk.sync_names()
            }
            Step::Commit { start, batches } => {
                let name = segment_name(start.segment);
                self.disk.write(&name, start.at, &batches)?;
                self.disk.sync(&name)?;
                let at = start.at + batches.iter().map(|batch| batch.len() as u64).sum::<u64>();
                self.marked = Some(start.segment);
                let mark = scan::mark(Place { at, ..start });
                self.end = Some(Place { at: at + mark.len() as u64, ..start });
                self.disk.write(&name, at, &[mark])
            }
            Step::SyncNames => self.disk.sync_names(),
            Step::Snapshot(contents) => snapshot::write(&*self.disk, &contents),
            Step::Remove { segment } => {
                self.marked.take_if(|marked| *marked == segment);
                match self.disk.remove(&segment_name(segment)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    result => result,
                }
            }
        }
    }
}

pub(crate) fn segment_name(segment: u64) -> String {
    format!("{segment:012}.log")
}

pub(crate) fn parse_segment_name(name: &str) -> Option<u64> {
    let segment = name.strip_suffix(".log")?.parse().ok()?;
    (segment_name(segment) == name).then_some(segment)
}
