//! Following messages over HTTP. A tail is a consumer that lives between requests.

mod opening;

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::http::StatusCode;
use opening::Opening;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep_until, timeout_at},
};
use topicmesh_admin::{CloseTail, Count, Message, OpenTail, ReadTail};
use topicmesh_engine::{Claim, ClientEvent, ConsumerId, Outcome as Settlement, Refusal, VhostId};
use topicmesh_session::{Action, Gate};

use super::{
    Call, Fault, Outcome, State,
    call::{in_time, page_size},
    message::Reader,
};
use crate::{
    host::{Caller, Unavailable},
    random,
};

const MAX_TAILS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_IDLE: Duration = Duration::from_secs(60);
const RUN_BYTES: usize = 128 << 10;

pub struct Tails {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// A tail takes its place before it makes anything.
    places: Arc<Semaphore>,
}

impl Default for Tails {
    fn default() -> Self {
        Self { entries: Mutex::default(), places: Arc::new(Semaphore::new(MAX_TAILS)) }
    }
}

struct Entry {
    user: String,
    vhost: VhostId,
    request: OpenTail,
    expires: Instant,
    tail: Arc<tokio::sync::Mutex<Tail>>,
    _place: OwnedSemaphorePermit,
}

struct Tail {
    caller: Caller,
    consumer: ConsumerId,
    /// What the last read returned.
    unacked: Vec<Claim>,
}

impl Tails {
    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks the rights anew, since they may have changed.
    fn find(&self, call: &Call, id: &str) -> Result<Arc<tokio::sync::Mutex<Tail>>, Fault> {
        let mut entries = self.entries();
        let entry = entries
            .get_mut(id)
            .filter(|entry| entry.user == call.user() && entry.vhost == call.vhost.id);
        let entry = entry.ok_or_else(|| {
            Fault::not_found("this shard has no such tail; it may have expired, so open another")
        })?;
        authorize(call, &entry.request)?;
        entry.expires = Instant::now() + MAX_IDLE;
        Ok(entry.tail.clone())
    }
}

pub async fn open(call: Call, request: OpenTail) -> Outcome<OpenTail> {
    authorize(&call, &request)?;
    let name = request.queue.as_deref();
    if name.is_some_and(|name| name.is_empty() || name.len() > 255 || name.starts_with("amq.")) {
        return Err(Fault::invalid(
            "a queue's name has 1 to 255 bytes, and does not start with amq.",
        ));
    } else if pattern(&request).len() > 255 {
        return Err(Fault::invalid("a pattern has at most 255 bytes"));
    }
    request.since.clone().map(|since| super::rewinds::read_time("since", since)).transpose()?;
    let place = call.state.tails.places.clone().try_acquire_owned().map_err(|_| {
        let text =
            format!("this shard has its limit of {MAX_TAILS} tails; close some, or use AMQP");
        Fault::new(StatusCode::TOO_MANY_REQUESTS, text)
    })?;
    let opening = Opening::new(&call, &request).await?;
    // In a task of its own, it can clean up after a client that leaves or a deadline that passes.
    let (reply, opened) = oneshot::channel();
    tokio::spawn(opening.run(place, reply));
    let (tail, place) =
        in_time(async { opened.await.map_err(|_| Unavailable("stopping"))? }).await?;

    let id = format!("{:032x}", u128::from_le_bytes(random()));
    let (user, expires) = (call.user().to_owned(), Instant::now() + MAX_IDLE);
    let entry = Entry {
        user,
        vhost: call.vhost.id,
        request,
        expires,
        tail: Arc::new(tail.into()),
        _place: place,
    };
    call.state.tails.entries().insert(id.clone(), entry);
    tokio::spawn(expire(call.state.clone(), id.clone()));
    Ok(topicmesh_admin::Tail { id })
}

pub async fn read(call: Call, request: ReadTail) -> Outcome<ReadTail> {
    let tail = call.state.tails.find(&call, &request.id)?;
    let tail = &mut *tail.lock().await;
    let (consumer, limit) = (tail.consumer, page_size(request.limit));
    let deadline = Instant::now() + PATIENCE;
    tail.acknowledge(u64::MAX).await?;
    loop {
        let (claims, messages) =
            tail.caller.with_gate(move |shard| take(shard, consumer, limit)).await?;
        if !messages.is_empty() {
            tail.unacked = claims;
            return Ok(messages);
        }
        let Ok(event) = timeout_at(deadline, tail.caller.event()).await else {
            return Ok(messages);
        };
        let fault = match event? {
            ClientEvent::Cancelled(_) => Fault::not_found("the tail's queue was deleted"),
            ClientEvent::Interrupted(_) => Refusal::interrupted().into(),
            _ => continue,
        };
        call.state.tails.entries().remove(&request.id);
        return Err(fault);
    }
}

pub async fn close(call: Call, request: CloseTail) -> Outcome<CloseTail> {
    let tail = call.state.tails.find(&call, &request.id)?;
    call.state.tails.entries().remove(&request.id);
    let count = tail.lock().await.acknowledge(request.handled).await?;
    Ok(Count { count })
}

impl Tail {
    /// Acknowledges at most `count` messages of the last read, and gives back the rest.
    async fn acknowledge(&mut self, count: u64) -> Result<u64, Fault> {
        let (consumer, claims) = (self.consumer, mem::take(&mut self.unacked));
        let settle = move |shard: &mut Gate<'_>| {
            let mut acked = 0;
            for claim in claims {
                let cut = claim.len().min(count - acked);
                let (handled, rest) = (claim.slice(0..cut), claim.slice(cut..claim.len()));
                if !handled.is_empty() {
                    shard.settle(consumer, handled, Settlement::Ack);
                }
                if !rest.is_empty() {
                    shard.give_back(consumer, rest);
                }
                acked += cut;
            }
            acked
        };
        Ok(self.caller.with_gate(settle).await?)
    }
}

fn exchange<'a>(call: &'a Call, request: &'a OpenTail) -> &'a str {
    request.exchange.as_deref().unwrap_or(&call.broker().identity.name)
}

fn pattern(request: &OpenTail) -> &str {
    request.pattern.as_deref().unwrap_or("#")
}

fn authorize(call: &Call, request: &OpenTail) -> Result<(), Fault> {
    let exchange = exchange(call, request);
    call.require(Action::Bind { exchange, key: pattern(request) })?;
    let Some(queue) = &request.queue else { return Ok(()) };
    call.require(Action::UseQueue { queue })
}

fn take(shard: &mut Gate<'_>, consumer: ConsumerId, limit: usize) -> (Vec<Claim>, Vec<Message>) {
    let (mut claims, mut messages) = (Vec::new(), Vec::new());
    let mut reader = Reader::new(Some(usize::MAX));
    while messages.len() < limit
        && !reader.is_spent()
        && let Some(run) = shard.next_run(consumer, (limit - messages.len()) as u64, RUN_BYTES)
    {
        for (index, message) in (0..).zip(run.messages()) {
            let id = run.claim.slice(index..index + 1).first();
            let mut view = reader.view(id, run.time_ms(), &message);
            view.headers.extend(
                run.kept.map(|kept| (topicmesh_engine::Kept::HEADER.into(), kept.name().into())),
            );
            messages.push(view);
        }
        claims.push(run.claim);
    }
    (claims, messages)
}

async fn expire(state: Arc<State>, id: String) {
    loop {
        let Some(expires) = state.tails.entries().get(&id).map(|entry| entry.expires) else {
            return;
        };
        if expires <= Instant::now() {
            state.tails.entries().remove(&id);
            return;
        }
        sleep_until(expires).await;
    }
}
