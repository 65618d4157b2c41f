//! Redrives dead letters, and now and then compacts or changes a policy.

use topicmesh_engine::{Policy, Request, Value, VhostId};

use super::{Client, Then, Visit, roles::Role};
use crate::{
    Violation,
    checks::{Ledger, ids_in},
};

#[derive(Default)]
pub(super) struct Janitor {
    is_waiting: bool,
}

/// Only rows that it can read, since the ledger must know which messages may now come as copies.
fn redrive(visit: &mut Visit<'_>) {
    let role = if visit.random.bool() { Role::Picky } else { Role::Reducer };
    let mut ids: Vec<_> = visit
        .shard
        .dead_letters(VhostId::ROOT, &role.queue(), None)
        .map(|row| row.id)
        .take(5)
        .collect();
    ids.retain(|&row| {
        let id = visit.shard.read(row).and_then(|stored| ids_in(stored.message().body).next());
        id.map(|id| visit.ledger.redrive(role, id)).is_some()
    });
    visit.request(Request::Redrive { queue: role.queue(), ids, to: None });
}

/// Every queue gets or loses limits that are never reached, so no promise changes.
fn change_policy(visit: &mut Visit<'_>) {
    let keys = ["max-length", "max-length-bytes", "message-ttl"]
        .into_iter()
        .filter(|_| visit.random.bool());
    let definition = keys.map(|key| (key.into(), Value::Integer(1 << 32))).collect();
    visit.request(Request::SetPolicy(Policy {
        name: "roomy".into(),
        apply_to: "queues".into(),
        definition,
        ..Policy::default()
    }));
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
            redrive(visit);
            self.is_waiting = true;
        } else if visit.whim(300) {
            change_policy(visit);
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
        self.is_waiting.then(|| "the janitor is not answered".into())
    }
}
