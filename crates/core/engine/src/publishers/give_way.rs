//! Dropping dead letters, so that they do not fill the table or the disk and block publishers.
//!
//! Many applications reject a message in order to discard it, and never look at the table. So by
//! default those rows give way, and only the others can make publishers wait.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::records::control::Kind;

use crate::{
    Position, QueueId, WhenFull, base::Base, position::PositionSet, record::flags, store::Excess,
    tables::dead_letters::selection,
};

#[derive(Default)]
pub(super) struct GiveWay {
    /// The rows that may not be dropped fill the table by themselves.
    is_table_stuck: bool,
    excess: Excess,
}

impl GiveWay {
    /// Whether publishers must wait until rows are redriven or purged.
    #[inline]
    pub fn blocks(&self, base: &Base) -> bool {
        let settings = &base.config.dead_letters;
        base.tables().dead_letters.len() >= settings.max_rows
            && match settings.when_full {
                WhenFull::DropRejected => self.is_table_stuck,
                WhenFull::BlockPublishers => true,
                WhenFull::DropOldest => false,
            }
    }

    pub fn bound(&mut self, base: &mut Base) {
        let (table, settings) = (&base.tables().dead_letters, &base.config.dead_letters);
        match settings.when_full {
            WhenFull::BlockPublishers => {}
            WhenFull::DropOldest => drop_rows(over_the_bound(table.all(), base), base),
            WhenFull::DropRejected => {
                let expendable = || expendable_rows(base).map(|(_, rows)| rows.len()).sum::<u64>();
                self.is_table_stuck = table.len() >= settings.max_rows
                    && table.len() - expendable() >= settings.max_rows;
                drop_rows(over_the_bound(expendable_rows(base), base), base);
                self.relieve_disk(base);
            }
        }
    }

    /// Drops rows well before the disk blocks publishers. Retained messages go first.
    fn relieve_disk(&mut self, base: &mut Base) {
        if base.store.can_yield() {
            return;
        }
        let log = base.store.log();
        let mut wanted_bytes = self.excess.take(&base.store, base.cluster.membership().is_leader());
        if wanted_bytes == 0 {
            return;
        }
        // The table knows no sizes, so a row is taken to free the stretch of the log that it is in.
        let mut counted = BTreeSet::new();
        let is_wanted = |Position { origin, offset }| {
            let Some((first, size_bytes)) = log.stretch(origin, offset) else { return true };
            if !counted.insert((origin, first)) {
                return true;
            }
            let is_wanted = wanted_bytes > 0;
            wanted_bytes = wanted_bytes.saturating_sub(size_bytes);
            is_wanted
        };
        drop_rows(base.tables().dead_letters.oldest(expendable_rows(base), is_wanted), base);
    }
}

/// The rows that give way by default.
fn expendable_rows(base: &Base) -> impl Iterator<Item = (QueueId, &PositionSet)> {
    let gives_way = |queue| base.queue(queue).is_some_and(|entry| !entry.rules.at_least_once);
    base.tables().dead_letters.discards().filter(move |&(queue, _)| gives_way(queue))
}

/// The rows `among` these that must go for the sake of `maxRows`.
fn over_the_bound<'a>(
    among: impl Iterator<Item = (QueueId, &'a PositionSet)>,
    base: &Base,
) -> BTreeMap<QueueId, PositionSet> {
    let (table, max_rows) = (&base.tables().dead_letters, base.config.dead_letters.max_rows);
    if table.len() <= max_rows || !base.cluster.membership().is_leader() {
        return BTreeMap::new();
    }
    // Finding the oldest looks at every row, so it makes some room beyond what is needed.
    let mut surplus = 0..table.len() - max_rows + max_rows / 100;
    table.oldest(among, |_| surplus.next().is_some())
}

fn drop_rows(rows: BTreeMap<QueueId, PositionSet>, base: &mut Base) {
    if rows.is_empty() {
        return;
    }
    base.outbox.count().dropped_dead_letters += rows.values().map(PositionSet::len).sum::<u64>();
    let removals = rows.iter().map(|(&queue, rows)| selection(queue, rows));
    base.store.write_records(flags::SIGNIFICANT, removals.map(Kind::RemoveDeadLetters));
}
