//! Getting from the peers what no log of new batches can bring: records that were damaged here, and
//! tables for a shard that is too far behind, or holds what is void.

mod absent;
mod answers;
mod donor;
mod rebuild;
mod repair;

use topicmesh_proto::peer::{Fetch, Fetched};

pub(crate) use self::repair::Searched;
use self::{absent::Absent, answers::Answers, rebuild::Rebuild, repair::Repair};
use crate::{Now, base::Base, position::Vector};
use topicmesh_proto::peer::TablesPart;

#[derive(Default)]
pub(crate) struct Recovery {
    repair: Repair,
    rebuild: Rebuild,
    answers: Answers,
    absent: Absent,
}

impl Recovery {
    /// Whether this shard must copy a peer's tables, and can.
    pub fn must_rebuild(&self, base: &Base) -> bool {
        donor::choose(self.repair.lost(), base).is_some()
    }

    /// Takes the next step of a rebuild. `Ok` once it is over, and otherwise what it waits for.
    pub fn rebuild(&mut self, base: &mut Base) -> Result<(), String> {
        self.rebuild.advance(self.repair.lost(), base)
    }

    /// Takes the tables that have come, or its own again, and gives whether it has. The caller takes a snapshot.
    pub fn take_tables(&mut self, base: &mut Base) -> bool {
        let has_taken = self.rebuild.fall_back(base) || self.rebuild.take_tables(base);
        if has_taken {
            self.repair.start_afresh();
        }
        has_taken
    }

    /// Publishes again what this shard's clients published, and a change of view has voided.
    pub fn repeat_void(&mut self, base: &mut Base) {
        self.rebuild.repeat_void(base);
    }

    /// The session on which tables are due. Saving large ones can keep the peer silent.
    pub fn busy_session(&self, now: Now) -> Option<u64> {
        self.rebuild.awaited_session(now)
    }

    /// Tries again the reads that have failed, and gives whether that has mended anything.
    pub fn retry_reads(&mut self, base: &mut Base) -> bool {
        self.repair.retry_reads(base)
    }

    /// Sends what is owed to peers, and asks them for the next hole in this shard's log.
    pub fn advance(&mut self, base: &mut Base) -> Searched {
        self.answers.send(base);
        self.repair.search(base)
    }

    /// What no other shard will ask this one for.
    pub fn stable(&mut self, base: &mut Base) -> Vector {
        self.absent.stable(base)
    }

    pub fn hear_fetch(&mut self, from: u32, fetch: Fetch, base: &mut Base) {
        self.answers.add_batches(from, fetch, base);
    }

    /// Gives whether a hole was filled.
    pub fn hear_fetched(&mut self, from: u32, fetched: Fetched, base: &mut Base) -> bool {
        self.repair.hear_fetched(from, fetched, base)
    }

    pub fn hear_tables_wanted(&mut self, from: u32, base: &mut Base) {
        self.answers.add_tables(from, base);
    }

    pub fn hear_tables(&mut self, from: u32, part: TablesPart, base: &mut Base) {
        self.rebuild.hear_tables(from, part, base);
    }
}
