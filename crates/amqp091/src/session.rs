//! What the channels of one logged-in client share.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use topicmesh_engine::{ClientId, ConsumerId, Message, Receipt, Shard};

use crate::{
    Action, Rights, Scratch, Settings,
    budget::Account,
    exception::{Code, Exception},
    output::Output,
    prepare::REPLY_QUEUE_PREFIX,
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
    pub(crate) now_ms: u64,

    /// The channel of each consumer and getter.
    pub(crate) owners: BTreeMap<ConsumerId, u16>,
    /// Consumers that may have messages, in the order of their turns.
    pub(crate) deliverable: VecDeque<ConsumerId>,
    /// Channels with publishes to confirm.
    pub(crate) confirming: BTreeSet<u16>,
    /// Channels with frames that wait.
    pub(crate) holding: BTreeSet<u16>,
    /// How many requests the engine has yet to answer.
    pub(crate) requests: usize,

    pub(crate) partial: Account,
    /// When a half-received message last grew.
    pub(crate) partial_grew_ms: u64,
    pub(crate) transactions: Account,
    pub(crate) held: Account,
    /// How much of the unsent output is there because of deliveries, at most.
    pub(crate) deliveries: Account,

    /// Only publishers are told of a block: some clients hang up on one that lasts.
    pub(crate) is_publisher: bool,
    pub(crate) last_receipt: Option<Receipt>,
    pub(crate) published: u64,
    pub(crate) delivered: u64,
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
            now_ms: 0,
            owners: BTreeMap::new(),
            deliverable: VecDeque::new(),
            confirming: BTreeSet::new(),
            holding: BTreeSet::new(),
            requests: 0,
            partial: settings.budget.partial.open_account(),
            partial_grew_ms: 0,
            transactions: settings.budget.transactions.open_account(),
            held: settings.budget.held.open_account(),
            deliveries: settings.budget.deliveries.open_account(),
            is_publisher: false,
            last_receipt: None,
            published: 0,
            delivered: 0,
            settings,
        }
    }

    /// Whether the client asks for answers and does not read them. Deliveries do not count: they
    /// stop by themselves, and a client may well write for a while before it reads them.
    #[inline]
    pub(crate) fn is_backed_up(&self, out: &Output) -> bool {
        out.unsent_bytes() > self.deliveries.bytes() + (1 << 20)
    }

    pub(crate) fn authorize_queue(&self, queue: &str) -> Result<(), Exception> {
        if self.names.is_own(queue) {
            Ok(())
        } else {
            self.user.authorize(Action::UseQueue { queue })
        }
    }
}

/// Makes up names that no other connection has.
pub struct Names {
    stem: String,
    count: u64,
}

impl Names {
    pub const QUEUE_PREFIX: &str = "amq.gen-";

    pub fn new(entropy: u128) -> Self {
        Self { stem: URL_SAFE_NO_PAD.encode(entropy.to_le_bytes()), count: 0 }
    }

    pub fn next(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}-{}", self.stem, self.count)
    }

    pub fn is_own(&self, queue: &str) -> bool {
        let rest =
            queue.strip_prefix(Self::QUEUE_PREFIX).or(queue.strip_prefix(REPLY_QUEUE_PREFIX));
        rest.is_some_and(|rest| rest.starts_with(&self.stem))
    }
}

pub struct User {
    pub name: String,
    rights: Arc<dyn Rights>,
    /// The exchange and routing key of the last publish that was allowed.
    allowed: Option<(Vec<u8>, Vec<u8>)>,
}

impl User {
    pub fn new(name: String, rights: Arc<dyn Rights>) -> Self {
        Self { name, rights, allowed: None }
    }

    pub fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        (self.rights, self.allowed) = (rights, None);
    }

    pub fn authorize(&self, action: Action<'_>) -> Result<(), Exception> {
        if self.rights.allows(action) {
            return Ok(());
        }
        let (attempt, user) = (action.describe(), &self.name);
        Err(Code::AccessRefused
            .because(format!("{attempt} in vhost '/' refused for user '{user}'")))
    }

    #[inline]
    pub fn authorize_publish(&mut self, message: &Message<'_>) -> Result<(), Exception> {
        let is_repeat = |(exchange, key): &(Vec<u8>, Vec<u8>)| {
            exchange == message.exchange && key == message.routing_key
        };
        if message.extra_keys.is_empty() && self.allowed.as_ref().is_some_and(is_repeat) {
            return Ok(());
        }
        let exchange = &String::from_utf8_lossy(message.exchange);
        for key in message.keys() {
            // Whoever was given a caller's token may answer it.
            if !(exchange.is_empty() && key.starts_with(REPLY_QUEUE_PREFIX.as_bytes())) {
                self.authorize(Action::Publish {
                    exchange,
                    routing_key: &String::from_utf8_lossy(key),
                })?;
            }
        }
        let (exchange, key) = self.allowed.get_or_insert_default();
        message.exchange.clone_into(exchange);
        message.routing_key.clone_into(key);
        Ok(())
    }
}
