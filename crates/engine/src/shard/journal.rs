//! Writing this shard's origin, and applying every origin to the tables and the queues.
//!
//! What is written is applied at once, before it is on disk. Applying never writes.

use std::{mem, sync::Arc};

use topicmesh_log::{Batch, BatchBuilder, Header, Lookup, Origin};
use topicmesh_proto::records::{Seen, control::Kind};

use super::Shard;
use crate::{
    Message, Position, QueueId,
    position::{Span, Vector},
    record::{decode_control, encode_control, flags},
    router::Query,
    tables::{Change, last_values::Entry},
};

#[derive(Default)]
pub(super) struct Pen {
    builder: BatchBuilder,
    flags: u8,
    /// Where the open batch starts.
    first: u64,
    /// What this origin's records have said that it applied and holds.
    pub seen: Vector,
    pub held: Vector,
    /// Another origin's unbind has been applied since the last `Seen`.
    has_seen_unbind: bool,
}

impl Pen {
    pub fn next_offset(&self) -> u64 {
        self.first + self.builder.len() as u64
    }

    pub fn open_bytes(&self) -> usize {
        self.builder.size_bytes()
    }

    #[inline]
    pub fn push_message(&mut self, message: &Message<'_>) {
        self.flags |= flags::of(message);
        self.builder.push(|out| message.encode(out));
    }

    pub fn push_control(&mut self, flags: u8, kind: Kind) {
        self.flags |= flags;
        self.builder.push(|out| encode_control(kind, out));
    }
}

/// Consecutive messages that go to the same queues, which then cost one step each.
#[derive(Default)]
struct Convoy<'a> {
    span: Option<Span>,
    queues: Vec<QueueId>,
    /// The exchange and routing key, if any message that has them goes the same way.
    address: Option<(&'a [u8], &'a [u8])>,
}

impl Shard {
    /// Writes records as a batch of their own.
    pub(super) fn write(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) {
        self.seal();
        records.into_iter().for_each(|record| self.pen.push_control(flags, record));
        self.seal();
    }

    /// Writes a change of topology, after the `Seen` where its bindings start.
    pub(super) fn write_topology(&mut self, records: impl IntoIterator<Item = Kind>) {
        let seen = self.seen();
        self.write(flags::SIGNIFICANT | flags::AWAITED, [seen].into_iter().chain(records));
    }

    /// The caller must write this before anything else.
    pub(super) fn seen(&mut self) -> Kind {
        self.seal();
        let applied = self.pen.seen.catch_up(&self.tables.applied.0);
        Kind::Seen(Seen { applied, unbinds: mem::take(&mut self.pen.has_seen_unbind) })
    }

    /// Says all that is applied, where earlier records of this origin may not have.
    pub(super) fn whole_seen(&mut self) -> Kind {
        (self.pen.seen, self.pen.held, self.pen.has_seen_unbind) =
            (Vector::default(), Vector::default(), true);
        self.seen()
    }

    /// Ends the bindings that others have unbound, for what is published here from now on.
    pub(super) fn acknowledge_unbinds(&mut self) {
        if self.pen.has_seen_unbind && self.is_serving() {
            let seen = self.seen();
            self.write(0, [seen]);
        }
    }

    pub(super) fn seal(&mut self) {
        if self.pen.builder.is_empty() {
            return;
        }
        let header = Header {
            origin: self.origin,
            first: self.pen.first,
            end: self.pen.next_offset(),
            clock: self.now.wall_us.max(self.tables.clock + 1),
            time_ms: self.now.wall_ms(),
            flags: mem::take(&mut self.pen.flags),
        };
        self.pen.first = header.end;
        let batch = Arc::new(self.pen.builder.finish(header));
        self.confirms.sealed(&batch);
        self.append(batch);
    }

    /// Adds a batch that the log wants.
    pub(super) fn append(&mut self, batch: Arc<Batch>) {
        let header = *batch.header();
        self.log.append(batch.clone());
        self.note_growth(batch.bytes().len() as u64);
        if header.first == self.tables.applied.end(header.origin) {
            self.apply(&batch);
        }
        if header.end < self.log.end(header.origin) {
            self.absorb(header.origin);
        }
    }

    pub(super) fn absorb_all(&mut self) {
        for origin in self.log.ends().keys().copied().collect::<Vec<_>>() {
            self.absorb(origin);
        }
    }

    /// Applies what the log has of an origin, up to anything that is missing.
    pub(super) fn absorb(&mut self, origin: Origin) {
        while self.tables.applied.end(origin) < self.log.end(origin)
            && let Lookup::Found(batch) = self.log.read(origin, self.tables.applied.end(origin))
        {
            self.apply(&batch);
        }
    }

    fn apply(&mut self, batch: &Batch) {
        let header = batch.header();
        self.tables.clock = self.tables.clock.max(header.clock);
        let mut convoy = Convoy::default();
        for index in batch.seek(self.tables.applied.end(header.origin))..batch.len() {
            let position = Position { origin: header.origin, offset: batch.offset(index) };
            if let Some(message) = Message::decode(batch.record(index)) {
                self.apply_message(&message, position, header, &mut convoy);
            } else {
                self.unload(&mut convoy, header);
                convoy.address = None;
                self.apply_control(batch.record(index), position, header.clock);
            }
        }
        self.unload(&mut convoy, header);
        self.tables.applied.raise(header.origin, header.end);
        if header.flags & flags::SIGNIFICANT != 0 {
            self.tables.significant.raise(header.origin, header.end);
        }
        if header.flags & flags::AWAITED != 0 {
            self.peers.owe_status_to(header.origin);
        }
    }

    #[inline]
    fn apply_message<'a>(
        &mut self,
        message: &Message<'a>,
        position: Position,
        header: &Header,
        convoy: &mut Convoy<'a>,
    ) {
        if let Some(value) = message.last_value {
            let expires_ms = message.ttl_ms.map(|ttl_ms| header.time_ms.saturating_add(ttl_ms));
            let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
            if !self.tables.last_values.write(value.key, entry) {
                // Subscribers may already have the newer value.
                return self.unload(convoy, header);
            }
        }
        if self.homes.live.is_empty() {
            return;
        }
        let address = Some((message.exchange, message.routing_key));
        if convoy.address != address || message.target.is_some() || !message.extra_keys.is_empty() {
            let is_last_value = message.last_value.is_some_and(|value| value.retain);
            let query = Query { message, position, is_last_value, uses: &|_| true };
            self.tables.router.route(
                &query,
                &self.tables.writers,
                &*self.dialect,
                &mut self.routes,
            );
            convoy.address = address.filter(|_| !self.routes.particular);
            if convoy.queues != self.routes.queues {
                self.unload(convoy, header);
                convoy.queues.clone_from(&self.routes.queues);
            }
        }
        convoy.span.get_or_insert(position.span()).end = position.offset + 1;
    }

    fn unload(&mut self, convoy: &mut Convoy<'_>, header: &Header) {
        if let Some(span) = convoy.span.take() {
            convoy.queues.iter().for_each(|&queue| self.homes.arrive(queue, span, header));
        }
    }

    fn apply_control(&mut self, record: &[u8], position: Position, clock: u64) {
        self.tables.applied.raise(position.origin, position.offset);
        match decode_control(record).and_then(|kind| self.tables.apply(position, clock, kind)) {
            Ok(None) => {}
            Ok(Some(Change::Bound(edge))) => self.bound(edge),
            Ok(Some(Change::Unbound)) => self.pen.has_seen_unbind |= position.origin != self.origin,
            Ok(Some(Change::Placed(queue))) => {
                self.note_placement(queue);
                self.place(queue);
                self.retether(queue);
                self.requests.nudge();
            }
            Ok(Some(Change::Deleted(queue))) => {
                self.homes.remove(queue);
                self.replays.remove(queue);
                self.cancel_consumers_of(queue);
                self.requests.owners.remove(queue);
            }
            Ok(Some(Change::Settled(queue, positions))) => {
                self.homes.settled_by(queue, position, &positions)
            }
            Ok(Some(Change::Checkpointed(queues))) if position.origin != self.origin => {
                queues.into_iter().for_each(|(queue, epoch)| self.homes.note_rival(queue, epoch));
            }
            Ok(Some(Change::Checkpointed(_))) => {}
            Err(_) => {
                tracing::error!(%position, "cannot read a control record; is a later release running beside this one?");
                self.counters.lost_records += 1;
            }
        }
    }
}
