//! Where every part of a shard leaves what it has to say.

use std::collections::{BTreeSet, VecDeque};

use topicmesh_proto::peer::{PeerMessage, peer_message::Kind};

use crate::{ClientEvent, ClientId, Counters, Effect, Now, Rates, meter::Meter};

pub(crate) struct Outbox {
    ordinal: u32,
    effects: VecDeque<Effect>,
    /// What this shard has sent to itself, between a queue and a consumer that are both here.
    local_mail: VecDeque<Kind>,
    /// The peers that there is a session with.
    connected: BTreeSet<u32>,
    counters: Counters,
    meter: Meter,
    last_id: u64,
    traces: bool,
}

impl Outbox {
    pub fn new(ordinal: u32, traces: bool) -> Self {
        Self {
            ordinal,
            effects: VecDeque::new(),
            local_mail: VecDeque::new(),
            connected: BTreeSet::new(),
            counters: Counters::default(),
            meter: Meter::default(),
            last_id: 0,
            traces,
        }
    }

    pub fn push(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    #[inline]
    pub fn trace(&mut self, step: impl FnOnce() -> crate::trace::Step) {
        if self.traces {
            self.push(Effect::Trace(Box::new(step())));
        }
    }

    pub fn tell(&mut self, client: ClientId, event: ClientEvent) {
        self.push(Effect::Client { client, event });
    }

    /// Sends to any shard, this one included. A message for a peer without a session is dropped,
    /// since each new session starts afresh.
    pub fn send(&mut self, ordinal: u32, kind: Kind) {
        if ordinal == self.ordinal {
            self.local_mail.push_back(kind);
        } else if self.connected.contains(&ordinal) {
            self.push(Effect::Send { ordinal, message: PeerMessage { kind: Some(kind) } });
        }
    }

    pub fn connect(&mut self, ordinal: u32) {
        self.connected.insert(ordinal);
    }

    pub fn disconnect(&mut self, ordinal: u32) {
        self.connected.remove(&ordinal);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn has_local_mail(&self) -> bool {
        !self.local_mail.is_empty()
    }

    pub fn poll_local_mail(&mut self) -> Option<Kind> {
        self.local_mail.pop_front()
    }

    /// For consumers, asks, links, sessions and calls. Never 0, and never the same twice.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn note_rates(&mut self, now: Now) {
        self.meter.note(self.counters.tally(), now);
    }

    pub fn rates(&self, now: Now) -> Rates {
        self.meter.rates(self.counters.tally(), now)
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    #[inline]
    pub fn count(&mut self) -> &mut Counters {
        &mut self.counters
    }
}
