//! Dead-lettering. A message leaves its queue in the same batch that puts it somewhere else.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::records::{AddDeadLetters, control::Kind};

use crate::{
    Death, Message, QueueId, Stored,
    policy::Policy,
    position::PositionSet,
    queue::death::{Alias, Dying, Reason},
    record::{Fetched, fetch, flags},
    shard::Shard,
    tables::dead_letters::selection,
};

/// How much is republished in one turn, and how much more to keep a group together.
const BUDGET_BYTES: usize = 4 << 20;
pub(crate) const GROUP_BUDGET_BYTES: usize = 64 << 20;

/// What became of a message on its way to the dead-letter exchange.
enum Forwarded {
    Sent,
    /// With the reason, for its row.
    Nowhere(&'static str),
    /// It must wait until the disks have room for its copy.
    DiskFull,
}

impl Shard {
    pub(crate) fn dead_letter(&mut self, id: QueueId) {
        let queue = &mut self.homes.live.get_mut(&id).expect("the queue is live").queue;
        if queue.dying.is_empty() {
            return;
        }
        let (mut all, policy) = (mem::take(&mut queue.dying), queue.policy.clone());
        self.seal();
        let (mut dead, mut is_stalled) = (PositionSet::default(), false);
        all.retain_mut(|dying| {
            let done = match policy.dead_letter_exchange {
                None if dying.reason != Reason::Merged => {
                    self.add_dead_letters(id, dying, &dying.positions, &dying.detail);
                    dying.positions.clone()
                }
                _ if is_stalled => return true,
                _ => self.republish(id, dying, &policy),
            };
            is_stalled |= self.space.full_disk.is_some() && done.len() < dying.positions.len();
            dying.positions.remove_all(&done);
            dead.add_all(&done);
            !dying.positions.is_empty()
        });
        let queue = &mut self.homes.live.get_mut(&id).expect("the queue is live").queue;
        queue.dying = all;
        queue.forget_all(&dead);
        self.seal();
    }

    /// Makes rows in the table of dead letters.
    fn add_dead_letters(
        &mut self,
        id: QueueId,
        dying: &Dying,
        positions: &PositionSet,
        detail: &str,
    ) {
        self.counters.dead_lettered += positions.len();
        let added = AddDeadLetters {
            messages: Some(selection(id, positions)),
            reason: dying.reason.name().into(),
            detail: detail.into(),
            deliveries: dying.deliveries,
            whole: dying.whole,
            time_ms: self.now.wall_ms(),
        };
        self.journal.push_control(flags::SIGNIFICANT, Kind::AddDeadLetters(added));
    }

    /// Sends what it can to the dead-letter exchange, and gives what it has dealt with. What the
    /// exchange sends nowhere becomes rows.
    fn republish(&mut self, id: QueueId, dying: &Dying, policy: &Policy) -> PositionSet {
        let (mut done, mut loops) = (PositionSet::default(), BTreeMap::new());
        let mut rows_by_detail = BTreeMap::<_, PositionSet>::new();
        let has_room = self.journal.open_bytes() < self.config.step_bytes(BUDGET_BYTES);
        if !has_room || self.log.unsynced_bytes() > self.config.unsynced_bytes() {
            return done;
        }
        let budget_bytes =
            if dying.whole { GROUP_BUDGET_BYTES } else { self.config.step_bytes(BUDGET_BYTES) };
        let mut read_bytes = self.journal.open_bytes();
        for position in dying.positions.positions() {
            match fetch(&mut self.log, position) {
                Fetched::Later => break,
                Fetched::Gone(_) => {}
                Fetched::Here(stored) if dying.reason == Reason::Merged => {
                    if self.space.full_disk.is_some() {
                        break;
                    }
                    let target = self.heir_of(id).or(Some(id));
                    self.journal.push_message(&Message {
                        target,
                        last_value: None,
                        ..stored.message()
                    });
                }
                Fetched::Here(stored) => {
                    read_bytes += stored.batch.record(stored.index).len();
                    match self.forward_dead(id, &stored, dying, policy, &mut loops) {
                        Forwarded::Sent => self.counters.dead_lettered += 1,
                        Forwarded::DiskFull => break,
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
            if self.journal.open_bytes() >= budget_bytes
                || read_bytes >= budget_bytes && !dying.whole
            {
                break;
            }
        }
        let settled = loops.iter().map(|(&queue, copies)| (queue, copies)).chain([(id, &done)]);
        for (queue, positions) in settled.filter(|(_, positions)| !positions.is_empty()) {
            self.journal
                .push_control(flags::SIGNIFICANT, Kind::Settled(selection(queue, positions)));
        }
        for (detail, rows) in rows_by_detail {
            self.add_dead_letters(id, dying, &rows, detail);
        }
        done
    }

    /// Where the message would go round in a cycle, its copy is added to `loops`, to be settled at
    /// once. A cycle is a way back to a queue that no client had a part in.
    fn forward_dead(
        &mut self,
        id: QueueId,
        stored: &Stored,
        dying: &Dying,
        policy: &Policy,
        loops: &mut BTreeMap<QueueId, PositionSet>,
    ) -> Forwarded {
        let original = stored.message();
        let name = |id| self.tables.queues.get(id).map_or("", |entry| entry.name());
        let death =
            Death { queue: name(id), reason: dying.reason.name(), time_ms: self.now.wall_ms() };
        let dead = self.dialect.dead_letter(&original, &death);
        let key = policy.dead_letter_key.as_ref().map(String::as_bytes);
        let is_fresh = dying.reason.is_consumers_doing();
        let hops = if is_fresh { 0 } else { original.hops.saturating_add(1) };
        let message = Message {
            hops,
            exchange: policy.dead_letter_exchange.as_deref().unwrap_or_default().as_bytes(),
            routing_key: key.unwrap_or(original.routing_key),
            extra_keys: key.map_or(original.extra_keys, |_| &[]),
            ttl_ms: None,
            last_value: None,
            target: None,
            piece: Alias::apply(dying.alias.as_ref(), original.piece),
            properties: &dead.properties,
            ..original
        };
        self.route_next(&message);
        let visited = || dead.visited.iter().take(hops as usize);
        let is_loop = |id| {
            self.tables
                .queues
                .get(id)
                .is_some_and(|entry| visited().any(|name| name == entry.name()))
        };
        let looping: Vec<_> =
            self.routes.queues.iter().copied().filter(|&id| is_loop(id)).collect();
        if self.routes.queues.is_empty() {
            return Forwarded::Nowhere("the dead-letter exchange routes it to no queue");
        } else if looping.len() == self.routes.queues.len() {
            return Forwarded::Nowhere("the dead-letter exchange would send it round in a cycle");
        } else if self.space.full_disk.is_some() {
            return Forwarded::DiskFull;
        }
        let copy = self.next_position().span();
        looping.into_iter().for_each(|queue| _ = loops.entry(queue).or_default().insert(copy));
        self.journal.push_message(&message);
        Forwarded::Sent
    }
}
