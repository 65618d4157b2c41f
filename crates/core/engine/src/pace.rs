//! Keeping a steady stream from paying for a pack and an fsync for each message.
//!
//! Either costs about as much for one message as for a hundred. So while they follow each other
//! closely, a small one waits a moment for more. After a quiet moment nothing waits.

use crate::Now;

/// How many fsyncs go at once after a wait that has gathered nothing. It doubles with each such wait.
const MIN_UNPACED: u32 = 16;
const MAX_UNPACED: u32 = 1024;

/// By default nothing waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The least time from one small pack of a link to the next.
    pub pack_us: u64,
    /// And from one small fsync to the next.
    pub sync_us: u64,
    /// This much is worth its cost, and never waits.
    pub bytes: u64,
}

/// When something was last done, by the wall clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Last(u64);

impl Last {
    pub fn at(now: Now) -> Self {
        Self(now.wall_us)
    }

    /// What is left of a gap. A clock that jumps either way ends it.
    pub fn left_us(self, gap_us: u64, now: Now) -> Option<u64> {
        gap_us.checked_sub(now.wall_us.checked_sub(self.0)?).filter(|&left_us| left_us > 0)
    }
}

/// Decides when to start an fsync. A publisher that sends a few messages and then waits for their
/// confirms falls silent while the fsync waits for it, which is how it is told from a stream.
#[derive(Default)]
pub(crate) struct SyncPace {
    started: Last,
    /// The log's count of appends then.
    appended: u64,
    since: Publishes,
    has_waited: bool,
    /// How many more fsyncs go at once, and how many did after the last wait.
    unpaced: u32,
    back_off: u32,
}

#[derive(Default)]
struct Publishes {
    batches: u64,
    size_bytes: u64,
    first_us: u64,
    last_us: u64,
}

impl SyncPace {
    pub fn note_publishes(&mut self, size_bytes: u64, now: Now) {
        let since = &mut self.since;
        if since.batches == 0 {
            since.first_us = now.wall_us;
        }
        since.batches += 1;
        (since.size_bytes, since.last_us) = (since.size_bytes + size_bytes, now.wall_us);
    }

    /// How long the next fsync should still wait. Any append that was not noted ends the wait.
    pub fn wait_us(&self, appended: u64, pace: Pace, now: Now) -> Option<u64> {
        let may_wait = self.unpaced == 0
            && (1..pace.bytes).contains(&self.since.size_bytes)
            && appended == self.appended + self.since.batches;
        self.started.left_us(pace.sync_us, now).filter(|_| may_wait)
    }

    pub fn note_wait(&mut self) {
        self.has_waited = true;
    }

    pub fn note_start(&mut self, appended: u64, gap_us: u64, now: Now) {
        self.unpaced = self.unpaced.saturating_sub(1);
        if self.has_waited && self.started.left_us(gap_us, now).is_none() {
            let Publishes { first_us, last_us, .. } = self.since;
            let is_stream = last_us >= (first_us + gap_us / 3).max(self.started.0 + gap_us * 2 / 3);
            self.back_off =
                if is_stream { 0 } else { (2 * self.back_off).clamp(MIN_UNPACED, MAX_UNPACED) };
            self.unpaced = self.back_off;
        }
        (self.started, self.appended) = (Last::at(now), appended);
        (self.since, self.has_waited) = (Publishes::default(), false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAP_US: u64 = 2000;
    const PACE: Pace = Pace { pack_us: 0, sync_us: GAP_US, bytes: 1000 };
    const STEP_US: u64 = 100;

    /// How many publishes and fsyncs there are in ten seconds. `is_due` is given the time, and that
    /// of the fsync after the last publish.
    fn run(size_bytes: u64, is_due: impl Fn(u64, Option<u64>) -> bool) -> (u64, u64) {
        let (mut pace, mut publishes, mut syncs, mut synced_us) =
            (SyncPace::default(), 0, 0, Some(0));
        for wall_us in (0..10_000_000).step_by(STEP_US as usize) {
            let now = Now { wall_us, ..Now::default() };
            if is_due(wall_us, synced_us) {
                pace.note_publishes(size_bytes, now);
                (publishes, synced_us) = (publishes + 1, None);
            }
            if pace.wait_us(publishes, PACE, now).is_some() {
                pace.note_wait();
            } else if synced_us.is_none() {
                pace.note_start(publishes, GAP_US, now);
                (syncs, synced_us) = (syncs + 1, Some(wall_us));
            }
        }
        (publishes, syncs)
    }

    #[test]
    fn a_stream_shares_fsyncs_unless_its_batches_are_large() {
        let stream = |now_us: u64, _| now_us.is_multiple_of(500);
        assert_eq!(run(300, stream), (20_000, 5000));
        assert_eq!(run(PACE.bytes, stream), (20_000, 20_000));
    }

    #[test]
    fn a_publisher_that_waits_for_its_confirms_loses_under_a_hundredth() {
        let (publishes, _) =
            run(300, |now_us, synced_us| synced_us == now_us.checked_sub(500) && now_us > 0);
        assert!(publishes > 19_800, "{publishes}");
    }

    #[test]
    fn a_control_record_or_a_jump_of_the_clock_ends_the_wait() {
        let (mut pace, at) = (SyncPace::default(), |wall_us| Now { wall_us, ..Now::default() });
        pace.note_start(0, GAP_US, at(5000));
        pace.note_publishes(300, at(5500));
        assert_eq!(pace.wait_us(1, PACE, at(5500)), Some(1500));
        assert_eq!(pace.wait_us(2, PACE, at(5500)), None);
        assert_eq!(pace.wait_us(1, PACE, at(4000)), None);
    }
}
