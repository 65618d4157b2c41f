//! The blocking half of a read, which runs on another thread than the log.

use std::{collections::BTreeMap, fmt, io, mem, ops::Range, sync::Arc};

use crate::{
    Batch, Disk, Needs, Origin,
    index::{Extent, Place},
    scan::{self, Found},
    writer::segment_name,
};
use bytes::Bytes;

/// Names a [`ReadJob`], for those who wait for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub(crate) u64);

/// One read from one segment. [Run](Self::run) it, and pass the result to
/// [`Log::finish_read`](crate::Log::finish_read). Any number may run at once, beside the writer.
pub struct ReadJob {
    pub(crate) id: ReadId,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) start: Place,
    /// No further than the disk had been written.
    pub(crate) length: u64,
    /// Reserved as the job starts, on the log's thread. An allocator keeps what each thread has freed
    /// for that thread, so every reader would otherwise come to hold a few of the largest message.
    pub(crate) buffer: Vec<u8>,
    pub(crate) extents: Vec<Extent>,
    /// The extents' batches that may not have been on disk yet.
    pub(crate) unsynced: Vec<Arc<Batch>>,
    /// For a compaction, which wants only the records that must stay.
    pub(crate) sieve: Option<Arc<dyn Needs>>,
}

/// What a [`ReadJob`] has found.
#[derive(Debug)]
pub struct ReadDone {
    pub(crate) id: ReadId,
    pub(crate) is_sifted: bool,
    pub(crate) extents: Vec<Extent>,
    /// For each extent; `None` for one that is damaged.
    pub(crate) contents: io::Result<Vec<Option<Contents>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// In order.
    pub batches: Vec<Arc<Batch>>,
    /// The end of the last batch from which the sieve took a record, or 0.
    pub dropped_end: u64,
}

impl ReadJob {
    pub fn id(&self) -> ReadId {
        self.id
    }

    pub fn run(mut self) -> ReadDone {
        let contents = self.read().map(|bytes| {
            let whole = |extent: &Extent| {
                let batches = self.find(extent, &bytes);
                extent.is_all_in(batches.iter()).then(|| self.sift(batches))
            };
            self.extents.iter().map(whole).collect()
        });
        ReadDone { id: self.id, is_sifted: self.sieve.is_some(), extents: self.extents, contents }
    }

    /// A segment that is gone reads as empty, which makes its extents damaged.
    pub(crate) fn read(&mut self) -> io::Result<Bytes> {
        if self.length == 0 {
            return Ok(Bytes::new());
        }
        let mut buffer = mem::take(&mut self.buffer);
        buffer.resize(self.length as usize, 0);
        match self.disk.read_into(&segment_name(self.start.segment), self.start.at, &mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Bytes::new()),
            result => Ok(Bytes::from(buffer).slice(..result?)),
        }
    }

    /// The sound batches of one of the extents, in order. `bytes` are what was read.
    pub(crate) fn find(&self, extent: &Extent, bytes: &Bytes) -> Vec<Arc<Batch>> {
        // A batch that is nearly all of the read is not worth a copy.
        let verify = |part: &[u8]| match part.len() > bytes.len() / 8 * 7 {
            true => Batch::take(&mut bytes.slice_ref(part)).ok(),
            false => scan::verify(part),
        };
        let index = |at: u64| ((at - self.start.at) as usize).min(bytes.len());
        let Range { start, end } = index(extent.start_at)..index(extent.end_at);
        let is_its = |origin, first| {
            origin == Origin(extent.origin) && (extent.first..extent.end).contains(&first)
        };
        let mut batches = BTreeMap::new();
        for (_, found) in scan::scan(&bytes[start..end], extent.start()) {
            if let Found::Batch(header, part) = found
                && is_its(header.origin, header.first)
                && let Some(batch) = verify(part)
            {
                batches.insert(header.first, Arc::new(batch));
            }
        }
        for batch in &self.unsynced {
            if is_its(batch.header().origin, batch.header().first) {
                batches.entry(batch.header().first).or_insert_with(|| batch.clone());
            }
        }
        batches.into_values().collect()
    }

    fn sift(&self, batches: Vec<Arc<Batch>>) -> Contents {
        let Some(needs) = &self.sieve else { return Contents { batches, dropped_end: 0 } };
        let mut contents = Contents::default();
        for batch in batches {
            let is_needed = |offset| needs.contains(batch.header().origin, offset);
            if (0..batch.len()).all(|index| is_needed(batch.offset(index))) {
                contents.batches.push(batch);
                continue;
            }
            let kept = batch.filter(is_needed);
            contents.dropped_end = batch.header().end;
            contents.batches.extend((!kept.is_empty()).then(|| Arc::new(kept)));
        }
        contents
    }
}

impl ReadDone {
    pub fn id(&self) -> ReadId {
        self.id
    }
}

impl fmt::Debug for ReadJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadJob({:?}, {} bytes from {:?})", self.id, self.length, self.start)
    }
}
