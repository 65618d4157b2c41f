//! Opening a tail takes up to three changes. If it fails, those that were made are undone, since a
//! durable queue or a binding that nobody asked to keep would collect messages for ever.

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use topicmesh_admin::{MAX_PAGE, OpenTail};
use topicmesh_engine::{
    Binding, ConsumeOptions, ConsumerId, Destination, QueueDeclaration, Refusal, RefusalKind,
    ReplayFrom, Reply, Request, Value,
};
use topicmesh_session::{Names, User};

use super::{Call, Fault, Tail, exchange, pattern};
use crate::{host::Caller, random};

type Waiter = oneshot::Sender<Result<(Tail, OwnedSemaphorePermit), Fault>>;

pub(super) struct Opening {
    caller: Caller,
    user: User,
    queue: QueueDeclaration,
    binding: Binding,
    has_pattern: bool,
    /// What reverses each change, in the order that they were made.
    undo: Vec<Request>,
}

impl Opening {
    pub(super) async fn new(call: &Call, request: &OpenTail) -> Result<Self, Fault> {
        let stem = format!("tail-{:016x}", u64::from_le_bytes(random()));
        let made_up = || format!("{}{stem}", Names::QUEUE_PREFIX);
        let (name, durable) =
            (request.queue.clone().unwrap_or_else(made_up), request.queue.is_some());
        let binding = Binding {
            source: exchange(call, request).to_owned(),
            destination: Destination::Queue(name.clone()),
            key: pattern(request).to_owned(),
            arguments: request
                .since
                .iter()
                .map(|since| (ReplayFrom::ARGUMENT.into(), Value::Text(since.clone())))
                .collect(),
        };
        Ok(Self {
            caller: call.caller().await?,
            user: call.acting_user(Names::with_stem(stem)),
            queue: QueueDeclaration { name, durable, exclusive: !durable, ..Default::default() },
            binding,
            has_pattern: request.pattern.is_some(),
            undo: Vec::new(),
        })
    }

    /// A failure is reported only once it has been undone.
    pub(super) async fn run(mut self, place: OwnedSemaphorePermit, waiter: Waiter) {
        let result = match self.subscribe(&waiter).await {
            Ok(consumer) => {
                Ok((Tail { caller: self.caller, consumer, unacked: Vec::new() }, place))
            }
            Err(fault) => {
                while let Some(request) = self.undo.pop() {
                    // A delete is refused if somebody else has begun to use the queue.
                    let _ = self.request(request).await;
                }
                Err(fault)
            }
        };
        let _ = waiter.send(result);
    }

    async fn subscribe(&mut self, waiter: &Waiter) -> Result<ConsumerId, Fault> {
        let name = self.queue.name.clone();
        // One that exists keeps its arguments, which a declare would have to repeat.
        let is_new = self.queue.exclusive || !self.queue_exists().await?;
        if !is_new && !self.has_pattern && !self.binding.arguments.is_empty() {
            return Err(Fault::invalid(format!(
                "queue '{name}' exists, so `since` needs a pattern for a new binding; to have its \
                 messages again, use `topicmesh subscriptions rewind`"
            )));
        }
        if is_new {
            let delete =
                Request::DeleteQueue { name: name.clone(), if_unused: true, if_empty: true };
            self.change(Request::DeclareQueue(self.queue.clone()), Some(delete), waiter).await?;
        }
        // A binding outlasts the tail, so an application's queue gets one only if it was asked for.
        if is_new || self.has_pattern {
            let (queue, binding) = (name.clone(), self.binding.clone());
            let bound = self.caller.with_gate(move |shard| shard.bindings(&queue)).await?;
            let unbind = (!bound.contains(&binding)).then(|| Request::Unbind(binding.clone()));
            self.change(Request::Bind(binding), unbind, waiter).await?;
        }
        let options = ConsumeOptions { prefetch: MAX_PAGE as u32, ..ConsumeOptions::default() };
        let consumer = match self.request(Request::Consume { queue: name, options }).await?? {
            Reply::Consumer(consumer) => consumer,
            other => unreachable!("expected a consumer, got {other:?}"),
        };
        self.undo.push(Request::Cancel(consumer));
        check_awaited(waiter).map(|()| consumer)
    }

    /// Also brings this shard up to date, so that another client's queue or binding is not taken
    /// for ours and undone.
    async fn queue_exists(&mut self) -> Result<bool, Fault> {
        match self.request(Request::InspectQueue { name: self.queue.name.clone() }).await? {
            Ok(_) => Ok(true),
            Err(Refusal { kind: RefusalKind::NotFound, .. }) => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    }

    async fn change(
        &mut self,
        request: Request,
        undo: Option<Request>,
        waiter: &Waiter,
    ) -> Result<(), Fault> {
        self.request(request).await??;
        self.undo.extend(undo);
        check_awaited(waiter)
    }

    /// The inner error is the engine's refusal.
    async fn request(&mut self, request: Request) -> Result<Result<Reply, Refusal>, Fault> {
        Ok(self.caller.request(self.user.authorize(request)?).await?)
    }
}

fn check_awaited(waiter: &Waiter) -> Result<(), Fault> {
    if waiter.is_closed() { Err(Fault::unavailable("nobody waits for the tail")) } else { Ok(()) }
}
