//! A client's `queue.delete`, and the home's part in one that has a condition.

use topicmesh_proto::peer::{Answer, Ask, Count, ask};

use super::requests::{Attempt, Notes, Step};
use crate::{
    QueueId, Refusal, RefusalKind, Reply, WhenFull,
    shard::{
        Shard,
        cluster::{
            peers::Asker,
            roll_call::{DELETE_PATIENCE_MS, FRESH_MS, Need, Roll, Ticket, too_few_answer},
        },
    },
};

/// A shard that will delete a queue if its home's count allows it.
pub(crate) struct Deleter {
    asker: Asker,
    id: u64,
    queue: QueueId,
    need: Need,
}

/// Those that wait for a roll call here.
#[derive(Default)]
pub(crate) struct Deleters(Vec<(Ticket, Deleter)>);

impl Deleter {
    pub fn of(asker: Asker, ask: &Ask) -> Option<Self> {
        let need = match ask.kind {
            Some(ask::Kind::Count(Count { if_empty: true, .. })) => Need::EveryCopy,
            Some(ask::Kind::Count(Count { if_unused: true, .. })) => Need::Majority,
            _ => return None,
        };
        Some(Self { asker, id: ask.id, queue: QueueId(ask.queue), need })
    }
}

impl Shard {
    /// A plain count is enough to refuse. To go ahead takes a second one, after a roll call.
    pub(crate) fn remove_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
        notes: &mut Notes,
    ) -> Attempt {
        let id = match self.usable_queue(name, notes.client) {
            Err(Refusal { kind: RefusalKind::NotFound, .. }) => {
                return Ok(Step::Reply(Reply::Count(0)));
            }
            entry => entry?.id,
        };
        let (is_shared, recounted_ms) = (!self.is_exclusive(id), notes.recounted_ms.take());
        let Some(answer) = notes.answer_of(id) else {
            return self.ask_home(id, ask::Kind::Count(Count::default()), notes);
        };
        let refuse = |why: &str| {
            RefusalKind::PreconditionFailed.because(format!("queue '{name}' in vhost '/' {why}"))
        };
        let rows = answer.dead_letters.max(self.rows_against_deletion(id));
        if if_empty && answer.messages > 0 {
            return Err(refuse("not empty"));
        } else if if_unused && answer.consumers > 0 {
            return Err(refuse("in use"));
        } else if if_empty && rows > 0 {
            return Err(refuse(&format!(
                "not empty: it has dead letters ({rows}); redrive or purge them, or delete it \
                 without if-empty"
            )));
        }
        let is_fresh = recounted_ms.is_some_and(|at_ms| self.now.steady_ms < at_ms + FRESH_MS);
        if (if_empty || if_unused && is_shared) && (answer.refused || !is_fresh) {
            if self.has_waited(notes, DELETE_PATIENCE_MS) {
                return Err(too_few_answer("queue", name));
            } else if answer.refused {
                return Ok(self.await_news());
            }
            notes.recounted_ms = Some(self.now.steady_ms);
            let count = Count { if_unused, if_empty, ..Count::default() };
            return self.ask_home(id, ask::Kind::Count(count), notes);
        }
        if if_empty {
            self.discard_queue(id)
        } else {
            self.delete_queue(id)
        }
        Ok(Step::ReplyAfter(self.spread_after_exchanges(is_shared), Reply::Count(answer.messages)))
    }

    /// The dead letters for which `if-empty` is refused. A queue that is meant to go with its
    /// consumer may take along those that it would take along then: clients that reject a message
    /// to discard it also tidy up with `if-empty`.
    fn rows_against_deletion(&self, id: QueueId) -> u64 {
        let is_temporary = self.is_exclusive(id)
            || self.tables.queues.get(id).is_some_and(|entry| entry.policy.auto_delete);
        match is_temporary && !self.has_lasting_dead_letters(id) {
            true => 0,
            false => self.tables.dead_letters.count(id),
        }
    }

    /// Whether the queue has rows that `deadLetters.whenFull` would never drop.
    pub(crate) fn has_lasting_dead_letters(&self, id: QueueId) -> bool {
        let table = &self.tables.dead_letters;
        let keeps_all = self.tables.queues.get(id).is_some_and(|entry| entry.policy.at_least_once);
        match self.config.dead_letters.when_full {
            WhenFull::DropRejected if !keeps_all => table.count(id) > table.count_discards(id),
            WhenFull::DropRejected | WhenFull::BlockPublishers => table.count(id) > 0,
            WhenFull::DropOldest => false,
        }
    }

    /// Deletes a queue, where nobody has asked in so many words for its dead letters to go.
    pub(crate) fn discard_queue(&mut self, id: QueueId) {
        // Those of an exclusive queue are counted however it ends.
        if !self.is_exclusive(id) {
            self.count_dropped_rows(id);
        }
        self.delete_queue(id);
    }

    pub(super) fn count_dropped_rows(&mut self, id: QueueId) {
        let rows = self.tables.dead_letters.count(id);
        if rows > 0 {
            let queue = self.tables.queues.get(id).map(|entry| entry.name());
            tracing::warn!(queue, rows, "dropping dead letters with their temporary queue");
            self.counters.dropped_dead_letters += rows;
        }
    }

    pub(crate) fn hear_deleter(&mut self, deleter: Deleter) {
        let is_live = self.homes.live.contains_key(&deleter.queue);
        match is_live.then(|| self.call_roll(deleter.need)).flatten() {
            Some(ticket) => self.deleters.0.push((ticket, deleter)),
            None => self.answer_deleter(&deleter, None),
        }
    }

    pub(crate) fn answer_deleters(&mut self, roll: &Roll) {
        let ended = self.deleters.0.extract_if(.., |(ticket, _)| roll.is_for(*ticket));
        for (_, deleter) in ended.collect::<Vec<_>>() {
            let is_sure = roll.attendance.as_ref().is_some_and(|attendance| {
                attendance.meets(deleter.need)
                    && !self.is_claimed_by_absent(deleter.queue, attendance)
            });
            let counts = is_sure.then(|| self.final_counts(deleter.queue)).flatten();
            self.answer_deleter(&deleter, counts);
        }
    }

    /// `None` while the queue has work to do, or messages that are on their way to be dead letters.
    fn final_counts(&mut self, id: QueueId) -> Option<Answer> {
        self.homes.touch(id)?;
        self.is_up_to_date(id).then(|| self.dead_letter(id))?;
        let queue = &self.homes.live[&id].queue;
        queue.dying.is_empty().then(|| Answer {
            messages: queue.waiting(),
            consumers: queue.consumers(),
            dead_letters: self.rows_against_deletion(id),
            ..Answer::default()
        })
    }

    fn answer_deleter(&mut self, deleter: &Deleter, counts: Option<Answer>) {
        let (id, refused) = (deleter.id, counts.is_none());
        self.answer_later(deleter.asker, Answer { id, refused, ..counts.unwrap_or_default() });
    }
}
