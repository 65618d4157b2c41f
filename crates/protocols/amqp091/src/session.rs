//! What the channels of one logged-in client share.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use topicmesh_engine::{ClientId, ConsumerId, Refusal, Shard};

use crate::{
    Action, Scratch, Settings,
    output::Output,
    shared::{Account, Names, Traffic, User},
};

/// Everything that a channel acts on.
pub(crate) struct Context<'a> {
    pub(crate) session: &'a mut Session,
    pub(crate) out: &'a mut Output,
    pub(crate) shard: &'a mut Shard,
}

pub(crate) struct Session {
    pub(crate) client: ClientId,
    pub(crate) settings: Arc<Settings>,
    pub(crate) user: User,
    pub(crate) names: Names,
    pub(crate) hears_cancel: bool,
    pub(crate) scratch: Scratch,

    /// The channel of each consumer and getter.
    pub(crate) owners: BTreeMap<ConsumerId, u16>,
    /// Consumers that may have messages, in the order of their turns.
    pub(crate) deliverable: VecDeque<ConsumerId>,
    /// Channels with publishes to confirm.
    pub(crate) confirming: BTreeSet<u16>,
    /// Channels with frames that wait.
    pub(crate) holding: BTreeSet<u16>,

    pub(crate) traffic: Traffic,
    pub(crate) transactions: Account,
    /// Only publishers are told of a block: some clients hang up on one that lasts.
    pub(crate) is_publisher: bool,
}

impl Session {
    pub(crate) fn new(
        client: ClientId,
        settings: Arc<Settings>,
        user: User,
        entropy: u128,
    ) -> Self {
        Self {
            client,
            user,
            names: Names::new(entropy),
            hears_cancel: false,
            scratch: Scratch::default(),
            owners: BTreeMap::new(),
            deliverable: VecDeque::new(),
            confirming: BTreeSet::new(),
            holding: BTreeSet::new(),
            traffic: Traffic::new(&settings.budget, 0),
            transactions: settings.budget.transactions.open_account(),
            is_publisher: false,
            settings,
        }
    }

    pub(crate) fn authorize_queue(&self, queue: &str) -> Result<(), Refusal> {
        if self.names.is_own(queue) {
            Ok(())
        } else {
            self.user.authorize(Action::UseQueue { queue })
        }
    }
}
