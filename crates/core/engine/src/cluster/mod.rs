//! This shard among the others: which view it is in, which peers are in reach, and what each holds.
//!
//! What the other parts must know of that waits here as an [`Event`], until the shard hands it on.

mod barrier;
mod edits;
mod large_turn;
mod links;
mod members;
mod peers;
mod progress;
mod registry;
mod sessions;
mod stance;

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::{records::Stance, v1::Member};

use self::edits::Edits;
use self::large_turn::LargeTurn;
pub use self::links::{LinkId, PackError};
pub(crate) use self::{
    barrier::{Barrier, Spread},
    edits::{Edited, Ticket},
    links::{Links, WINDOW_BYTES, holdings},
    members::{Membership, name_of},
    peers::{Asker, Peer, Peers, SILENCE_MS},
    progress::Progress,
    registry::{Registry, Subject},
    stance::Stances,
};
use crate::{Config, Now, Phase, Refusal, RefusalKind, store::Store, tables::QueueEntry};

pub(crate) struct Cluster {
    config: Arc<Config>,
    now: Now,
    me: Member,
    origin: Origin,
    phase: Phase,
    /// How often this shard has begun to serve.
    servings: u64,
    stances: Stances,
    pub wishes: Wishes,
    /// As the status says it.
    only_stores: bool,
    in_force: InForce,
    registry: Registry,
    peers: Peers,
    links: Links,
    edits: Edits,
    large_turn: LargeTurn,
    /// A member that is into its reserve.
    full_peer: Option<u32>,
    events: VecDeque<Event>,
}

/// What this shard asks of those that change the view.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Wishes {
    pub joins: bool,
    pub leaves: bool,
}

/// Up to which change of topology clients may be answered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct InForce {
    /// Every member has applied it.
    pub spread: u64,
    /// It is also as durable as a confirmed message.
    pub settled: u64,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// This peer's consumers are gone: it has stopped serving, or is out of the view.
    PeerLost(u32),
    /// The session with it has ended.
    PeerMissed(u32),
    /// Some queues' homes may have come into reach, or gone out of it.
    ReachChanged,
    /// A peer's disk has become full, or is no longer.
    DiskChanged,
    /// More records of other origins may be confirmed.
    CopiesChanged,
    /// This shard is a member of a new view.
    Installed,
    /// A view without this shard has closed its origin.
    Expelled,
}

/// The way to another shard, or to this one. When any of it changes, that shard has forgotten what
/// it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Way {
    pub ordinal: u32,
    pub serving: u64,
    session: u64,
}

/// The way to a queue's home.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub ordinal: u32,
    pub epoch: u64,
    /// The change of topology that declared the queue.
    pub since: u64,
    pub way: Way,
}

impl Cluster {
    pub fn new(config: Arc<Config>, store: &mut Store, stance: Stance, now: Now) -> Self {
        let stances = Stances::new(stance, store);
        Self {
            config,
            now,
            me: store.me(),
            origin: store.origin(),
            phase: if store.is_copying() { Phase::Rebuilding } else { Phase::Starting },
            servings: 0,
            stances,
            wishes: Wishes::default(),
            only_stores: false,
            in_force: InForce::default(),
            registry: Registry::default(),
            peers: Peers::new(now),
            links: Links::default(),
            edits: Edits::default(),
            large_turn: LargeTurn::default(),
            full_peer: None,
            events: VecDeque::new(),
        }
    }

    /// `was_paused` says that this process has not run for a while.
    pub fn set_time(&mut self, now: Now, was_paused: bool) {
        self.now = now;
        if was_paused {
            // The silence was ours, and says nothing about the peers.
            self.peers.excuse_silence(now);
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn set_phase(&mut self, phase: Phase) {
        (self.phase, self.wishes.joins, self.wishes.leaves) = (phase, false, false);
        self.servings += u64::from(phase == Phase::Serving);
        self.end_large_turn();
        self.peers.owe_status();
    }

    pub fn has_served(&self) -> bool {
        self.servings > 0
    }

    /// As the peers are told it: 0 while this shard does not serve.
    pub fn serving(&self) -> u64 {
        if self.is_serving() { self.servings } else { 0 }
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    #[inline]
    pub fn check_serving(&self) -> Result<(), Refusal> {
        match self.is_serving() {
            true => Ok(()),
            false => {
                Err(RefusalKind::Unavailable.because("this shard is not serving; connect again"))
            }
        }
    }

    /// Whether this shard may write topology now.
    pub fn is_leading(&self) -> bool {
        self.is_serving() && self.membership().is_leader() && !self.stances.is_sealed()
    }

    pub fn me(&self) -> Member {
        self.me
    }

    pub fn stances(&self) -> &Stances {
        &self.stances
    }

    #[inline]
    pub fn membership(&self) -> Membership<'_> {
        Membership {
            me: self.me,
            stances: &self.stances,
            places: self.registry.places(),
            peers: &self.peers,
            now: self.now,
        }
    }

    pub fn progress<'a>(&'a self, store: &'a Store) -> Progress<'a> {
        Progress::new(self.membership(), &self.links, store)
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn peers_mut(&mut self) -> &mut Peers {
        &mut self.peers
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn registry_mut(&mut self) -> &mut Registry {
        &mut self.registry
    }

    pub fn in_force(&self) -> InForce {
        self.in_force
    }

    /// Gives whether either is higher than it was.
    pub fn raise_in_force(&mut self, InForce { spread, settled }: InForce) -> bool {
        let before = self.in_force;
        let settled = settled.max(before.settled);
        self.in_force = InForce { spread: spread.max(before.spread).max(settled), settled };
        self.in_force != before
    }

    #[inline]
    pub fn full_peer(&self) -> Option<u32> {
        self.full_peer
    }

    pub fn is_home_of(&self, entry: &QueueEntry) -> bool {
        self.is_serving()
            && entry.home == self.me
            && entry.owner.is_none_or(|owner| owner == self.origin)
    }

    /// `None` while the home is out of reach.
    pub fn home_of(&self, entry: &QueueEntry) -> Option<Home> {
        let way = self.way_to(entry.home)?;
        // An exclusive queue ends with the origin that its client was connected to.
        let is_alive = entry.owner.is_none_or(|owner| self.origin_of(entry.home) == Some(owner));
        is_alive.then_some(Home {
            ordinal: way.ordinal,
            epoch: entry.epoch,
            since: entry.since,
            way,
        })
    }

    /// The origin that a volume writes now, as far as this shard has heard.
    pub fn origin_of(&self, member: Member) -> Option<Origin> {
        if member == self.me { Some(self.origin) } else { self.peers.origin_of(member) }
    }

    /// Confirms what enough shards have fsynced. For after anything that can change that.
    pub fn confirm(&self, store: &mut Store) {
        if store.confirms().end() < store.log().synced_end(self.origin) {
            let end = self.progress(store).stored_on(self.membership().confirming());
            store.confirm(end);
        }
    }

    /// `None` unless it is a member, is in reach, and serves.
    fn way_to(&self, member: Member) -> Option<Way> {
        let (serving, session) = match member == self.me {
            true => (self.serving(), 0),
            false => self.peers.of(member).map(|peer| (peer.status.serving, peer.session))?,
        };
        let is_open = serving > 0 && self.membership().contains(member);
        is_open.then_some(Way { ordinal: member.ordinal, serving, session })
    }
}
