//! The requests of consumers: consume, cancel, drain and get.

use topicmesh_proto::peer::{self, ask};

use super::requests::{Attempt, Notes, PATIENCE_MS, Step, Wait};
use crate::{
    ConsumeOptions, ConsumerId, QueueId, RefusalKind, Reply,
    consumer::{Consumer, State},
    shard::Shard,
};

/// After this a consumer is started without its home, and gets its messages when there is one.
const ATTACH_PATIENCE_MS: u64 = 2000;

impl Shard {
    pub(crate) fn consume(
        &mut self,
        name: &str,
        options: ConsumeOptions,
        notes: &mut Notes,
    ) -> Attempt {
        let entry = self.usable_queue(name, notes.client)?;
        let (queue, has_priorities) = (entry.id, entry.policy.max_priority > 0);
        // A count has the home catch up, or it could send a message ahead of a more urgent one
        // that is confirmed and still on its way there.
        if has_priorities
            && notes.attempts == 1
            && let Some(home) = self.home_of(queue).filter(|home| home.ordinal != self.me.ordinal)
        {
            let count = ask::Kind::Count(peer::Count::default());
            return Ok(Step::RetryAfter(self.ask_and_wait(queue, home, false, count)));
        } else if notes.answer_of(queue).is_some() {
            // The attach gets its full time.
            notes.since_ms = self.now.steady_ms;
        }
        let id = self.consumer_for(queue, options, State::Attaching(None), notes);
        let is_late = self
            .has_waited(notes, if options.exclusive { PATIENCE_MS } else { ATTACH_PATIENCE_MS });
        let (consumer, _) = self.consumers.touch(id).expect("found or made above");
        match consumer.state {
            State::Attaching(None) if !is_late => Ok(Step::RetryAfter(Wait::NextTurn)),
            State::Attaching(Some(false)) => Err(RefusalKind::AccessRefused
                .because(format!("queue '{name}' in vhost '/' in exclusive use"))),
            _ => {
                (consumer.state, notes.consumer) = (State::Active, None);
                Ok(Step::Reply(Reply::Consumer(id)))
            }
        }
    }

    /// The request's own consumer, which is released unless the request hands it to the client.
    fn consumer_for(
        &mut self,
        queue: QueueId,
        options: ConsumeOptions,
        state: State,
        notes: &mut Notes,
    ) -> ConsumerId {
        if let Some(id) = notes.consumer.filter(|&id| self.consumes(id, queue)) {
            return id;
        }
        notes.consumer.inspect(|&stale| self.release(stale));
        *notes.consumer.insert(self.add_consumer(Consumer::new(
            notes.client,
            queue,
            options,
            state,
        )))
    }

    fn consumes(&self, id: ConsumerId, queue: QueueId) -> bool {
        self.consumers.all.get(&id).is_some_and(|consumer| consumer.queue == queue)
    }

    pub(crate) fn cancel(&mut self, id: ConsumerId) -> Step {
        let Some((consumer, settles)) = self.consumers.touch(id) else {
            return Step::Reply(Reply::Done);
        };
        let (queue, was_attached) = (consumer.queue, consumer.is_attached());
        consumer.cancel(settles);
        self.review_consumer(id);
        match self.home_of(queue).filter(|_| was_attached) {
            Some(home) => Step::ReplyAfter(
                self.ask_and_wait(queue, home, false, ask::Kind::Detach(id.0)),
                Reply::Done,
            ),
            None => Step::Reply(Reply::Done),
        }
    }

    pub(crate) fn drain(&mut self, id: ConsumerId, notes: &mut Notes) -> Step {
        let Some(queue) = self.consumers.all.get(&id).map(|consumer| consumer.queue) else {
            return Step::Reply(Reply::Done);
        };
        let is_late = self.has_waited(notes, PATIENCE_MS);
        let home = self.home_of(queue).filter(|_| notes.attempts == 1);
        let wait = home.map(|home| self.ask_and_wait(queue, home, false, ask::Kind::Drain(id.0)));
        let consumer = self.consumers.all.get_mut(&id).expect("looked up above");
        if consumer.is_attached() {
            consumer.state = if wait.is_some() { State::Draining } else { State::Active };
        }
        if let Some(wait) = wait {
            return Step::RetryAfter(wait);
        }
        consumer.drained();
        match is_late || consumer.has_arrived(&self.tables.applied) {
            true => Step::Reply(Reply::Done),
            false => Step::RetryAfter(Wait::NextTurn),
        }
    }

    pub(crate) fn get(
        &mut self,
        name: &str,
        no_ack: bool,
        getter: Option<ConsumerId>,
        notes: &mut Notes,
    ) -> Attempt {
        let queue = self.usable_queue(name, notes.client)?.id;
        let id = match getter.filter(|&id| self.consumes(id, queue)) {
            Some(id) => id,
            None => self.consumer_for(queue, ConsumeOptions::default(), State::Getter, notes),
        };
        self.consumers.all.entry(id).and_modify(|getter| getter.options.no_ack = no_ack);
        if let Some(run) = self.next_run(id, 1, usize::MAX) {
            let remaining = notes.answer_of(queue).map_or(0, |answer| answer.messages);
            notes.consumer = None;
            return Ok(Step::Reply(Reply::Got { getter: id, run, remaining }));
        } else if self.consumers.all[&id].has_mail() && !self.has_waited(notes, PATIENCE_MS) {
            return Ok(Step::RetryAfter(Wait::NextTurn));
        }
        match notes.answer_of(queue) {
            Some(answer) if answer.refused => Ok(Step::Reply(Reply::Empty)),
            _ => self.ask_home(queue, ask::Kind::Get(id.0), notes),
        }
    }
}
