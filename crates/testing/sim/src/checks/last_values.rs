//! Last values: a watcher gets no double and no older value after a newer one, and ends up with
//! what the cache has.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::ClientId;

use super::{Promise, Sent, Violation};

/// The message of each key.
pub(super) type Cache = BTreeMap<u8, u64>;

#[derive(Default)]
pub(super) struct Watchers(BTreeMap<ClientId, Watcher>);

#[derive(Default)]
struct Watcher {
    view: Cache,
    seen: BTreeSet<u64>,
    /// By key and publisher's channel, within which the order is known.
    latest: BTreeMap<(u8, ClientId), u64>,
}

impl Watchers {
    pub fn begin(&mut self, client: ClientId) {
        self.0.entry(client).or_default();
    }

    pub fn end(&mut self, client: ClientId) {
        self.0.remove(&client);
    }

    pub fn deliver(&mut self, client: ClientId, id: u64, sent: &Sent) -> Result<(), Violation> {
        let watcher = self.0.entry(client).or_default();
        let (key, retain) = sent
            .key
            .ok_or_else(|| Promise::LastValues.broken(format!("message {id} has no key")))?;
        Promise::LastValues
            .unless(watcher.seen.insert(id), || format!("a watcher got message {id} twice"))?;
        let latest = watcher.latest.insert((key, sent.channel), id);
        _ = if retain { watcher.view.insert(key, id) } else { watcher.view.remove(&key) };
        Promise::LastValues
            .unless(latest < Some(id), || format!("a watcher got message {id} after {latest:?}"))
    }

    pub fn check(&self, cache: &Cache, all: &[Sent]) -> Result<(), Violation> {
        for (client, Watcher { view, .. }) in &self.0 {
            Promise::LastValues.unless(view == cache, || {
                format!("watcher {client:?} has {view:?}, but the cache has {cache:?}")
            })?;
        }
        // Clocks order the channels. Within one, a confirmed write outranks those before it.
        for (sent, id) in all.iter().zip(0..).filter(|(sent, _)| sent.confirmed.is_some()) {
            let Some((key, _)) = sent.key else { continue };
            let holds = match cache.get(&key) {
                Some(&cached) => cached >= id || all[cached as usize].channel != sent.channel,
                None => all.iter().any(|other| other.key == Some((key, false))),
            };
            Promise::LastValues
                .unless(holds, || format!("message {id}, {sent:?}, is not in {cache:?}"))?;
        }
        Ok(())
    }
}
