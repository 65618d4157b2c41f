//! The tables of format 1. Origins could be applied in any order there, so the later clock wins, and
//! removals are remembered.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message as _;
use topicmesh_log::{Header, Origin};
use topicmesh_proto::{
    records::{AddDeadLetters, Bind, Selection},
    version1::{self, Checkpoint, Control, Exchange, QueueState, Subscription, control::Kind},
};

use crate::{
    Message, Position, QueueId,
    position::{Malformed, PositionSet, Vector},
    router::{EdgeId, Words},
    store::Reads,
    tables::last_values::{Entry, LastValues},
};

const CONTROL_RECORD: u8 = 2;

#[derive(Default)]
pub(super) struct Old {
    pub applied: Vector,
    pub clock: u64,
    pub writers: BTreeMap<Origin, Writer>,
    /// With the clock and the position of the record, deletions included.
    pub exchanges: BTreeMap<String, ((u64, Position), Exchange)>,
    /// With what came before each, unless none of that can be routed again.
    pub bindings: BTreeMap<EdgeId, (Bind, Option<Vector>)>,
    pub unbinds: BTreeMap<EdgeId, Vec<Position>>,
    /// The shared ones, with the clock of their first record.
    pub queues: BTreeMap<QueueId, (u64, Subscription)>,
    pub deleted: BTreeSet<QueueId>,
    pub checkpoints: BTreeMap<QueueId, Saved>,
    pub dead_letters: Vec<AddDeadLetters>,
    pub removals: Vec<Selection>,
    pub last_values: LastValues,
}

#[derive(Default)]
pub(super) struct Writer {
    seen: Vector,
    pub frontier: Vector,
    /// What it had applied from each of these offsets on, noted where that included an unbind.
    pub seen_from: BTreeMap<u64, Vector>,
    pub has_lost_records: bool,
}

#[derive(Default)]
pub(super) struct Saved {
    /// Its epoch, sequence and origin. The highest counts.
    pub rank: (u64, u64, Origin),
    pub pending: PositionSet,
    pub sent: PositionSet,
    pub window: Option<u64>,
    pub state: QueueState,
    pub handover: Option<Vector>,
    /// The frontier and the pending messages of an earlier one, which still counted.
    pub prior: Option<(Vector, PositionSet)>,
}

pub(super) fn decode(record: &[u8]) -> Option<Kind> {
    Control::decode(record.strip_prefix(&[CONTROL_RECORD])?).ok()?.kind
}

impl Old {
    pub fn restore(saved: version1::Tables) -> Result<Self, Malformed> {
        let mut old = Self {
            applied: Vector::from_proto(&saved.applied),
            clock: saved.clock,
            deleted: saved.deleted_queues.into_keys().map(QueueId).collect(),
            dead_letters: saved.dead_letters,
            removals: saved.early_removals.into_iter().filter_map(|it| it.messages).collect(),
            last_values: LastValues::restore(saved.last_values, [saved.flushed_clock, 0])?,
            ..Self::default()
        };
        for it in saved.writers {
            let seen_from =
                it.unbinds.iter().map(|(&at, seen)| (at, Vector::from_proto(&seen.ends)));
            let [seen, frontier] = [&it.seen, &it.frontier].map(|ends| Vector::from_proto(ends));
            let writer = Writer {
                seen,
                frontier,
                seen_from: seen_from.collect(),
                has_lost_records: it.frozen,
            };
            old.writers.insert(Origin(it.origin), writer);
        }
        for it in saved.exchanges {
            old.exchange(
                it.exchange.ok_or(Malformed)?,
                it.clock,
                it.position.ok_or(Malformed)?.into(),
            );
        }
        for it in saved.bindings {
            let start = it.start.and_then(|index| saved.starts.get(index as usize));
            let binding = (it.bind.ok_or(Malformed)?, start.map(|it| Vector::from_proto(&it.ends)));
            old.bindings.insert(it.id.ok_or(Malformed)?.into(), binding);
        }
        for (binding, position) in
            saved.unbinds.into_iter().filter_map(|it| it.binding.zip(it.position))
        {
            old.unbinds.entry(binding.into()).or_default().push(position.into());
        }
        for it in saved.queues {
            old.queue(it.queue.ok_or(Malformed)?, it.clock)?;
        }
        for it in saved.checkpoints {
            let checkpoint = it.checkpoint.ok_or(Malformed)?;
            let queue = QueueId(checkpoint.queue);
            old.checkpoint(checkpoint, Origin(it.origin), Vector::from_proto(&it.frontier))?;
            if let (Some(prior), Some(saved)) = (it.prior, old.checkpoints.get_mut(&queue)) {
                let pending = PositionSet::from_proto(&prior.pending)?;
                saved.prior = Some((Vector::from_proto(&prior.frontier), pending));
            }
        }
        Ok(old)
    }

    /// Applies all that the log has beyond the tables. False if some of it is missing.
    pub fn replay(&mut self, reads: &mut Reads<'_>) -> Result<bool, Malformed> {
        let (mut cursor, end) = (self.applied.clone(), Vector(reads.log.ends().clone()));
        let (mut result, mut budget) = (Ok(()), usize::MAX);
        let is_whole = reads.log.scan(&mut cursor, &end, &mut budget, |batch, indexes| {
            let header = batch.header();
            self.clock = self.clock.max(header.clock);
            for index in indexes {
                let position = Position { origin: header.origin, offset: batch.offset(index) };
                match Message::decode(batch.record(index)) {
                    Some(message) => self.message(&message, position, header),
                    None => {
                        result =
                            result.and(self.control(batch.record(index), position, header.clock))
                    }
                }
            }
        });
        self.applied = end;
        result.map(|()| is_whole)
    }

    fn message(&mut self, message: &Message<'_>, position: Position, header: &Header) {
        let Some(value) = message.last_value else { return };
        let expires_ms = message.ttl_ms.map(|ttl_ms| header.time_ms.saturating_add(ttl_ms));
        let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
        self.last_values.write(value.key, entry, Words::of_keys(message.keys()));
    }

    fn control(&mut self, record: &[u8], position: Position, clock: u64) -> Result<(), Malformed> {
        let writer = self.writers.entry(position.origin).or_default();
        // The rest say who the members were, or stand in for records that are lost.
        let Some(kind) = decode(record) else {
            writer.has_lost_records |= record.first() != Some(&CONTROL_RECORD);
            return Ok(());
        };
        match kind {
            Kind::Members(_) | Kind::Settled(_) => {}
            Kind::Seen(seen) => {
                writer.seen.merge(&seen.applied);
                writer.seen.raise(position.origin, position.offset);
                writer
                    .seen_from
                    .extend(seen.unbinds.then(|| (position.offset, writer.seen.clone())));
            }
            Kind::Progress(_) if writer.has_lost_records => {}
            Kind::Progress(progress) => {
                writer.frontier.clone_from(&writer.seen);
                let seen = writer.seen.clone();
                for checkpoint in progress.checkpoints {
                    self.checkpoint(checkpoint, position.origin, seen.clone())?;
                }
            }
            Kind::Queue(queue) => self.queue(queue, clock)?,
            Kind::QueueDeleted(deleted) => _ = self.deleted.insert(QueueId(deleted.queue)),
            Kind::Exchange(exchange) => self.exchange(exchange, clock, position),
            Kind::Bind(bind) => {
                _ = self.bindings.insert(position, (bind, Some(writer.seen.clone())))
            }
            Kind::Unbind(unbind) => {
                let ids = unbind.bindings.into_iter().map(EdgeId::from);
                ids.for_each(|id| self.unbinds.entry(id).or_default().push(position));
            }
            Kind::AddDeadLetters(added) => self.dead_letters.push(added),
            Kind::RemoveDeadLetters(removed) => self.removals.push(removed),
            Kind::Flushed(flushed) => match flushed.key {
                Some(key) => self.last_values.remove(&key, clock, position),
                None => self.last_values.flush(clock),
            },
            Kind::Lost(_) => writer.has_lost_records = true,
        }
        Ok(())
    }

    fn exchange(&mut self, exchange: Exchange, clock: u64, position: Position) {
        if self.exchanges.get(&exchange.name).is_none_or(|(stamp, _)| *stamp < (clock, position)) {
            self.exchanges.insert(exchange.name.clone(), ((clock, position), exchange));
        }
    }

    /// An exclusive queue has ended with its connection.
    fn queue(&mut self, queue: version1::Queue, clock: u64) -> Result<(), Malformed> {
        let new = queue.subscription.ok_or(Malformed)?;
        if queue.owner == 0 {
            let (first, old) = self.queues.entry(QueueId(new.id)).or_insert((clock, new.clone()));
            *first = clock.min(*first);
            (old.epoch, old.home) = (old.epoch, old.home).max((new.epoch, new.home));
            if new.applied_version > old.applied_version {
                (old.applied_version, old.applied) = (new.applied_version, new.applied);
            }
        }
        Ok(())
    }

    fn checkpoint(
        &mut self,
        new: Checkpoint,
        origin: Origin,
        seen: Vector,
    ) -> Result<(), Malformed> {
        let saved = self.checkpoints.entry(QueueId(new.queue)).or_default();
        let rank = (new.epoch, new.sequence, origin);
        if rank <= saved.rank || !new.full && (saved.rank.0, saved.rank.2) != (new.epoch, origin) {
            return Ok(());
        } else if new.full {
            *saved = Saved {
                window: new.window,
                handover: new.last.then_some(seen),
                ..Saved::default()
            };
        }
        let [added, removed, sent, unsent] = [&new.added, &new.removed, &new.sent, &new.unsent]
            .map(|it| PositionSet::from_proto(it));
        let removed = removed?;
        saved.sent.remove_all(&unsent?);
        for (set, added) in [(&mut saved.pending, added?), (&mut saved.sent, sent?)] {
            set.remove_all(&removed);
            set.add_all(&added);
        }
        (saved.rank, saved.state) = (rank, new.state.unwrap_or_default());
        saved.window = saved.window.and(new.window);
        Ok(())
    }
}
