//! The requests of consumers: consume, cancel, drain and get.

use topicmesh_proto::peer::{Count, ask};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::{Goal, Wait},
};
use crate::consumer::RunLimits;
use crate::{
    ConsumeOptions, ConsumerId, QueueId, Refusal, RefusalKind, Reply,
    ask::PATIENCE_MS,
    consumer::{Consumer, State},
    router::Filter,
    rules::GroupMode,
    tables::QueueEntry,
};

/// After this a consumer is started without its home, and gets its messages when there is one.
const ATTACH_PATIENCE_MS: u64 = 2000;

pub(super) fn consume(name: &str, options: &ConsumeOptions, cx: &mut Attempt<'_>) -> Outcome {
    let entry = cx.usable_queue(name)?;
    check_picking(entry, options)?;
    let (queue, has_priorities) = (entry.id, entry.rules.max_priority > 0);
    // A count has the home catch up, or it could send a message ahead of a more urgent one that is
    // confirmed and still on its way there.
    if has_priorities
        && cx.is_first()
        && let Some(home) = cx.base.home_of(queue).filter(|it| it.ordinal != cx.base.config.ordinal)
    {
        return Ok(Step::RetryAfter(cx.ask(queue, home, ask::Kind::Count(Count::default()))));
    } else if cx.notes.consumer.is_none() {
        // The attach gets its full time, however long the request has waited so far.
        cx.notes.since_ms = cx.base.now.steady_ms;
    }
    let id = own_consumer(queue, options.clone(), State::Attaching(None), cx);
    let patience_ms = if options.exclusive { PATIENCE_MS } else { ATTACH_PATIENCE_MS };
    let is_late = cx.has_waited(patience_ms);
    let consumer = cx.consumers.edit(id).expect("found or made above");
    match consumer.state {
        State::Attaching(None) if !is_late => {
            Ok(Step::RetryAfter(wait_for(id, Goal::Answered, patience_ms, cx)))
        }
        State::Attaching(Some(false)) => Err(RefusalKind::AccessRefused
            .because(format!("queue '{name}' in {} in exclusive use", cx.vhost))),
        _ => {
            (consumer.state, cx.notes.consumer) = (State::Active, None);
            Ok(Step::Reply(Reply::Consumer(id)))
        }
    }
}

/// A selector would split groups that must stay with one consumer, and whole groups are never ready
/// one by one.
fn check_picking(entry: &QueueEntry, options: &ConsumeOptions) -> Result<(), Refusal> {
    let selector = options.selector.as_deref().map(Filter::parse).transpose()?;
    let what = match entry.rules.group_mode {
        GroupMode::Complete if options.browses => "be browsed",
        GroupMode::Complete | GroupMode::Exclusive if selector.is_some() && !options.browses => {
            "take a selector"
        }
        _ => return Ok(()),
    };
    let (name, vhost) = (entry.name(), &entry.vhost);
    Err(RefusalKind::PreconditionFailed.because(format!(
        "queue '{name}' in {vhost} cannot {what}, because of its x-group-mode; consume all of it"
    )))
}

pub(super) fn cancel(id: ConsumerId, cx: &mut Attempt<'_>) -> Step {
    let queue = cx.consumers.cancel(id, &mut cx.base.outbox);
    match queue.and_then(|queue| Some((queue, cx.base.home_of(queue)?))) {
        Some((queue, home)) => {
            Step::ReplyAfter(cx.ask(queue, home, ask::Kind::Detach(id.0)), Reply::Done)
        }
        None => Step::Reply(Reply::Done),
    }
}

pub(super) fn drain(id: ConsumerId, cx: &mut Attempt<'_>) -> Step {
    let Some(queue) = cx.consumers.get(id).map(|consumer| consumer.queue) else {
        return Step::Reply(Reply::Done);
    };
    let home = cx.base.home_of(queue).filter(|_| cx.is_first());
    let wait = home.map(|home| cx.ask(queue, home, ask::Kind::Drain(id.0)));
    let consumer = cx.consumers.edit(id).expect("looked up above");
    if consumer.is_attached() {
        consumer.state = if wait.is_some() { State::Draining } else { State::Active };
    }
    if let Some(wait) = wait {
        return Step::RetryAfter(wait);
    }
    consumer.drained();
    Step::ReplyAfter(wait_for(id, Goal::Arrived, PATIENCE_MS, cx), Reply::Done)
}

pub(super) fn get(
    name: &str,
    no_ack: bool,
    getter: Option<ConsumerId>,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let queue = cx.usable_queue(name)?.id;
    let id = match getter.filter(|&id| consumes(id, queue, cx)) {
        Some(id) => id,
        None => own_consumer(queue, ConsumeOptions::default(), State::Getter, cx),
    };
    cx.consumers.edit(id).expect("found or made above").options.no_ack = no_ack;
    if let Some(run) = cx.consumers.next_run(id, RunLimits::ONE, &mut cx.base.read_only()) {
        let remaining = cx.answer_of(queue).map_or(0, |answer| answer.messages);
        cx.notes.consumer = None;
        return Ok(Step::Reply(Reply::Got { getter: id, run, remaining }));
    } else if cx.consumers.get(id).is_some_and(Consumer::has_mail) && !cx.has_waited(PATIENCE_MS) {
        cx.consumers.stall(id);
        return Ok(Step::RetryAfter(wait_for(id, Goal::Woken, PATIENCE_MS, cx)));
    }
    match cx.answer_of(queue) {
        Some(answer) if answer.refused => Ok(Step::Reply(Reply::Empty)),
        _ => cx.ask_home(queue, ask::Kind::Get(id.0)),
    }
}

/// The consumer that this request has made for the queue, or a new one.
pub(super) fn own_consumer(
    queue: QueueId,
    options: ConsumeOptions,
    state: State,
    cx: &mut Attempt<'_>,
) -> ConsumerId {
    if let Some(id) = cx.notes.consumer.filter(|&id| consumes(id, queue, cx)) {
        return id;
    }
    let timeout_ms = cx.base.consumer_timeout_ms(queue);
    let base = &mut cx.base.read_only();
    cx.notes.consumer.inspect(|&stale| cx.consumers.release(stale, base));
    let consumer = Consumer::new(cx.notes.client, queue, options, state);
    *cx.notes.consumer.insert(cx.consumers.add(consumer, timeout_ms, base))
}

fn consumes(id: ConsumerId, queue: QueueId, cx: &Attempt<'_>) -> bool {
    cx.consumers.get(id).is_some_and(|it| it.queue == queue && it.state != State::Cancelled)
}

pub(super) fn wait_for(id: ConsumerId, goal: Goal, patience_ms: u64, cx: &Attempt<'_>) -> Wait {
    Wait::Consumer { id, goal, until_ms: cx.notes.since_ms + patience_ms }
}
