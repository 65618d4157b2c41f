//! What the sessions of one open connection share.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use topicmesh_amqp091::{
    Action, Settings,
    shared::{Names, Output, Traffic, User},
};
use topicmesh_engine::{ClientId, ConsumerId, Request, Shard};

use crate::{
    error::Error,
    message::{Scratch, Stamp},
    transactions::Transactions,
    unsettled::Unsettled,
};

/// Everything that a session or link acts on.
pub(crate) struct Context<'a> {
    pub(crate) peer: &'a mut Peer,
    pub(crate) out: &'a mut Output,
    pub(crate) shard: &'a mut Shard,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done,
    /// It must be offered again later.
    Stalled,
}

/// Names a link. We use the same channel and handle as the peer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) channel: u16,
    pub(crate) handle: u32,
}

/// Who waits for the engine's reply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asker {
    Link(Place),
    Transaction(u32),
    Nobody,
}

pub(crate) struct Peer {
    pub(crate) client: ClientId,
    pub(crate) settings: Arc<Settings>,
    pub(crate) user: User,
    pub(crate) names: Names,
    pub(crate) container: String,
    pub(crate) stamp: Stamp,
    pub(crate) scratch: Scratch,
    /// Room for the sections before the body of the message that is being sent.
    pub(crate) head: Vec<u8>,

    pub(crate) links: usize,
    pub(crate) owners: BTreeMap<ConsumerId, Place>,
    /// Links that may have messages to send, in the order of their turns.
    pub(crate) deliverable: VecDeque<Place>,
    pub(crate) unsettled: Unsettled,
    pub(crate) transactions: Transactions,
    /// Sessions with messages that await their outcomes.
    pub(crate) confirming: BTreeSet<u16>,
    pub(crate) traffic: Traffic,
}

impl Peer {
    pub(crate) fn new(
        client: ClientId,
        settings: Arc<Settings>,
        user: User,
        container: &str,
        entropy: u128,
        now_ms: u64,
    ) -> Self {
        Self {
            client,
            user,
            names: Names::new(entropy),
            container: container.to_owned(),
            stamp: Stamp::new(entropy, container),
            scratch: Scratch::default(),
            head: Vec::new(),
            links: 0,
            owners: BTreeMap::new(),
            deliverable: VecDeque::new(),
            unsettled: Unsettled::default(),
            transactions: Transactions::new(settings.budget.transactions.open_account()),
            confirming: BTreeSet::new(),
            traffic: Traffic::new(&settings.budget, now_ms),
            settings,
        }
    }

    pub(crate) fn authorize(&self, action: Action<'_>) -> Result<(), Error> {
        match action {
            Action::UseQueue { queue } if self.names.is_own(queue) => Ok(()),
            _ => Ok(self.user.authorize(action)?),
        }
    }
}

impl Context<'_> {
    pub(crate) fn request(&mut self, asker: Asker, request: Request) {
        let tag = match asker {
            Asker::Link(Place { channel, handle }) => u64::from(channel) << 32 | u64::from(handle),
            Asker::Transaction(id) => 1 << 48 | u64::from(id),
            Asker::Nobody => u64::MAX,
        };
        self.peer.traffic.requests += 1;
        self.shard.request(self.peer.client, tag, request);
    }

    /// Notes that the request with this tag is answered.
    pub(crate) fn answered(&mut self, tag: u64) -> Asker {
        self.peer.traffic.requests -= 1;
        match tag >> 48 {
            0 => Asker::Link(Place { channel: (tag >> 32) as u16, handle: tag as u32 }),
            1 => Asker::Transaction(tag as u32),
            _ => Asker::Nobody,
        }
    }
}
