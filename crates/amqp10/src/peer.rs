//! What the sessions of one open connection share.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use topicmesh_amqp091::{
    Action, Settings,
    shared::{Account, Names, Output, User},
};
use topicmesh_engine::{ClientId, ConsumerId, Receipt, Request, Shard};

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
    pub(crate) now_ms: u64,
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
    /// How many requests the engine has yet to answer.
    pub(crate) requests: usize,

    pub(crate) partial: Account,
    /// When a half-received message last grew.
    pub(crate) partial_grew_ms: u64,
    /// How much of the unsent output is there because of deliveries, at most.
    pub(crate) deliveries: Account,

    pub(crate) last_receipt: Option<Receipt>,
    pub(crate) published: u64,
    pub(crate) delivered: u64,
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
            now_ms,
            scratch: Scratch::default(),
            head: Vec::new(),
            links: 0,
            owners: BTreeMap::new(),
            deliverable: VecDeque::new(),
            unsettled: Unsettled::default(),
            transactions: Transactions::new(settings.budget.transactions.open_account()),
            confirming: BTreeSet::new(),
            requests: 0,
            partial: settings.budget.partial.open_account(),
            partial_grew_ms: 0,
            deliveries: settings.budget.deliveries.open_account(),
            last_receipt: None,
            published: 0,
            delivered: 0,
            settings,
        }
    }

    /// Whether the client asks for answers and does not read them. Deliveries stop by themselves.
    #[inline]
    pub(crate) fn is_backed_up(&self, out: &Output) -> bool {
        out.unsent_bytes() > self.deliveries.bytes() + (1 << 20)
    }

    pub(crate) fn authorize(&self, action: Action<'_>) -> Result<(), Error> {
        match action {
            Action::UseQueue { queue } if self.names.is_own(queue) => Ok(()),
            _ => self.user.authorize(action).map_err(Error::unauthorized),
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
        self.peer.requests += 1;
        self.shard.request(self.peer.client, tag, request);
    }

    /// Notes that the request with this tag is answered.
    pub(crate) fn answered(&mut self, tag: u64) -> Asker {
        self.peer.requests -= 1;
        match tag >> 48 {
            0 => Asker::Link(Place { channel: (tag >> 32) as u16, handle: tag as u32 }),
            1 => Asker::Transaction(tag as u32),
            _ => Asker::Nobody,
        }
    }
}
