//! Dropping dead letters, so that they do not fill the table or the disk and block publishers.
//!
//! Many applications reject a message in order to discard it, and never look at the table. So by
//! default those rows give way, and only the others can make publishers wait.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::records::control::Kind;

use crate::{
    Position, QueueId, WhenFull, position::PositionSet, record::flags, shard::Shard,
    tables::dead_letters::selection,
};

/// About how long collection takes to give back the disk of a row that was dropped.
const COLLECTION_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct GiveWay {
    /// The rows that may not be dropped fill the table by themselves.
    is_table_stuck: bool,
    /// How much of the disk's excess the rows that were just dropped should free.
    covered_bytes: u64,
    /// When collection has had its time, and what is still in excess needs more rows.
    recheck_ms: u64,
}

impl GiveWay {
    /// How much the caller must now drop rows for. Finding the oldest looks at every row, so that
    /// is `slack_bytes` more than the excess.
    fn cover(&mut self, excess_bytes: u64, slack_bytes: u64, now_ms: u64) -> u64 {
        if now_ms >= self.recheck_ms {
            (self.covered_bytes, self.recheck_ms) = (0, now_ms + COLLECTION_MS);
        }
        if excess_bytes <= self.covered_bytes {
            return 0;
        }
        let covered_bytes = excess_bytes + slack_bytes;
        covered_bytes - std::mem::replace(&mut self.covered_bytes, covered_bytes)
    }
}

impl Shard {
    /// Whether publishers must wait until rows are redriven or purged.
    #[inline]
    pub(crate) fn has_too_many_dead_letters(&self) -> bool {
        let settings = &self.config.dead_letters;
        self.tables.dead_letters.len() >= settings.max_rows
            && match settings.when_full {
                WhenFull::DropRejected => self.space.give_way.is_table_stuck,
                WhenFull::BlockPublishers => true,
                WhenFull::DropOldest => false,
            }
    }

    pub(crate) fn bound_dead_letters(&mut self) {
        let (table, settings) = (&self.tables.dead_letters, &self.config.dead_letters);
        match settings.when_full {
            WhenFull::BlockPublishers => {}
            WhenFull::DropOldest => self.drop_rows(self.over_the_bound(table.all())),
            WhenFull::DropRejected => {
                let expendable = || self.expendable_rows().map(|(_, rows)| rows.len()).sum::<u64>();
                self.space.give_way.is_table_stuck = table.len() >= settings.max_rows
                    && table.len() - expendable() >= settings.max_rows;
                self.drop_rows(self.over_the_bound(self.expendable_rows()));
                self.relieve_disk();
            }
        }
    }

    /// The rows that give way by default. A queue whose record has yet to arrive keeps its own.
    fn expendable_rows(&self) -> impl Iterator<Item = (QueueId, &PositionSet)> {
        self.tables.dead_letters.discards().filter(|&(queue, _)| {
            self.tables.queues.get(queue).is_some_and(|entry| !entry.policy.at_least_once)
        })
    }

    /// The rows `among` these that must go for the sake of `maxRows`.
    fn over_the_bound<'a>(
        &self,
        among: impl Iterator<Item = (QueueId, &'a PositionSet)>,
    ) -> BTreeMap<QueueId, PositionSet> {
        let (table, max_rows) = (&self.tables.dead_letters, self.config.dead_letters.max_rows);
        if table.len() <= max_rows || !self.is_coordinator() {
            return BTreeMap::new();
        }
        // Finding the oldest looks at every row, so it makes some room beyond what is needed.
        let mut surplus = 0..table.len() - max_rows + max_rows / 100;
        table.oldest(among, |_| surplus.next().is_some())
    }

    /// Drops rows well before the disk blocks publishers, since collection takes a while.
    fn relieve_disk(&mut self) {
        let used_bytes = self.log.used_bytes();
        let usable_bytes = (used_bytes + self.room_bytes())
            .saturating_sub(self.config.reserve_bytes() + self.log.snapshot_bytes());
        // The shards' disks are much alike. The others step in only if theirs is smaller.
        let kept_free_bytes = usable_bytes / if self.is_coordinator() { 4 } else { 16 };
        let excess_bytes = (used_bytes + kept_free_bytes).saturating_sub(usable_bytes);
        let mut wanted_bytes =
            self.space.give_way.cover(excess_bytes, usable_bytes / 100, self.now.steady_ms);
        if wanted_bytes == 0 {
            return;
        }
        // The table knows no sizes, so a row is taken to free the stretch of the log that it is in.
        let mut counted = BTreeSet::new();
        let is_wanted = |Position { origin, offset }| {
            let Some((first, size_bytes)) = self.log.stretch(origin, offset) else { return true };
            if !counted.insert((origin, first)) {
                return true;
            }
            let is_wanted = wanted_bytes > 0;
            wanted_bytes = wanted_bytes.saturating_sub(size_bytes);
            is_wanted
        };
        self.drop_rows(self.tables.dead_letters.oldest(self.expendable_rows(), is_wanted));
    }

    fn drop_rows(&mut self, rows: BTreeMap<QueueId, PositionSet>) {
        if rows.is_empty() {
            return;
        }
        self.counters.dropped_dead_letters += rows.values().map(PositionSet::len).sum::<u64>();
        let removals =
            rows.iter().map(|(&queue, rows)| Kind::RemoveDeadLetters(selection(queue, rows)));
        self.write(flags::SIGNIFICANT, removals);
    }
}
