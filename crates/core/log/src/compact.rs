//! Moving what is needed of a segment to the head of the log, a window at a time. The reading and
//! the sifting are a [`ReadJob`]'s, so that other work goes on meanwhile.

use std::{collections::VecDeque, sync::Arc};

use crate::{Log, Needs, Origin, ReadId, ReadJob, census::Census, index::Extent, reader::Contents};

/// Each batch that is moved costs the caller's thread a little, so a window has few.
const WINDOW_RECORDS: u64 = 1024;

/// The segments to compact, of which the first is being worked on.
#[derive(Default)]
pub(crate) struct Compactions {
    queue: VecDeque<Compaction>,
    /// The read of a window, and how many extents that has.
    reading: Option<(ReadId, usize)>,
    /// The next window waits until the log has synced as far as this.
    moved_until: u64,
}

struct Compaction {
    segment: u64,
    needs: Arc<dyn Needs>,
    /// Those with needed records that are yet to be read, in the order in which they lie.
    unread: VecDeque<Extent>,
    /// While it is not known whether the segment is worth moving.
    measure: Option<Measure>,
}

struct Measure {
    census: Census,
    limit_bytes: u64,
    live_bytes: u64,
}

impl Compactions {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn forget(&mut self, segment: u64) {
        self.reading.take_if(|_| self.queue.front().is_some_and(|it| it.segment == segment));
        self.queue.retain(|compaction| compaction.segment != segment);
    }
}

impl Log {
    /// For a segment that is to be moved if no more than `limit_bytes` of it are needed. Gives about
    /// how much of it that takes reading.
    pub(crate) fn begin_compaction(
        &mut self,
        segment: u64,
        needs: &Arc<dyn Needs>,
        census: Census,
        limit_bytes: u64,
    ) -> u64 {
        let mut unread = self.needed_extents(segment, &**needs);
        let read_bytes = unread.iter().map(|extent| extent.end_at - extent.start_at).sum();
        let mut measure = Measure { census, limit_bytes, live_bytes: 0 };
        let must_measure = !census.is_surely_within(limit_bytes);
        unread.retain(|extent| {
            let is_known = must_measure && needed(extent, &**needs) >= extent.end - extent.first;
            measure.live_bytes += if is_known { extent.size_bytes } else { 0 };
            !is_known
        });
        let (needs, measure) = (needs.clone(), must_measure.then_some(measure));
        self.compactions.queue.push_back(Compaction { segment, needs, unread, measure });
        read_bytes
    }

    /// Has the next window read, once the last is on disk.
    pub(crate) fn advance_compaction(&mut self) {
        while self.compactions.reading.is_none()
            && self.compactions.moved_until <= self.synced()
            && let Some(mut compaction) = self.compactions.queue.pop_front()
        {
            if !compaction.unread.is_empty() {
                let job = self.job(compaction.next_window(self.window_bytes()));
                let (id, sieve) = (self.schedule.next_id(), Some(compaction.needs.clone()));
                self.compactions.reading = Some((id, job.extents.len()));
                self.schedule.add(ReadJob { id, sieve, ..job });
                self.compactions.queue.push_front(compaction);
            } else if let Some(Measure { census, limit_bytes, live_bytes }) =
                compaction.measure.take()
            {
                let segment = self.segments.get_mut(&compaction.segment);
                segment.expect("freeing ends it").findings.note_measure(live_bytes, census);
                if live_bytes <= limit_bytes {
                    compaction.unread = self.needed_extents(compaction.segment, &*compaction.needs);
                    self.compactions.queue.push_front(compaction);
                }
            } else {
                self.free_segment(compaction.segment);
            }
        }
    }

    /// Takes the sound extents of a window. If any is not, a later collection starts again.
    pub(crate) fn take_sifted(&mut self, id: ReadId, sound: Vec<(Extent, Contents)>) {
        let Some((_, count)) = self.compactions.reading.take_if(|(asked, _)| *asked == id) else {
            return;
        };
        let batches = sound.iter().flat_map(|(_, contents)| &contents.batches);
        let size_bytes: u64 = batches.map(|batch| batch.bytes().len() as u64).sum();
        let has_room =
            size_bytes.max(self.limits.segment_bytes) + self.snapshot_bytes() <= self.free_bytes();
        let compaction = self.compactions.queue.front_mut().expect("it has asked for this read");
        if sound.len() < count || !has_room {
            self.compactions.queue.pop_front();
        } else if let Some(measure) = &mut compaction.measure {
            measure.live_bytes += size_bytes;
        } else {
            for (extent, Contents { batches, dropped_end }) in sound {
                self.index.remove(&extent);
                batches.into_iter().for_each(|batch| self.store(batch));
                // Only what was really dropped counts as collected: a peer may still lack the rest.
                self.mark_collected(Origin(extent.origin), dropped_end);
            }
            self.compactions.moved_until = self.appended();
        }
    }

    fn needed_extents(&self, segment: u64, needs: &dyn Needs) -> VecDeque<Extent> {
        let extents = self.index.extents_in(segment).filter(|extent| needed(extent, needs) > 0);
        let mut extents: Vec<_> = extents.copied().collect();
        extents.sort_unstable_by_key(|extent| extent.start_at);
        extents.into()
    }
}

impl Compaction {
    fn next_window(&mut self, window_bytes: u64) -> Vec<Extent> {
        let (start_at, mut window, mut records) = (self.unread[0].start_at, Vec::new(), 0);
        while let Some(extent) = self.unread.pop_front_if(|next| {
            window.is_empty() || records < WINDOW_RECORDS && next.end_at - start_at <= window_bytes
        }) {
            records += if self.measure.is_some() { 0 } else { needed(&extent, &*self.needs) };
            window.push(extent);
        }
        window
    }
}

fn needed(extent: &Extent, needs: &dyn Needs) -> u64 {
    needs.count(Origin(extent.origin), extent.first..extent.end)
}
