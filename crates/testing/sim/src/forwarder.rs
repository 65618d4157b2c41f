//! One direction of forwarding between two shards, as the sidecar does it.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;
use topicmesh_engine::{LinkId, PackTicket};

use crate::{
    network::{Delayed, Network},
    node::Node,
};

const RETRY_MS: u64 = 100;
const DEADLINE_MS: u64 = 5000;
const PREFETCH: usize = 8;

#[derive(Default)]
pub(crate) struct Forwarder {
    link: Option<Link>,
    retry_ms: u64,
    pub acks_early: bool,
}

struct Link {
    id: LinkId,
    /// Of the two ends. A change means that the connection has ended.
    connections: (u64, u64),
    packs: Delayed<Bytes>,
    /// The packs that the receiver has taken.
    storing: VecDeque<PackTicket>,
    confirms: Delayed<()>,
    unacked: usize,
    heard_ms: u64,
}

impl Forwarder {
    pub fn step(
        &mut self,
        from: &mut Node,
        to: &mut Node,
        network: &Network,
        now_ms: u64,
        random: &mut Rng,
    ) {
        let is_broken = |link: &Link| {
            link.connections != (from.connections, to.connections)
                || !from.has_forwarder
                || link.heard_ms + DEADLINE_MS < now_ms
        };
        if self.link.as_ref().is_some_and(is_broken) {
            self.close(from, now_ms);
        }
        if self.link.is_none()
            && now_ms >= self.retry_ms
            && network.connects(from.ordinal, to.ordinal)
        {
            self.retry_ms = now_ms + RETRY_MS;
            self.link = Link::open(from, to, now_ms);
        }
        let Some(link) = &mut self.link else { return };
        let (there, back) =
            (network.reaches(from.ordinal, to.ordinal), network.reaches(to.ordinal, from.ordinal));
        if let Some(receiver) = to.awake() {
            while there
                && receiver.accepts_packs()
                && let Some(pack) = link.packs.pop(now_ms)
            {
                match receiver.store_pack(pack) {
                    Ok(ticket) => link.storing.push_back(ticket),
                    Err(_) => return self.close(from, now_ms),
                }
            }
            let is_stored = |it: &mut PackTicket| self.acks_early || receiver.is_pack_stored(*it);
            while link.storing.pop_front_if(is_stored).is_some() {
                link.confirms.push((), now_ms, random);
            }
            if there && back && link.unacked == 0 {
                link.heard_ms = now_ms;
            }
        }
        let Some(sender) = from.awake() else { return };
        while back && link.confirms.pop(now_ms).is_some() {
            sender.pack_stored(link.id);
            (link.unacked, link.heard_ms) = (link.unacked - 1, now_ms);
        }
        while link.unacked < PREFETCH
            && let Some(parts) = sender.next_pack(link.id)
        {
            link.packs.push(parts.concat().into(), now_ms, random);
            link.unacked += 1;
        }
    }

    fn close(&mut self, from: &mut Node, now_ms: u64) {
        self.retry_ms = now_ms + RETRY_MS;
        if let Some(link) = self.link.take().filter(|link| link.connections.0 == from.connections)
            && let Some(sender) = &mut from.shard
        {
            sender.close_link(link.id);
        }
    }
}

impl Link {
    fn open(from: &mut Node, to: &mut Node, now_ms: u64) -> Option<Self> {
        let holdings = to.awake()?.holdings().filter(|_| from.has_forwarder)?;
        Some(Self {
            id: from.awake()?.open_link(&holdings).expect("a shard's holdings are sound"),
            connections: (from.connections, to.connections),
            packs: Delayed::default(),
            storing: VecDeque::new(),
            confirms: Delayed::default(),
            unacked: 0,
            heard_ms: now_ms,
        })
    }
}
