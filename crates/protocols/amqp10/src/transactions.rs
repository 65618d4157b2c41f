//! Local transactions: messages and outcomes that are gathered here, and reach the engine as one
//! batch. Any session of the connection may take part in one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use topicmesh_engine::{Message, Outcome, Refusal, Reply};
use topicmesh_session::{Account, Authorized, Gate, Uncommitted};

use crate::{
    context::{Asker, Context, Place},
    error::{Condition, Error},
    message::Head,
    outcomes::{self, ACCEPTED},
    unsettled::Sent,
    wire::{Binary, Composite, Malformed, Raw, code},
};

/// Per connection.
const MAX_OPEN: usize = 4096;
/// No transaction has it.
const UNKNOWN_ID: u32 = 0;

#[derive(Default)]
pub(crate) struct Transactions {
    all: BTreeMap<u32, Entry>,
    last_id: u32,
}

struct Entry {
    coordinator: Place,
    work: Uncommitted,
    /// The queues that its messages are addressed to, which must be there for it to commit.
    queues: BTreeSet<String>,
    /// What `queues` is charged for.
    queues_bytes: usize,
    enlisted: Vec<Enlisted>,
    /// Why it can only be rolled back. A sender that settles first hears of a refusal no other way.
    failure: Option<Error>,
    /// The delivery to answer, while the engine commits.
    discharge: Option<u32>,
}

struct Enlisted {
    sent: Sent,
    outcome: Outcome,
    /// The receiver has forgotten the deliveries, so it cannot settle them anew after a rollback.
    settled: bool,
}

pub(crate) fn id(bytes: &[u8]) -> u32 {
    bytes.try_into().map_or(UNKNOWN_ID, u32::from_be_bytes)
}

impl Transactions {
    pub(crate) fn is_open(&self, id: u32) -> bool {
        self.all.get(&id).is_some_and(|entry| entry.discharge.is_none())
    }

    pub(crate) fn have_publishes(&self) -> bool {
        self.all.values().any(|entry| entry.work.has_publishes())
    }

    pub(crate) fn is_committing(&self, coordinator: Place) -> bool {
        self.all.values().any(|entry| entry.coordinator == coordinator && entry.discharge.is_some())
    }

    /// A message that is `released` for having no route is no part of the transaction. One for a
    /// queue that is missing fails the commit too, since JMS senders look at nothing else.
    pub(crate) fn publish(
        &mut self,
        id: u32,
        message: Authorized<&Message<'_>>,
        released: bool,
        account: &mut Account,
    ) -> Result<(), Error> {
        let entry = open(&mut self.all, id)?;
        // A missing temporary queue fails nothing, since the message would have gone with it anyway.
        // Otherwise a service would retry for ever to answer a requester that has left.
        if message.exchange.is_empty() && !message.routing_key.starts_with(b"amq.") {
            let queue = String::from_utf8_lossy(message.routing_key);
            if released {
                entry.failure.get_or_insert_with(|| no_queue(&queue));
            } else if !entry.queues.contains(&*queue) {
                entry.queues_bytes += queue.len() + size_of::<String>();
                entry.queues.insert(queue.into_owned());
            }
        }
        if !released {
            entry.work.publish(message, entry.queues_bytes, account)?;
        }
        Ok(())
    }

    pub(crate) fn spoil(&mut self, id: u32, error: &Error) {
        if let Ok(entry) = open(&mut self.all, id) {
            entry.failure.get_or_insert_with(|| error.clone());
        }
    }

    fn declare(&mut self, coordinator: Place, declare: Raw<'_>) -> Result<u32, Error> {
        if declare.fields()? != [Raw::NULL] {
            return Err(Condition::NotImplemented.because("only local transactions are supported"));
        } else if self.all.len() >= MAX_OPEN {
            let reason = format!("a connection may have at most {MAX_OPEN} open transactions");
            return Err(Condition::ResourceLimit.because(reason));
        }
        self.last_id = self.last_id.wrapping_add(1);
        while self.last_id == UNKNOWN_ID || self.all.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let entry = Entry {
            coordinator,
            work: Uncommitted::default(),
            queues: BTreeSet::new(),
            queues_bytes: 0,
            enlisted: Vec::new(),
            failure: None,
            discharge: None,
        };
        self.all.insert(self.last_id, entry);
        Ok(self.last_id)
    }
}

fn remove(id: u32, cx: &mut Context<'_>) -> Entry {
    let mut entry =
        cx.shared.transactions.all.remove(&id).expect("the caller has seen the transaction");
    entry.work.end(&mut cx.client.traffic.transactions);
    entry
}

impl Entry {
    fn check(&mut self, shard: &Gate<'_>) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.work.check_size()?;
        let missing = self.queues.iter().find(|queue| shard.declaration(queue).is_none());
        missing.map_or(Ok(()), |queue| Err(no_queue(queue)))
    }

    fn roll_back(self, cx: &mut Context<'_>) {
        for Enlisted { sent, settled, .. } in self.enlisted {
            if !settled && cx.client.consumers.owner(sent.consumer).is_some() {
                cx.shared.unsettled.insert(sent);
            } else {
                cx.shard.settle(sent.consumer, sent.claim, Outcome::Requeue);
            }
        }
    }
}

fn open(all: &mut BTreeMap<u32, Entry>, id: u32) -> Result<&mut Entry, Error> {
    all.get_mut(&id).filter(|entry| entry.discharge.is_none()).ok_or_else(|| {
        Condition::UnknownTransaction
            .because("this connection has no open transaction with that id")
    })
}

/// Takes a receiver's disposition into a transaction.
pub(crate) fn settle(
    id: u32,
    channel: u16,
    ids: Range<u64>,
    outcome: Option<Outcome>,
    settled: bool,
    cx: &mut Context<'_>,
) -> Result<(), Error> {
    let entry = open(&mut cx.shared.transactions.all, id)?;
    let mut fresh = 0;
    while let Some(sent) = cx.shared.unsettled.take(channel, &ids) {
        let outcome = outcome.unwrap_or(sent.terms.default_outcome);
        entry.work.settle(sent.consumer, sent.claim, outcome, &mut cx.shard);
        entry.enlisted.push(Enlisted { sent, outcome, settled });
        fresh += sent.claim.len();
    }
    // It may be settling deliveries whose outcomes it gave earlier.
    if settled && fresh < ids.end - ids.start {
        for earlier in
            entry.enlisted.iter_mut().filter(|earlier| earlier.sent.terms.channel == channel)
        {
            let theirs = earlier.sent.ids();
            earlier.settled |= theirs.start < ids.end && ids.start < theirs.end;
        }
    }
    Ok(())
}

/// Handles a message to a coordinator. The caller answers an error.
pub(crate) fn control(
    coordinator: Place,
    delivery: u32,
    mut payload: &[u8],
    cx: &mut Context<'_>,
) -> Result<(), Error> {
    Head::read(&mut payload)?;
    let body = Raw::read(&mut payload)?.described().and_then(|(_, value)| value.described());
    match body {
        Some((code::DECLARE, declare)) => {
            let id = cx.shared.transactions.declare(coordinator, declare)?.to_be_bytes();
            let declared = Composite(code::DECLARED, &[&Binary(&id)]);
            outcomes::answer(coordinator.channel, delivery, &declared, cx.out);
            Ok(())
        }
        Some((code::DISCHARGE, list)) => {
            let [bytes, fail] = list.fields()?;
            discharge(
                id(bytes.binary().unwrap_or_default()),
                fail.is_true(),
                coordinator,
                delivery,
                cx,
            )
        }
        _ => Err(Malformed::Expected("a declare or a discharge").into()),
    }
}

fn discharge(
    id: u32,
    fail: bool,
    coordinator: Place,
    delivery: u32,
    cx: &mut Context<'_>,
) -> Result<(), Error> {
    let entry = open(&mut cx.shared.transactions.all, id)?;
    let failure = entry.check(&cx.shard).err().filter(|_| !fail);
    if !fail && failure.is_none() && !entry.work.is_empty() {
        (entry.coordinator, entry.discharge) = (coordinator, Some(delivery));
        let commit = entry.work.commit();
        cx.request(Asker::Transaction(id).tag(), commit);
        return Ok(());
    }
    remove(id, cx).roll_back(cx);
    if let Some(error) = failure {
        return Err(rolled_back(&error));
    }
    outcomes::answer(coordinator.channel, delivery, &ACCEPTED, cx.out);
    Ok(())
}

/// Takes the engine's answer to a commit. If that leaves it in doubt, the connection must end.
pub(crate) fn committed(
    id: u32,
    result: Result<Reply, Refusal>,
    cx: &mut Context<'_>,
) -> Result<(), Error> {
    let entry = remove(id, cx);
    let (channel, delivery) =
        (entry.coordinator.channel, entry.discharge.expect("it was committing"));
    if let Err(refusal) = result {
        let error = rolled_back(&Error::from(refusal).unless_fatal()?);
        entry.roll_back(cx);
        outcomes::answer(channel, delivery, &Composite(code::REJECTED, &[&error]), cx.out);
        return Ok(());
    }
    for Enlisted { sent, outcome, settled } in entry.enlisted {
        if !settled && cx.client.consumers.owner(sent.consumer).is_some() {
            outcomes::send_settled(&sent, outcome, cx.out);
        }
    }
    outcomes::answer(channel, delivery, &ACCEPTED, cx.out);
    Ok(())
}

/// Rolls back what a coordinator that is going has left open.
pub(crate) fn abandon(coordinator: Place, cx: &mut Context<'_>) {
    let open = cx.shared.transactions.all.iter();
    let open =
        open.filter(|(_, entry)| entry.coordinator == coordinator && entry.discharge.is_none());
    for id in open.map(|(id, _)| *id).collect::<Vec<_>>() {
        remove(id, cx).roll_back(cx);
    }
}

fn no_queue(queue: &str) -> Error {
    Condition::NotFound.because(format!("there is no queue '{queue}'; declare it, and send again"))
}

fn rolled_back(cause: &Error) -> Error {
    Condition::RolledBack.because(format!("the transaction was rolled back, after {cause}"))
}
