//! Last values: a watcher gets no double and no older value after a newer one, and ends up with
//! what the cache has.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::ClientId;

use super::{Promise, Sent, Violation};

/// The message of each key.
pub(super) type Cache = BTreeMap<u8, u64>;
/// Stands for a message whose only copy was lost. It has superseded the key's earlier ones all the same.
pub(super) const LOST: u64 = u64::MAX;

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

    pub fn has(&self, client: ClientId, key: u8) -> bool {
        self.0.get(&client).is_some_and(|watcher| watcher.view.contains_key(&key))
    }

    /// A watcher whose queue `is_durable` may get a value again, flagged.
    pub fn deliver(
        &mut self,
        client: ClientId,
        id: u64,
        sent: &Sent,
        redelivered: bool,
        is_durable: bool,
    ) -> Result<(), Violation> {
        let watcher = self.0.entry(client).or_default();
        let (key, retain) = sent
            .key
            .ok_or_else(|| Promise::LastValues.broken(format!("message {id} has no key")))?;
        _ = if retain { watcher.view.insert(key, id) } else { watcher.view.remove(&key) };
        if sent.may_be_republished(redelivered)
            || redelivered && is_durable && watcher.seen.contains(&id)
        {
            return Ok(());
        }
        Promise::LastValues
            .unless(watcher.seen.insert(id), || format!("a watcher got message {id} twice"))?;
        let latest = watcher.latest.insert((key, sent.channel), id);
        Promise::LastValues
            .unless(latest < Some(id), || format!("a watcher got message {id} after {latest:?}"))
    }

    pub fn check(&self, cache: &Cache, all: &[Sent]) -> Result<(), Violation> {
        let kept = |of: &Cache| -> Cache {
            of.iter()
                .filter(|(key, _)| cache.get(key) != Some(&LOST))
                .map(|(&k, &v)| (k, v))
                .collect()
        };
        for (client, Watcher { view, .. }) in &self.0 {
            Promise::LastValues.unless(kept(view) == kept(cache), || {
                format!("watcher {client:?} has {view:?}, but the cache has {cache:?}")
            })?;
        }
        // A confirmed write outranks those that promise 3 puts before it. Clocks order the rest.
        for (sent, id) in all.iter().zip(0..).filter(|(sent, _)| sent.confirmed.is_some()) {
            let Some((key, _)) = sent.key else { continue };
            let holds = match cache.get(&key) {
                Some(&LOST) => {
                    all.iter().any(|it| it.key == Some((key, true)) && it.confirmed.is_none())
                }
                Some(&cached) => !all[cached as usize].precedes(sent),
                None => all.iter().any(|other| other.key == Some((key, false))),
            };
            Promise::LastValues
                .unless(holds, || format!("message {id}, {sent:?}, is not in {cache:?}"))?;
        }
        Ok(())
    }
}
