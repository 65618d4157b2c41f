//! Dead-lettering. A message leaves its queue in the same batch that puts it somewhere else.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::records::{Buried, control::Kind};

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

impl Shard {
    pub(crate) fn bury(&mut self, id: QueueId) {
        let queue = &mut self.homes.live.get_mut(&id).expect("the queue is live").queue;
        if queue.dying.is_empty() {
            return;
        }
        let (mut all, policy) = (mem::take(&mut queue.dying), queue.policy.clone());
        self.seal();
        let mut dead = PositionSet::default();
        all.retain_mut(|dying| {
            let done = match policy.dead_letter_exchange {
                None if dying.reason != Reason::Merged => {
                    self.add_dead_letters(id, dying, dying.positions.clone())
                }
                _ => self.republish(id, dying, &policy),
            };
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
        positions: PositionSet,
    ) -> PositionSet {
        self.counters.dead_lettered += positions.len();
        let buried = Buried {
            messages: Some(selection(id, &positions)),
            reason: dying.reason.name().into(),
            detail: dying.detail.clone(),
            deliveries: dying.deliveries,
            whole: dying.whole,
            time_ms: self.now.wall_ms(),
        };
        self.journal.push_control(flags::SIGNIFICANT, Kind::Buried(buried));
        positions
    }

    /// Sends what it can to the dead-letter exchange, and gives what it has dealt with.
    fn republish(&mut self, id: QueueId, dying: &Dying, policy: &Policy) -> PositionSet {
        let (mut done, mut unroutable) = (PositionSet::default(), PositionSet::default());
        let mut loops = BTreeMap::new();
        let has_room = self.journal.open_bytes() < self.config.step_bytes(BUDGET_BYTES)
            && self.space.full_disk.is_none();
        if !has_room || self.log.unsynced_bytes() > self.config.unsynced_bytes() {
            return done;
        }
        let budget_bytes =
            if dying.whole { GROUP_BUDGET_BYTES } else { self.config.step_bytes(BUDGET_BYTES) };
        for position in dying.positions.positions() {
            match fetch(&mut self.log, position) {
                Fetched::Later => break,
                Fetched::Gone(_) => {}
                Fetched::Here(stored) if dying.reason == Reason::Merged => {
                    let target = self.heir_of(id).or(Some(id));
                    self.journal.push_message(&Message {
                        target,
                        last_value: None,
                        ..stored.message()
                    });
                }
                Fetched::Here(stored)
                    if self.forward_dead(id, &stored, dying, policy, &mut loops) =>
                {
                    self.counters.dead_lettered += 1;
                }
                Fetched::Here(_) if dying.reason.is_policy() => {
                    self.counters.dropped_by_policy += 1
                }
                Fetched::Here(_) => _ = unroutable.insert(position.span()),
            }
            done.insert(position.span());
            if self.journal.open_bytes() >= budget_bytes {
                break;
            }
        }
        let settled = loops.iter().map(|(&queue, copies)| (queue, copies)).chain([(id, &done)]);
        for (queue, positions) in settled.filter(|(_, positions)| !positions.is_empty()) {
            self.journal
                .push_control(flags::SIGNIFICANT, Kind::Settled(selection(queue, positions)));
        }
        if !unroutable.is_empty() {
            self.add_dead_letters(id, dying, unroutable);
        }
        done
    }

    /// False if the message would reach no queue. Where it would go round in a loop, its copy is
    /// added to `loops`, to be settled at once.
    fn forward_dead(
        &mut self,
        id: QueueId,
        stored: &Stored,
        dying: &Dying,
        policy: &Policy,
        loops: &mut BTreeMap<QueueId, PositionSet>,
    ) -> bool {
        let original = stored.message();
        let name = |id| self.tables.queues.get(id).map_or("", |entry| entry.name());
        let death =
            Death { queue: name(id), reason: dying.reason.name(), time_ms: self.now.wall_ms() };
        let dead = self.dialect.dead_letter(&original, &death);
        let key = policy.dead_letter_key.as_ref().map(String::as_bytes);
        let message = Message {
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
        let is_loop = |id| {
            self.tables
                .queues
                .get(id)
                .is_some_and(|entry| dead.visited.iter().any(|name| name == entry.name()))
        };
        let looping: Vec<_> =
            self.routes.queues.iter().copied().filter(|&id| is_loop(id)).collect();
        if looping.len() == self.routes.queues.len() {
            return false;
        }
        let copy = self.next_position().span();
        looping.into_iter().for_each(|queue| _ = loops.entry(queue).or_default().insert(copy));
        self.journal.push_message(&message);
        true
    }

    /// Drops the oldest rows at the bound, if the user chose that over blocking publishers.
    pub(crate) fn bound_dead_letters(&mut self) {
        let (rows, settings) = (self.tables.dead_letters.len(), &self.config.dead_letters);
        if !(settings.drop_oldest && rows > settings.max_rows && self.is_coordinator()) {
            return;
        }
        // Finding the oldest looks at every row, so it makes some room beyond what is needed.
        let oldest = self
            .tables
            .dead_letters
            .oldest((rows - settings.max_rows + settings.max_rows / 100) as usize);
        self.counters.dropped_dead_letters += oldest.values().map(PositionSet::len).sum::<u64>();
        self.write(
            flags::SIGNIFICANT,
            oldest.iter().map(|(&queue, rows)| Kind::Exhumed(selection(queue, rows))),
        );
    }
}
