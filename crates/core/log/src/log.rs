//! Appending: gives each batch its place, and gathers the work for the [`Writer`](crate::Writer).

use std::{collections::BTreeMap, mem, ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{
    Batch, Disk, Header, Job, Origin, Written,
    batch::HEADER_BYTES,
    cache::Cache,
    census::{Census, Findings},
    cold::ColdCache,
    compact::Compactions,
    damage::Unreadable,
    index::{EXTENT_BYTES, Extent, Index, Place, raise},
    scan,
    schedule::Schedule,
    snapshot::Snapshot,
    writer::Step,
};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Disk is taken and given back in steps of this size. A larger batch gets a segment to itself.
    pub segment_bytes: u64,
    /// For the batches that were written last, and those that have been read back.
    pub cache_bytes: u64,
}

impl Limits {
    /// A queue merges its origins, so it takes an extent of each of a few to get anywhere.
    pub(crate) fn cold_bytes(self) -> u64 {
        (self.cache_bytes / 3).max(6 * EXTENT_BYTES.min(self.segment_bytes))
    }
}

pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) limits: Limits,
    pub(crate) index: Index,
    pub(crate) cache: Cache,
    pub(crate) cold: ColdCache,
    pub(crate) schedule: Schedule,
    pub(crate) compactions: Compactions,
    pub(crate) segments: BTreeMap<u64, Segment>,
    /// Segments that go once the next snapshot is written.
    pub(crate) unreferenced: Vec<u64>,
    pub(crate) freed_bytes: u64,
    pub(crate) removed_bytes: u64,
    /// Where the next batch goes. The segment is created with its first batch.
    pub(crate) head: Place,
    /// Nothing from here on can be read from the disk yet.
    pub(crate) synced_head: Place,
    pub(crate) synced_ends: BTreeMap<Origin, u64>,
    pub(crate) snapshot_sequence: u64,
    pub(crate) note: Bytes,
    pub(crate) damaged: u64,
    pub(crate) may_lack_ends: bool,
    pub(crate) unreadable: Unreadable,
    steps: Vec<Step>,
    running: Option<Running>,
    unsynced_batches: usize,
    /// The ends in a snapshot that waits for the next job. Some may have moved without a batch.
    snapshot_ends: BTreeMap<Origin, u64>,
    appended: u64,
    synced: u64,
    tail_bytes: u64,
    snapshot_bytes: u64,
    free_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub size_bytes: u64,
    /// As of the last collection.
    pub census: Option<Census>,
    pub findings: Findings,
}

impl Segment {
    pub fn new(size_bytes: u64) -> Self {
        Self { size_bytes, census: None, findings: Findings::default() }
    }
}

struct Running {
    batches: usize,
    appended: u64,
    head: Place,
    snapshot_ends: BTreeMap<Origin, u64>,
}

impl Log {
    pub(crate) fn empty(disk: Arc<dyn Disk>, limits: Limits) -> Self {
        Self {
            disk,
            limits,
            index: Index::default(),
            cache: Cache::new(limits.cache_bytes / 3 * 2),
            cold: ColdCache::default(),
            schedule: Schedule::default(),
            compactions: Compactions::default(),
            segments: BTreeMap::new(),
            unreferenced: Vec::new(),
            freed_bytes: 0,
            removed_bytes: 0,
            head: Place::default(),
            synced_head: Place::default(),
            synced_ends: BTreeMap::new(),
            snapshot_sequence: 0,
            note: Bytes::new(),
            damaged: 0,
            may_lack_ends: false,
            unreadable: Unreadable::default(),
            steps: Vec::new(),
            running: None,
            unsynced_batches: 0,
            snapshot_ends: BTreeMap::new(),
            appended: 0,
            synced: 0,
            tail_bytes: 0,
            snapshot_bytes: 0,
            free_bytes: u64::MAX,
        }
    }

    /// Whether the batch is its origin's next, or lies within a missing range.
    pub fn wants(&self, header: &Header) -> bool {
        header.first < header.end && self.index.wants(header.origin, &header.range())
    }

    /// Adds a batch that the log [`wants`](Self::wants). It can be read at once.
    pub fn append(&mut self, batch: Arc<Batch>) {
        assert!(self.wants(batch.header()), "{batch:?} leaves a gap or is already here");
        self.store(batch);
    }

    pub(crate) fn store(&mut self, batch: Arc<Batch>) {
        self.make_room(batch.bytes().len() as u64);
        self.index.insert(&batch, self.head);
        self.put(batch.bytes().clone());
        self.cache.insert_unsynced(batch);
        self.unsynced_batches += 1;
    }

    /// The last that was [set](Self::set_note), or empty.
    pub fn note(&self) -> &Bytes {
        &self.note
    }

    /// Stores a few bytes that are in no origin, for the price of one commit. They reach the disk
    /// no sooner than what was appended before.
    pub fn set_note(&mut self, note: Bytes) {
        // No peer can repair it, so there are two copies.
        for _ in 0..2 {
            self.make_room(scan::note(self.head, &note).len() as u64);
            self.put(scan::note(self.head, &note));
        }
        self.note = note;
    }

    /// As [`set_note`](Self::set_note), for a caller that is about to take a snapshot.
    pub fn set_note_for_snapshot(&mut self, note: Bytes) {
        self.note = note;
    }

    fn put(&mut self, batch: Bytes) {
        let size_bytes = batch.len() as u64;
        match self.steps.last_mut() {
            Some(Step::Commit { batches, .. }) => batches.push(batch),
            _ => self.steps.push(Step::Commit { start: self.head, batches: vec![batch] }),
        }
        self.head.at += size_bytes;
        self.tail_bytes += size_bytes;
        self.appended += 1;
    }

    /// Whether a batch would take no more of the volume than the log has already.
    pub fn fits_head(&self, batch_bytes: u64) -> bool {
        let head = self.segments.get(&self.head.segment);
        head.is_some_and(|it| self.head.at + batch_bytes + HEADER_BYTES as u64 <= it.size_bytes)
    }

    fn make_room(&mut self, batch_bytes: u64) {
        if self.fits_head(batch_bytes) {
            return;
        }
        let needed_bytes = batch_bytes + HEADER_BYTES as u64;
        self.seal_segment();
        let size_bytes = self.limits.segment_bytes.max(needed_bytes);
        self.segments.insert(self.head.segment, Segment::new(size_bytes));
        self.free_bytes = self.free_bytes.saturating_sub(size_bytes);
        self.push_step(Step::Create { segment: self.head.segment, size_bytes });
    }

    /// Starts a new segment with the next batch, so that the current one can be collected.
    pub fn seal_segment(&mut self) {
        if self.segments.contains_key(&self.head.segment) {
            self.head = Place { segment: self.head.segment + 1, at: 0 };
        }
    }

    fn push_step(&mut self, step: Step) {
        self.close_commit();
        self.steps.push(step);
    }

    /// Leaves room for the mark that the writer puts after a commit.
    fn close_commit(&mut self) {
        if matches!(self.steps.last(), Some(Step::Commit { start, .. }) if start.segment == self.head.segment)
        {
            self.head.at += HEADER_BYTES as u64;
        }
    }

    /// Saves the index with the caller's tables, after all that was appended, and then removes the
    /// segments that [`collect`](Self::collect) has emptied.
    pub fn snapshot(&mut self, tables: Bytes) {
        let by_number = |offsets: &BTreeMap<Origin, u64>| {
            offsets.iter().map(|(origin, &offset)| (origin.0, offset)).collect()
        };
        let hole = |(&(origin, first), &end): (&(Origin, u64), &u64)| Extent {
            origin: origin.0,
            first,
            end,
            ..Extent::default()
        };
        self.close_commit();
        self.snapshot_sequence += 1;
        let snapshot = Snapshot {
            sequence: self.snapshot_sequence,
            replay_segment: self.head.segment,
            replay_at: self.head.at,
            segments: self.segments.iter().map(|(&id, segment)| (id, segment.size_bytes)).collect(),
            extents: self.index.extents().copied().collect(),
            missing: self.index.missing.iter().map(hole).collect(),
            ends: by_number(&self.index.ends),
            collected: by_number(&self.index.collected),
            tables,
            note: self.note.clone(),
        };
        let file = snapshot.to_file();
        (self.snapshot_bytes, self.tail_bytes) = (file.len() as u64, 0);
        self.snapshot_ends.clone_from(&self.index.ends);
        self.steps.push(Step::Snapshot(file));
        self.removed_bytes += mem::take(&mut self.freed_bytes);
        self.remove_unreferenced();
        self.appended += 1;
    }

    /// For segments that an earlier run did not get to remove. They go before anything is written,
    /// since the volume may have no other room, but not before their snapshot is surely durable.
    pub(crate) fn remove_leftovers(&mut self) {
        self.steps.push(Step::SyncNames);
        self.remove_unreferenced();
    }

    fn remove_unreferenced(&mut self) {
        self.steps.extend(self.unreferenced.drain(..).map(|segment| Step::Remove { segment }));
    }

    /// Whether replaying the tail would cost much more than writing a snapshot.
    pub fn wants_snapshot(&self) -> bool {
        self.tail_bytes > (2 * self.limits.segment_bytes).max(self.snapshot_worth_bytes())
    }

    /// How much traffic a snapshot should follow. A byte of it costs as much as dozens of traffic,
    /// but a start must replay all that came after it.
    pub fn snapshot_worth_bytes(&self) -> u64 {
        (64 * self.snapshot_bytes).min(8 * self.limits.segment_bytes).max(4 * self.snapshot_bytes)
    }

    /// The next job, unless one is running or there is nothing to do.
    pub fn poll_job(&mut self) -> Option<Job> {
        (!self.steps.is_empty() && self.running.is_none()).then(|| self.start_job())
    }

    /// A job that writes nothing and measures the free space, unless one is running.
    pub fn poll_measure(&mut self) -> Option<Job> {
        self.running.is_none().then(|| self.start_job())
    }

    fn start_job(&mut self) -> Job {
        self.close_commit();
        let batches = mem::take(&mut self.unsynced_batches);
        let snapshot_ends = mem::take(&mut self.snapshot_ends);
        self.running =
            Some(Running { batches, appended: self.appended, head: self.head, snapshot_ends });
        Job { steps: mem::take(&mut self.steps) }
    }

    pub fn written(&mut self, written: Written) {
        let job = self.running.take().expect("a result comes from a job");
        for _ in 0..job.batches {
            let batch = self.cache.pop_synced();
            raise(&mut self.synced_ends, batch.header().origin, batch.header().end);
        }
        (self.synced, self.synced_head) = (job.appended, job.head);
        for (origin, end) in job.snapshot_ends {
            raise(&mut self.synced_ends, origin, end);
        }
        if let Some(free_bytes) = written.free_bytes {
            let promised = |step: &Step| match step {
                Step::Create { size_bytes, .. } => *size_bytes,
                _ => 0,
            };
            self.free_bytes = free_bytes.saturating_sub(self.steps.iter().map(promised).sum());
        }
    }

    /// Counts appends and snapshots. They are all on disk once [`synced`](Self::synced) gets here.
    pub fn appended(&self) -> u64 {
        self.appended
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    pub fn end(&self, origin: Origin) -> u64 {
        self.index.end(origin)
    }

    pub fn ends(&self) -> &BTreeMap<Origin, u64> {
        &self.index.ends
    }

    /// How far each origin is on disk.
    pub fn synced_ends(&self) -> &BTreeMap<Origin, u64> {
        &self.synced_ends
    }

    pub fn synced_end(&self, origin: Origin) -> u64 {
        self.synced_ends.get(&origin).copied().unwrap_or(0)
    }

    /// For each origin, the offset from which the log still has every record.
    pub fn collected(&self) -> &BTreeMap<Origin, u64> {
        &self.index.collected
    }

    pub fn collected_end(&self, origin: Origin) -> u64 {
        self.index.collected.get(&origin).copied().unwrap_or(0)
    }

    /// Ranges that were damaged, or that [`expect`](Self::expect) announced.
    pub fn missing(&self) -> impl Iterator<Item = (Origin, Range<u64>)> {
        self.index.missing.iter().map(|(&(origin, first), &end)| (origin, first..end))
    }

    /// Moves an origin's end up, and counts what lies between as missing.
    pub fn expect(&mut self, origin: Origin, end: u64) {
        self.index.expect(origin, end);
    }

    /// Counts whatever is missing in the range as collected.
    pub fn forget(&mut self, origin: Origin, range: Range<u64>) {
        if self.index.missing_from(origin, range.start).is_some_and(|hole| hole.start < range.end) {
            self.mark_collected(origin, range.end);
            self.index.fill_hole(origin, range);
        }
    }

    /// Records that batches below `end` may lack records, as those of a peer that has collected.
    pub fn mark_collected(&mut self, origin: Origin, end: u64) {
        raise(&mut self.index.collected, origin, end);
    }

    /// About how much the log holds of an origin from `offset` on.
    pub fn bytes_from(&self, origin: Origin, offset: u64) -> u64 {
        self.stretches(origin, offset).map(|stretch| stretch.bytes_from(offset)).sum()
    }

    pub fn used_bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.size_bytes).sum::<u64>()
            + self.snapshot_bytes()
    }

    /// A batch that is larger than a segment has one of its own size.
    pub fn largest_segment_bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.size_bytes).max().unwrap_or(0)
    }

    /// What the last snapshot cost to write.
    pub fn snapshot_bytes(&self) -> u64 {
        2 * self.snapshot_bytes
    }

    /// Of the volume, when it was last measured, less the segments that were begun since.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.cache.unsynced_bytes()
    }

    /// Whether opening found damage that may have hidden the last batches of an origin.
    pub fn may_lack_ends(&self) -> bool {
        self.may_lack_ends
    }

    /// How many damaged stretches have been found since the log was opened.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }
}
