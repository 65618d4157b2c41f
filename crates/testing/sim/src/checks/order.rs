//! Promise 3: the order of first deliveries, to a queue that has one consumer at a time.

use std::collections::BTreeMap;

use topicmesh_engine::ClientId;

use super::{Promise, Sent, Violation};

#[derive(Default)]
pub(super) struct Order {
    /// Of the messages that have come, the latest of each channel.
    latest: BTreeMap<ClientId, u64>,
    /// And one from the connection that opened last.
    newest: Option<u64>,
    /// Those that were taken for copies of void messages, each with one that overtook it.
    late: BTreeMap<u64, u64>,
}

impl Order {
    pub fn deliver(&mut self, id: u64, redelivered: bool, all: &[Sent]) -> Result<(), Violation> {
        let sent = &all[id as usize];
        let latest = self.latest.entry(sent.channel).or_insert(id);
        let newest = self.newest.get_or_insert(id);
        let overtaker = [*latest, *newest].into_iter().find(|&it| sent.precedes(&all[it as usize]));
        *latest = id.max(*latest);
        if all[*newest as usize].opened < sent.opened {
            *newest = id;
        }
        let Some(overtaker) = overtaker else { return Ok(()) };
        self.late.insert(id, overtaker);
        Promise::Order.unless(sent.may_be_republished(redelivered), || {
            let other = all[overtaker as usize];
            format!("message {id}, {sent:?}, came after {overtaker}, {other:?}")
        })
    }

    /// A message that is confirmed was not void after all.
    pub fn confirm(&self, id: u64) -> Result<(), Violation> {
        self.late.get(&id).map_or(Ok(()), |overtaker| {
            Err(Promise::Order.broken(format!("message {id} came after {overtaker}")))
        })
    }
}
