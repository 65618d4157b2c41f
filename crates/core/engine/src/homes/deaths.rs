//! Dead-lettering. A message leaves its queue in the same batch that puts it somewhere else.

use std::collections::BTreeMap;

use topicmesh_proto::records::{AddDeadLetters, control::Kind};

use crate::Position;
use crate::{
    Admission, admission,
    trace::{Dead, Step},
};
use crate::{
    Death, Message, QueueId, Stored,
    base::Base,
    death::{Alias, Dying},
    position::PositionSet,
    queue::Queue,
    record::flags,
    rules::Rules,
    store::{Draft, Fetched},
    tables::dead_letters::selection,
};
use topicmesh_log::ReadId;

/// How much is republished in one batch, unless a group must stay together.
const BUDGET_BYTES: usize = 4 << 20;

/// The batch that takes one queue's dying messages out of it.
struct Deaths<'a> {
    id: QueueId,
    rules: &'a Rules,
    draft: Draft,
    base: &'a mut Base,
    /// A message must wait for a disk, and so must those that died after it.
    is_stalled: bool,
}

/// What became of a message on its way to the dead-letter exchange.
enum Forwarded {
    Sent,
    /// With the reason, for its row.
    Nowhere(&'static str),
    /// It must wait until enough disks can take its copy.
    Later,
}

/// Writes the deaths of as many of a queue's dying messages as there is room for. Gives the read
/// that the next must wait for, if any.
pub(super) fn write(id: QueueId, queue: &mut Queue, base: &mut Base) -> Option<ReadId> {
    if !queue.has_dying() {
        return None;
    }
    base.store.reads().log.take_missed();
    let rules = queue.rules.clone();
    let mut deaths =
        Deaths { id, rules: &rules, draft: base.store.draft(), base, is_stalled: false };
    if queue.may_die_again() {
        deaths.draft.add_flags(flags::REPEATED);
    }

    let replaced = rules.dead_letter_exchange.as_ref().map(|_| deaths.draft.next_position());
    queue.let_die(replaced, |dying| {
        let dead = match rules.dead_letter_exchange {
            None => {
                deaths.add_rows(dying, &dying.positions, &dying.detail);
                dying.positions.clone()
            }
            _ if deaths.is_stalled => return PositionSet::default(),
            _ => deaths.republish(dying),
        };
        let Base { outbox, store, .. } = deaths.base;
        outbox.trace(|| Step::Died {
            queue: store.tables().queues.get(id).map_or("", |entry| entry.name()).into(),
            reason: dying.reason.name(),
            messages: Dead(dead.clone()),
        });
        dead
    });
    deaths.base.store.write(deaths.draft);
    base.store.reads().log.take_missed()
}

impl Deaths<'_> {
    /// Makes rows in the table of dead letters.
    fn add_rows(&mut self, dying: &Dying, positions: &PositionSet, detail: &str) {
        self.base.outbox.count().dead_lettered += positions.len();
        let rows = AddDeadLetters {
            messages: Some(selection(self.id, positions)),
            reason: dying.reason.name().into(),
            detail: detail.into(),
            deliveries: dying.deliveries,
            whole: dying.whole,
            time_ms: self.base.now.wall_ms(),
        };
        self.draft.push_control(flags::SIGNIFICANT, Kind::AddDeadLetters(rows));
    }

    /// Sends what it can to the dead-letter exchange, and gives what it has dealt with. What the
    /// exchange sends nowhere becomes rows.
    fn republish(&mut self, dying: &mut Dying) -> PositionSet {
        let (mut done, mut loops) = (PositionSet::default(), BTreeMap::new());
        let mut rows_by_detail = BTreeMap::<_, PositionSet>::new();
        let step_bytes = self.base.config.move_bytes(BUDGET_BYTES);
        if self.draft.size_bytes() >= step_bytes || self.base.store.is_writer_behind() {
            return done;
        }
        let unmoved = dying.unmoved.filter(|&(at, _)| !dying.whole && dying.positions.contains(at));
        if unmoved.is_some_and(|(_, size_bytes)| !self.may_copy(size_bytes))
            || dying.whole && !self.base.store.reads().log.warm(dying.positions.spans())
        {
            self.is_stalled = true;
            return done;
        }
        let budget_bytes = if dying.whole { admission::group_bytes(self.base) } else { step_bytes };
        let mut read_bytes = self.draft.size_bytes();
        // A group's copies go together, so there must be room for all before the first.
        let group_bytes = dying.whole.then(|| read_bytes + self.size_of(dying, budget_bytes));
        for position in dying.positions.positions() {
            match self.fetch(dying, position) {
                Fetched::Reading => {
                    self.is_stalled = true;
                    break;
                }
                Fetched::Later => break,
                Fetched::Gone(_) => {}
                Fetched::Here(stored) => {
                    read_bytes += stored.batch.record(stored.index).len();
                    match self.forward(
                        &stored,
                        dying,
                        group_bytes.unwrap_or(read_bytes),
                        &mut loops,
                    ) {
                        Forwarded::Sent => self.base.outbox.count().dead_lettered += 1,
                        Forwarded::Later => {
                            self.is_stalled = true;
                            dying.unmoved =
                                Some((position, stored.batch.record(stored.index).len()));
                            break;
                        }
                        Forwarded::Nowhere(why) => {
                            // A group's rows stay one record, and its own detail says more.
                            let is_plain = dying.detail.is_empty() && !dying.whole;
                            let detail = if is_plain { why } else { &dying.detail };
                            rows_by_detail.entry(detail).or_default().insert(position.span());
                        }
                    }
                }
            }
            done.insert(position.span());
            // A group that only becomes rows must not be split, however much of it is read.
            if self.draft.size_bytes() >= budget_bytes || read_bytes >= budget_bytes && !dying.whole
            {
                break;
            }
        }
        let settled =
            loops.iter().map(|(&queue, copies)| (queue, copies)).chain([(self.id, &done)]);
        for (queue, positions) in settled.filter(|(_, positions)| !positions.is_empty()) {
            self.draft.push_control(flags::SIGNIFICANT, Kind::Settled(selection(queue, positions)));
        }
        for (detail, rows) in rows_by_detail {
            self.add_rows(dying, &rows, detail);
        }
        done
    }

    fn may_copy(&mut self, size_bytes: usize) -> bool {
        self.base.cluster.membership().can_confirm()
            && admission::of_move(size_bytes, self.base) == Admission::Now
    }

    /// A group's pieces are warm, and must all be at hand.
    fn fetch(&mut self, dying: &Dying, position: Position) -> Fetched {
        let log = self.base.store.reads().log;
        if dying.whole { log.blocking(|log| log.fetch(position)) } else { log.fetch(position) }
    }

    /// Of a group, as far as one batch takes it.
    fn size_of(&mut self, dying: &Dying, budget_bytes: usize) -> usize {
        let (mut positions, mut size_bytes) = (dying.positions.positions(), 0);
        while size_bytes < budget_bytes
            && let Some(position) = positions.next()
        {
            if let Fetched::Here(stored) = self.fetch(dying, position) {
                size_bytes += stored.batch.record(stored.index).len();
            }
        }
        size_bytes
    }

    /// Where the message would go round in a cycle, its copy is added to `loops`, to be settled at
    /// once. A cycle is a way back to a queue that no client had a part in.
    fn forward(
        &mut self,
        stored: &Stored,
        dying: &Dying,
        batch_bytes: usize,
        loops: &mut BTreeMap<QueueId, PositionSet>,
    ) -> Forwarded {
        let (original, time_ms) = (stored.message(), self.base.now.wall_ms());
        let reads = self.base.store.reads();
        let queue = reads.tables.queues.get(self.id).map_or("", |entry| entry.name());
        let death = Death { queue, reason: dying.reason.name(), time_ms };
        let dead = reads.dialect.dead_letter(&original, &death);
        let key = self.rules.dead_letter_key.as_ref().map(String::as_bytes);
        let hops =
            if dying.reason.is_consumers_doing() { 0 } else { original.hops.saturating_add(1) };
        let message = Message {
            hops,
            exchange: self.rules.dead_letter_exchange.as_deref().unwrap_or_default().as_bytes(),
            routing_key: key.unwrap_or(original.routing_key),
            extra_keys: key.map_or(original.extra_keys, |_| &[]),
            ttl_ms: None,
            delay: None,
            has_died: true,
            last_value: None,
            target: None,
            piece: Alias::apply(dying.alias.as_ref(), original.piece),
            properties: &dead.properties,
            ..original
        };
        let copy = self.draft.next_position();
        let queues = self.base.store.route(&message).queues.to_vec();
        let was_visited = |name| dead.visited.iter().take(hops as usize).any(|seen| seen == name);
        let is_loop = |&id: &QueueId| self.base.queue(id).is_some_and(|it| was_visited(it.name()));
        let looping: Vec<_> = queues.iter().copied().filter(is_loop).collect();
        if queues.is_empty() {
            return Forwarded::Nowhere("the dead-letter exchange routes it to no queue");
        } else if looping.len() == queues.len() {
            return Forwarded::Nowhere("the dead-letter exchange would send it round in a cycle");
        } else if !self.may_copy(batch_bytes) {
            return Forwarded::Later;
        }
        looping.into_iter().for_each(|id| _ = loops.entry(id).or_default().insert(copy.span()));
        // A header that is no delay must not keep a message from its dead-letter queue.
        self.draft.push_message(
            &self.base.store.delay_by_header(&message, &mut Vec::new()).unwrap_or(message),
        );
        // A message that was published again may have died in its first form too.
        self.draft.add_flags(stored.batch.header().flags & flags::REPEATED);
        Forwarded::Sent
    }
}
