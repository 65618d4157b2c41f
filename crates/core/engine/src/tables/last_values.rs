//! The last-value cache: for each key, the position of the write with the latest clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use bytes::Bytes;
use topicmesh_proto::records::SavedLastValue;

use crate::{
    Position,
    position::{Malformed, PositionSet, Vector},
    router::Words,
};

/// What a key costs beside its own bytes.
const ENTRY_BYTES: u64 = 300;
/// Past this many, tombstones do not wait for shards that are away.
const MAX_WAITING: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct LastValues {
    entries: BTreeMap<Arc<[u8]>, Entry>,
    current: PositionSet,
    /// Of each current value, so that a narrow binding need not read them all.
    words: BTreeMap<Position, Words>,
    /// By clock, the keys whose entry is a tombstone. It stays until no older write can still arrive.
    removed: BTreeSet<(u64, Arc<[u8]>)>,
    expiring: BTreeSet<(u64, Arc<[u8]>)>,
    /// Writes up to this clock have been flushed, also those that are yet to arrive.
    flushed_clock: u64,
    /// The latest clock of a tombstone that has been dropped.
    forgotten_clock: u64,
    /// About what the entries take in memory.
    size_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub clock: u64,
    pub position: Position,
    pub removed: bool,
    pub expires_ms: Option<u64>,
}

/// A key's value, and the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replacement {
    pub old: Position,
    pub old_clock: u64,
    pub new: Position,
}

/// What has come of a write.
pub(crate) enum Written {
    /// The key already has a later one.
    Late,
    New,
    Over(Replacement),
}

impl LastValues {
    /// `words` are those of the message's routing keys.
    pub fn write(&mut self, key: &[u8], entry: Entry, words: Words) -> Written {
        let (key, written) = match self.entries.get_key_value(key) {
            Some((_, old)) if (old.clock, old.position) > (entry.clock, entry.position) => {
                return Written::Late;
            }
            _ if entry.clock <= self.flushed_clock => return Written::New,
            Some((key, &old)) => {
                let key = key.clone();
                self.unindex(&key, old);
                let replacement =
                    Replacement { old: old.position, old_clock: old.clock, new: entry.position };
                (key, Written::Over(replacement))
            }
            None => (key.into(), Written::New),
        };
        if entry.removed {
            self.removed.insert((entry.clock, key.clone()));
        } else {
            self.current.insert(entry.position.span());
            self.words.insert(entry.position, words);
            self.expiring.extend(entry.expires_ms.map(|expires_ms| (expires_ms, key.clone())));
        }
        self.size_bytes += cost(&key);
        self.entries.insert(key, entry);
        written
    }

    pub fn remove(&mut self, key: &[u8], clock: u64, position: Position) {
        self.write(key, Entry { clock, position, removed: true, expires_ms: None }, Words::ANY);
    }

    /// Whether a write to the key would make the table no more than `room_bytes` larger.
    pub fn fits(&self, key: &[u8], room_bytes: u64) -> bool {
        cost(key) <= room_bytes || self.entries.contains_key(key)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.size_bytes
    }

    fn unindex(&mut self, key: &Arc<[u8]>, entry: Entry) {
        self.size_bytes -= cost(key);
        self.current.remove(entry.position.span());
        self.words.remove(&entry.position);
        if entry.removed {
            self.removed.remove(&(entry.clock, key.clone()));
        }
        if let Some(expires_ms) = entry.expires_ms {
            self.expiring.remove(&(expires_ms, key.clone()));
        }
    }

    pub fn flush(&mut self, clock: u64) {
        self.flushed_clock = self.flushed_clock.max(clock);
        let flushed: Vec<_> =
            self.entries.extract_if(.., |_, entry| entry.clock <= clock).collect();
        flushed.into_iter().for_each(|(key, entry)| self.unindex(&key, entry));
    }

    /// Turns expired values into tombstones. True if there were any.
    pub fn expire(&mut self, now_ms: u64) -> bool {
        let before = self.expiring.len();
        while let Some((_, key)) = self.expiring.first().filter(|(at, _)| *at <= now_ms).cloned() {
            let Entry { clock, position, .. } = self.entries[&key];
            self.remove(&key, clock, position);
        }
        self.expiring.len() < before
    }

    /// Drops the tombstones before `horizon`. They `are_awaited` while a shard is away, for what it
    /// may publish again, unless their room is needed.
    pub fn prune(&mut self, horizon: &Vector, are_awaited: bool) {
        if are_awaited && self.removed.len() <= MAX_WAITING {
            return;
        }
        let is_past = |(_, key): &(u64, Arc<[u8]>)| horizon.contains(self.entries[key].position);
        for (clock, key) in self.removed.extract_if(.., is_past).collect::<Vec<_>>() {
            self.size_bytes -= cost(&key);
            self.entries.remove(&key);
            self.forgotten_clock = self.forgotten_clock.max(clock);
        }
    }

    /// Whether the key has been written or removed after `clock`, or may have been.
    pub fn may_be_later(&self, key: &[u8], clock: u64) -> bool {
        self.entries.get(key).map_or(clock <= self.forgotten_clock, |entry| clock < entry.clock)
    }

    pub fn current(&self) -> &PositionSet {
        &self.current
    }

    /// The current values from a position on, each with the words of its routing keys.
    pub fn words_from(&self, first: Position) -> impl Iterator<Item = (Position, Words)> {
        self.words.range(first..).map(|(&position, &words)| (position, words))
    }

    /// The key's latest write, even if that has removed it.
    pub fn latest(&self, key: &[u8]) -> Option<Position> {
        self.entries.get(key).map(|entry| entry.position)
    }

    pub fn get(&self, key: &[u8], now_ms: u64) -> Option<Position> {
        self.entries.get(key).filter(|entry| entry.is_live(now_ms)).map(|entry| entry.position)
    }

    pub fn list(
        &self,
        after: Option<&[u8]>,
        now_ms: u64,
    ) -> impl Iterator<Item = (&[u8], Position)> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let live =
            self.entries.range::<[u8], _>(range).filter(move |(_, entry)| entry.is_live(now_ms));
        live.map(|(key, entry)| (&**key, entry.position))
    }

    /// Also gives the clocks of the last flush, and of the last tombstone that was dropped.
    pub fn save(&self) -> (Vec<SavedLastValue>, [u64; 2]) {
        let save = |(key, entry): (&Arc<[u8]>, &Entry)| SavedLastValue {
            key: Bytes::copy_from_slice(key),
            clock: entry.clock,
            position: Some(entry.position.into()),
            removed: entry.removed,
            expires_ms: entry.expires_ms,
            words: self
                .words
                .get(&entry.position)
                .map(|words| words.to_bytes())
                .unwrap_or_default(),
        };
        (self.entries.iter().map(save).collect(), [self.flushed_clock, self.forgotten_clock])
    }

    pub fn restore(saved: Vec<SavedLastValue>, clocks: [u64; 2]) -> Result<Self, Malformed> {
        let [flushed_clock, forgotten_clock] = clocks;
        let mut table = Self { flushed_clock, forgotten_clock, ..Self::default() };
        for SavedLastValue { key, clock, position, removed, expires_ms, words } in saved {
            let position = position.ok_or(Malformed)?.into();
            table.write(
                &key,
                Entry { clock, position, removed, expires_ms },
                Words::from_bytes(&words),
            );
        }
        Ok(table)
    }
}

fn cost(key: &[u8]) -> u64 {
    ENTRY_BYTES + key.len() as u64
}

impl Entry {
    fn is_live(&self, now_ms: u64) -> bool {
        !self.removed && self.expires_ms.is_none_or(|expires_ms| now_ms < expires_ms)
    }
}
