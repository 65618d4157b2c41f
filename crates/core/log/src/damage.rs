//! Reads that fail, and batches that turn out to be damaged.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io, mem,
    sync::Arc,
};

use crate::{
    Batch, Log,
    index::{Extent, Key},
    writer::segment_name,
};

/// The extents whose read has failed.
#[derive(Debug, Default)]
pub(crate) struct Unreadable {
    failures: BTreeMap<Key, Failure>,
    /// Since the last round of retries, one has been read after all.
    has_shrunk: bool,
}

#[derive(Debug)]
struct Failure {
    retries: u32,
    /// The error was `EIO`.
    is_of_medium: bool,
}

impl Log {
    /// Has the reads that have failed tried again, and gives whether any need not be waited for any
    /// more. `EIO` may be a bad sector or a passing fault, so it counts as damage after `patience`
    /// tries. Call it about twice a second.
    pub fn retry_reads(&mut self, patience: u32) -> bool {
        self.schedule.age();
        let Unreadable { failures, has_shrunk } = mem::take(&mut self.unreadable);
        let (count, mut retried) = (failures.len(), Vec::new());
        for (key, mut failure) in failures {
            let Some(extent) = self.index.get(key) else { continue };
            if failure.retries >= patience && failure.is_of_medium {
                self.salvage(&extent, Vec::new());
            } else {
                failure.retries += u32::from(self.schedule.job_for(&extent).is_none());
                self.unreadable.failures.insert(key, failure);
                retried.push(extent);
            }
        }
        retried.into_iter().for_each(|extent| _ = self.want(extent));
        has_shrunk || self.unreadable.failures.len() < count
    }

    pub(crate) fn is_unreadable(&self, extent: &Extent) -> bool {
        self.unreadable.failures.contains_key(&extent.key())
    }

    pub(crate) fn note_failure(&mut self, extent: &Extent, error: &io::Error) {
        let is_of_medium = error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error());
        match self.unreadable.failures.entry(extent.key()) {
            Entry::Occupied(entry) => entry.into_mut().is_of_medium = is_of_medium,
            Entry::Vacant(entry) => {
                let segment = segment_name(extent.segment);
                tracing::error!(%error, segment, "cannot read the log; retrying");
                entry.insert(Failure { retries: 0, is_of_medium });
            }
        }
    }

    pub(crate) fn note_success(&mut self, extent: &Extent) {
        self.unreadable.has_shrunk |= self.unreadable.failures.remove(&extent.key()).is_some();
    }

    /// For an extent in which a job has just found damage. It may have grown meanwhile, so it is
    /// read once more, from the system's page cache.
    pub(crate) fn mend(&mut self, extent: &Extent) {
        match self.load(extent) {
            Ok(_) => self.note_success(extent),
            Err(error) => self.note_failure(extent, &error),
        }
    }

    /// Waits for an extent's batches. If some are damaged, the sound ones are appended again, the
    /// rest become missing, and the result is `None`.
    pub(crate) fn load(&mut self, extent: &Extent) -> io::Result<Option<Vec<Arc<Batch>>>> {
        let batches = self.find(extent)?;
        if extent.is_all_in(batches.iter()) {
            return Ok(Some(batches));
        }
        self.salvage(extent, batches);
        Ok(None)
    }

    /// Waits for the sound batches of an extent, in order.
    pub(crate) fn find(&self, extent: &Extent) -> io::Result<Vec<Arc<Batch>>> {
        let mut job = self.job(vec![*extent]);
        let bytes = job.read()?;
        Ok(job.find(extent, &bytes))
    }

    fn salvage(&mut self, extent: &Extent, found: Vec<Arc<Batch>>) {
        tracing::error!(
            segment = segment_name(extent.segment),
            at = extent.start_at,
            "the log is damaged; fetching what was there from a peer"
        );
        let sound = self.cached(extent).chain(found).map(|batch| (batch.header().first, batch));
        let sound: BTreeMap<_, _> = sound.collect();
        self.damaged += 1;
        self.index.remove(extent);
        self.index.missing.insert(extent.key(), extent.end);
        sound.into_values().for_each(|batch| self.store(batch));
    }
}
