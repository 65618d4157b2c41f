//! Getting from the peers what forwarding cannot bring: records that were damaged here, and tables
//! for a shard that is too far behind to catch up from the log.

mod donor;
mod rebuild;
mod repair;

use topicmesh_proto::{peer::Fetched, records, v1::Members};

pub(crate) use self::repair::{Searched, answer_fetch};
use self::{
    rebuild::{OwedTables, Rebuild},
    repair::Repair,
};
use crate::{Now, base::Base, cluster::Waiting};

#[derive(Default)]
pub(crate) struct Recovery {
    repair: Repair,
    rebuild: Rebuild,
    owed: OwedTables,
}

impl Recovery {
    /// Whether this shard must copy a peer's tables, and can.
    pub fn must_rebuild(&self, base: &Base) -> bool {
        donor::choose(self.repair.lost(), base).is_some()
    }

    /// Takes the next step of a rebuild. `Ok` once it is over.
    pub fn rebuild(&mut self, base: &mut Base) -> Result<(), Waiting> {
        self.rebuild.advance(self.repair.lost(), base)
    }

    /// The session on which tables are due. Large ones can keep it from carrying anything else.
    pub fn busy_session(&self, now: Now) -> Option<u64> {
        self.rebuild.awaited_session(now)
    }

    /// Tries again the reads that have failed, and gives whether that has mended anything.
    pub fn retry_reads(&mut self, base: &mut Base) -> bool {
        self.repair.retry_reads(base)
    }

    /// Sends what is owed to peers, and asks them for the next hole in this shard's log.
    pub fn advance(&mut self, base: &mut Base) -> Searched {
        self.owed.send(base);
        self.repair.search(base)
    }

    /// Gives whether a hole was filled.
    pub fn hear_fetched(&mut self, from: u32, fetched: Fetched, base: &mut Base) -> bool {
        self.repair.hear_fetched(from, fetched, base)
    }

    pub fn hear_tables_wanted(&mut self, from: u32, members: Members, base: &mut Base) {
        self.owed.add(from, members, base);
    }

    /// Gives whether the store has taken them.
    pub fn hear_tables(&mut self, from: u32, tables: records::Tables, base: &mut Base) -> bool {
        let has_taken = self.rebuild.hear_tables(from, tables, base);
        if has_taken {
            self.repair.start_afresh();
        }
        has_taken
    }
}
