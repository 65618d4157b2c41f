//! One attempt at a request: what it may use, what it leaves for the next, and how it can end.

use topicmesh_proto::peer::{Answer, Ask, ask::Kind, edit};

use super::{
    owners::Owners,
    wait::{Signals, Wait},
};
use crate::{
    ClientId, ConsumerId, QueueId, Refusal, RefusalKind, Reply, Run, Vhost,
    ask::{AskId, PATIENCE_MS},
    base::Base,
    cluster::Home,
    consumers::{Consumers, new_ask},
    room::{Bulk, Room},
    tables::QueueEntry,
    topology::queues,
};

pub(super) struct Attempt<'a> {
    pub vhost: &'a Vhost,
    pub notes: &'a mut Notes,
    pub owners: &'a mut Owners,
    pub signals: &'a mut Signals,
    pub consumers: &'a mut Consumers,
    pub base: &'a mut Base,
}

/// What one attempt leaves for the next.
pub(super) struct Notes {
    pub client: ClientId,
    pub vhost: Vhost,
    pub since_ms: u64,
    /// This shard has applied what the others had written when the request came.
    pub is_caught_up: bool,
    /// So far, including this one.
    pub attempts: u32,
    /// The last answer from a queue's home.
    pub answer: Option<(QueueId, Answer)>,
    /// Of a declare: the id that it has given its queue.
    pub created: Option<QueueId>,
    /// Of a declare: it is in the log, for a home that is out of reach.
    pub has_written: bool,
    /// Of a conditional delete: the queue that its home may be having deleted, and its messages.
    pub going: Option<(QueueId, u64)>,
    /// A consumer that the request has made, and that is released unless the client is given it.
    pub consumer: Option<ConsumerId>,
    /// Of a commit: the queues that may refuse it, and what it has for each.
    pub limited: Vec<(QueueId, Share)>,
    /// Of a move: what its consumer has taken, and whether the queue had no room for the next.
    pub taken: Vec<Run>,
    pub is_full: bool,
    /// Of a move: the queue that is to get them, with the room that it has left.
    pub room: Option<(QueueId, Room)>,
}

/// What a commit has for a queue that may refuse it.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub first: Bulk,
    pub all: Bulk,
}

pub(super) enum Step {
    Reply(Reply),
    ReplyAfter(Wait, Reply),
    RetryAfter(Wait),
}

pub(super) type Outcome = Result<Step, Refusal>;

impl Notes {
    pub fn new(client: ClientId, vhost: Vhost, since_ms: u64, is_caught_up: bool) -> Self {
        Self {
            client,
            vhost,
            since_ms,
            is_caught_up,
            attempts: 0,
            answer: None,
            created: None,
            has_written: false,
            going: None,
            consumer: None,
            limited: Vec::new(),
            taken: Vec::new(),
            is_full: false,
            room: None,
        }
    }
}

impl Attempt<'_> {
    pub fn is_first(&self) -> bool {
        self.notes.attempts == 1
    }

    pub fn has_waited(&self, limit_ms: u64) -> bool {
        self.base.now.steady_ms >= self.notes.since_ms + limit_ms
    }

    pub fn await_news(&self) -> Step {
        Step::RetryAfter(Wait::News(self.signals.news))
    }

    /// Asks the leader for a change, and replies once that is in force. If it is not made, or may not
    /// have been, the request is attempted again. What is `durable` outlasts its connection.
    pub fn edit(&mut self, kind: edit::Kind, durable: bool, reply: Reply) -> Step {
        let asked_at = self.base.tables().topology;
        match self.base.cluster.edit(kind, &mut self.base.outbox) {
            Some(ticket) => Step::ReplyAfter(Wait::Edit { ticket, asked_at, durable }, reply),
            None => self.await_news(),
        }
    }

    /// For a request that finds things as it would make them. That may not be confirmed yet.
    pub fn unchanged(&self) -> Step {
        Step::ReplyAfter(Wait::absence(self.base), Reply::Count(0))
    }

    /// The queue with this name, unless another client has it exclusively.
    pub fn usable_queue(&self, name: &str) -> Result<&QueueEntry, Refusal> {
        let entry = queues::named(self.vhost, name, self.base)?;
        self.owners.check(entry, self.notes.client).map(|()| entry)
    }

    /// The answer that the last attempt waited for. The name may have passed to another queue since.
    pub fn answer_of(&mut self, queue: QueueId) -> Option<Answer> {
        self.notes.answer.take().filter(|(asked, _)| *asked == queue).map(|(_, answer)| answer)
    }

    /// Asks a queue's home, or waits for it to have one. The next attempt finds the answer.
    pub fn ask_home(&mut self, queue: QueueId, kind: Kind) -> Outcome {
        if self.has_waited(PATIENCE_MS) {
            let text = "the queue's home shard is out of reach, and no new view has replaced it; try again";
            return Err(RefusalKind::Unavailable.because(text));
        }
        let Some(home) = self.base.home_of(queue) else {
            return Ok(self.await_news());
        };
        let caught_up = self.notes.is_caught_up && home.ordinal == self.base.config.ordinal;
        Ok(Step::RetryAfter(self.send_ask(queue, home, caught_up, kind)))
    }

    pub fn ask(&mut self, queue: QueueId, home: Home, kind: Kind) -> Wait {
        self.send_ask(queue, home, false, kind)
    }

    fn send_ask(&mut self, queue: QueueId, home: Home, caught_up: bool, kind: Kind) -> Wait {
        let number = self.base.outbox.next_id();
        self.signals.answers.insert(number, None);
        let ask = Ask { caught_up, ..new_ask(queue, home, Some(AskId::Request(number)), kind) };
        self.consumers.ask(home, ask, &mut self.base.read_only());
        Wait::Answer { number, queue, home, until_ms: self.notes.since_ms + PATIENCE_MS }
    }
}
