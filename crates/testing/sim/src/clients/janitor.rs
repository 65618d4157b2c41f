//! Redrives dead letters, and now and then compacts.

use topicmesh_engine::Request;

use super::{Client, Then, Visit, roles::Role};
use crate::{Violation, checks::Ledger};

#[derive(Default)]
pub(super) struct Janitor {
    is_waiting: bool,
}

impl Client for Janitor {
    fn act(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation> {
        self.is_waiting &= visit.reply().is_none();
        if self.is_waiting {
            return Ok(Then::Stay);
        }
        if visit.whim(1000) {
            visit.request(Request::Compact);
            self.is_waiting = true;
        } else if visit.whim(100) {
            let queue = if visit.random.bool() { Role::Picky } else { Role::Reducer }.queue();
            let ids: Vec<_> =
                visit.shard.dead_letters(&queue, None).map(|row| row.id).take(5).collect();
            visit.ledger.tally.count("redriven", ids.len() as u64);
            visit.request(Request::Redrive { queue, ids, to: None });
            self.is_waiting = true;
        } else if visit.whim(200) {
            return Ok(Then::Leave);
        }
        Ok(Then::Stay)
    }

    fn reset(&mut self, _: &mut Ledger) {
        self.is_waiting = false;
    }

    fn unfinished(&self) -> Option<String> {
        self.is_waiting.then(|| "a redrive or a compaction is not answered".into())
    }
}
