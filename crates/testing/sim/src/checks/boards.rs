//! A conflating queue: its consumer gets nothing that is long superseded, is told when it has
//! loaded, and ends up with what the cache has, however often it starts again.

use std::collections::BTreeMap;

use topicmesh_engine::{ClientId, Kept};

use super::{PROMPT_MS, Promise, Sent, Violation};

#[derive(Default)]
pub(super) struct Boards {
    /// Of the connections that consume, since when.
    since_ms: BTreeMap<ClientId, u64>,
    /// For each value that its own channel has replaced, when the next was confirmed.
    superseded_ms: BTreeMap<u64, u64>,
    latest: BTreeMap<(u8, ClientId), u64>,
}

impl Boards {
    pub fn begin(&mut self, client: ClientId, now_ms: u64) {
        self.since_ms.insert(client, now_ms);
    }

    pub fn confirm(&mut self, id: u64, sent: &Sent, now_ms: u64) {
        let old = sent.key.and_then(|(key, _)| self.latest.insert((key, sent.channel), id));
        self.superseded_ms.extend(old.map(|old| (old, now_ms)));
    }

    /// Only for runs in which nothing has failed. `has` says whether the board has a key.
    pub fn deliver(
        &mut self,
        client: ClientId,
        (id, kept): (u64, Option<Kept>),
        all: &[Sent],
        has: impl Fn(u8) -> bool,
        now_ms: u64,
    ) -> Result<(), Violation> {
        let is_fresh = self.superseded_ms.get(&id).is_none_or(|&at_ms| now_ms < at_ms + PROMPT_MS);
        Promise::Conflation.unless(is_fresh, || format!("message {id} was long superseded"))?;
        let Some(since_ms) =
            kept.filter(|&it| it == Kept::Last).and_then(|_| self.since_ms.remove(&client))
        else {
            return Ok(());
        };
        let is_removed_after = |key, time_ms| {
            all.iter()
                .any(|it| it.key == Some((key, false)) && time_ms <= it.published_ms + PROMPT_MS)
        };
        let stored = all
            .iter()
            .filter(|it| it.published_ms + PROMPT_MS < since_ms && it.confirmed.is_some());
        let latest: BTreeMap<_, _> =
            stored.filter_map(|it| Some((it.key?.0, it.published_ms))).collect();
        let lacking =
            latest.into_iter().find(|&(key, time_ms)| !has(key) && !is_removed_after(key, time_ms));
        Promise::Conflation.unless(lacking.is_none(), || {
            format!("the board was told that it had loaded, without {lacking:?}")
        })
    }
}
