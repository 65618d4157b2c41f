//! This shard among the others: who they are, which are in reach, and what each holds.
//!
//! What the other parts must know of a peer waits here as an [`Event`], until the shard hands it on.

mod barrier;
mod joining;
mod links;
mod members;
mod peers;
mod progress;
mod registry;
mod roll_call;
mod sessions;
mod takeover;

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::v1::{Member, Members};

pub use self::links::{LinkId, PackError};
use self::takeover::Absences;
pub(crate) use self::{
    barrier::{Barrier, Gather, Gathered, Spread},
    joining::Waiting,
    links::{Links, holdings, store_pack},
    members::Membership,
    peers::{Asker, Peer, Peers},
    progress::Progress,
    registry::{Call, Registry, Subject},
    roll_call::{Attendance, FRESH_MS, Need, Roll, RollCalls, Ticket},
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
    /// It took a founder's place, so there may be nothing to copy.
    is_founder: bool,
    /// As the tables have them. The subscription service may know later ones.
    logged_members: Members,
    registry: Registry,
    peers: Peers,
    links: Links,
    absences: Absences,
    roll_calls: RollCalls,
    /// A member that is into its reserve.
    full_peer: Option<u32>,
    events: VecDeque<Event>,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// This peer's consumers are gone: its session has ended, or it has stopped serving.
    PeerLost(u32),
    /// Some queues' homes may have come into reach, or gone out of it.
    ReachChanged,
    /// A session or a forwarder's link has begun or ended, here or on a peer.
    ContactChanged,
    /// A peer has handed over its queues, or is back.
    LeavingChanged,
    /// A peer's disk has become full, or is no longer.
    DiskChanged,
    /// More records of other origins may be on `copies` disks.
    CopiesChanged,
}

/// The way to a queue's home. When any of it changes, the home has forgotten this shard's consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub ordinal: u32,
    pub epoch: u64,
    session: u64,
    serving: u64,
}

impl Cluster {
    pub fn new(config: Arc<Config>, store: &Store, now: Now) -> Self {
        Self {
            config,
            now,
            me: store.me(),
            origin: store.origin(),
            phase: if store.is_copying() { Phase::Rebuilding } else { Phase::Starting },
            servings: 0,
            is_founder: false,
            logged_members: store.tables().members.clone(),
            registry: Registry::default(),
            peers: Peers::default(),
            links: Links::default(),
            absences: Absences::default(),
            roll_calls: RollCalls::default(),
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
            self.absences.keep_calm(now);
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.peers.owe_status();
        if phase == Phase::Serving {
            self.servings += 1;
            self.absences.keep_calm(self.now);
        }
    }

    pub fn has_served(&self) -> bool {
        self.servings > 0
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

    pub fn me(&self) -> Member {
        self.me
    }

    pub fn membership(&self) -> Membership<'_> {
        let stored = self.registry.members();
        let newer = stored.filter(|stored| stored.version > self.logged_members.version);
        Membership {
            me: self.me,
            members: newer.unwrap_or(&self.logged_members),
            places: self.registry.places(),
            wanted_copies: self.config.copies,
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

    pub fn roll_calls(&self) -> &RollCalls {
        &self.roll_calls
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
        let (ordinal, epoch) = (entry.home.ordinal, entry.epoch);
        if self.is_home_of(entry) {
            return Some(Home { ordinal, epoch, session: 0, serving: 0 });
        }
        let peer = self.peers.of(entry.home).filter(|peer| peer.is_serving())?;
        let (session, serving) = (peer.session, peer.status.serving);
        // An exclusive queue ends with the process that its client is connected to.
        let is_alive = entry.owner.is_none_or(|owner| owner == peer.origin());
        is_alive.then_some(Home { ordinal, epoch, session, serving })
    }

    /// Confirms what enough shards have fsynced. For after anything that can change that.
    pub fn confirm(&self, store: &mut Store) {
        if store.confirms().end() < store.log().synced_end(self.origin) {
            let end = self.progress(store).stored_on(self.membership().copies());
            store.confirm(end);
        }
    }
}
