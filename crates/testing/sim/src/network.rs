//! Who can reach whom, and the sessions between brokers. Like TCP, a cut holds bytes up and a dead
//! machine says nothing, but nothing is reordered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use topicmesh_engine::Shard;
use topicmesh_proto::peer::PeerMessage;

/// The subscription service's place in [`Network::cuts`].
pub(crate) const REGISTRY: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Network {
    /// From and to.
    pub cuts: BTreeSet<(u32, u32)>,
    /// The session that each shard believes it has with each other.
    sessions: BTreeMap<(u32, u32), u64>,
    /// By receiver and sender.
    wires: BTreeMap<(u32, u32), Delayed<(u64, Signal)>>,
    last_session: u64,
}

enum Signal {
    Open,
    Message(PeerMessage),
    Close,
}

/// Things on their way, in order.
pub(crate) struct Delayed<T>(VecDeque<(u64, T)>);

impl<T> Default for Delayed<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Delayed<T> {
    pub fn push(&mut self, item: T, now_ms: u64, random: &mut Rng) {
        let delay_ms = if random.u8(..50) == 0 { random.u64(..60) } else { random.u64(..8) };
        self.0.push_back((now_ms + delay_ms, item));
    }

    pub fn pop(&mut self, now_ms: u64) -> Option<T> {
        self.0.pop_front_if(|(due_ms, _)| *due_ms <= now_ms).map(|(_, item)| item)
    }
}

impl Network {
    pub fn reaches(&self, from: u32, to: u32) -> bool {
        !self.cuts.contains(&(from, to))
    }

    pub fn connects(&self, a: u32, b: u32) -> bool {
        self.reaches(a, b) && self.reaches(b, a)
    }

    pub fn dial(
        &mut self,
        shard: &mut Shard,
        (from, to): (u32, u32),
        now_ms: u64,
        random: &mut Rng,
    ) {
        if !self.sessions.contains_key(&(from, to)) && self.connects(from, to) {
            self.last_session += 1;
            self.sessions.insert((from, to), self.last_session);
            self.signal((from, to), Signal::Open, now_ms, random);
            shard.peer_connected(to);
        }
    }

    pub fn send(&mut self, ends: (u32, u32), message: PeerMessage, now_ms: u64, random: &mut Rng) {
        self.signal(ends, Signal::Message(message), now_ms, random);
    }

    pub fn close(&mut self, ends: (u32, u32), now_ms: u64, random: &mut Rng) {
        self.signal(ends, Signal::Close, now_ms, random);
        self.sessions.remove(&ends);
    }

    fn signal(&mut self, (from, to): (u32, u32), signal: Signal, now_ms: u64, random: &mut Rng) {
        if let Some(&session) = self.sessions.get(&(from, to)) {
            self.wires.entry((to, from)).or_default().push((session, signal), now_ms, random);
        }
    }

    /// A process has ended. Its kernel closes its sessions, unless that has ended too.
    pub fn hang_up(&mut self, ordinal: u32, is_silent: bool, now_ms: u64, random: &mut Rng) {
        for ends in
            self.sessions.keys().copied().filter(|ends| ends.0 == ordinal).collect::<Vec<_>>()
        {
            if !is_silent {
                self.close(ends, now_ms, random);
            }
            self.sessions.remove(&ends);
        }
        self.wires.retain(|ends, _| ends.0 != ordinal);
    }

    pub fn receive(&mut self, shard: &mut Shard, ordinal: u32, now_ms: u64) {
        for (&(_, from), wire) in self.wires.range_mut((ordinal, 0)..=(ordinal, u32::MAX)) {
            while !self.cuts.contains(&(from, ordinal))
                && let Some((session, signal)) = wire.pop(now_ms)
            {
                let is_current = self.sessions.get(&(ordinal, from)) == Some(&session);
                match signal {
                    Signal::Open => {
                        self.sessions.insert((ordinal, from), session);
                        shard.peer_connected(from);
                    }
                    Signal::Message(message) if is_current => shard.peer_message(from, message),
                    Signal::Close if is_current => {
                        self.sessions.remove(&(ordinal, from));
                        shard.peer_disconnected(from);
                    }
                    _ => {}
                }
            }
        }
    }
}
