//! Applying every origin's batches to the tables and the queues. Applying never writes.

use std::sync::Arc;

use topicmesh_log::{Batch, Header, Lookup, Origin};

use crate::{
    Message, Position, QueueId,
    position::Span,
    record::{decode_control, flags},
    router::{Query, Words},
    shard::Shard,
    tables::{Change, last_values::Entry},
};

/// Consecutive messages that go to the same queues, which then cost one step each.
#[derive(Default)]
struct RoutedRun<'a> {
    span: Option<Span>,
    queues: Vec<QueueId>,
    /// The exchange and routing key, if any message that has them goes the same way.
    address: Option<(&'a [u8], &'a [u8])>,
}

impl Shard {
    /// Adds a batch that the log wants.
    pub(crate) fn append(&mut self, batch: Arc<Batch>) {
        let header = *batch.header();
        // What a starting shard catches up on is old by any clock.
        if self.is_serving() && header.first == self.log.end(header.origin) {
            self.clocks.note(&header, self.now);
        }
        self.log.append(batch.clone());
        self.note_growth(batch.bytes().len() as u64);
        if header.first == self.tables.applied.end(header.origin) {
            self.apply(&batch);
        }
        if header.end < self.log.end(header.origin) {
            self.absorb(header.origin);
        }
    }

    pub(crate) fn absorb_all(&mut self) {
        for origin in self.log.ends().keys().copied().collect::<Vec<_>>() {
            self.absorb(origin);
        }
    }

    /// Applies what the log has of an origin, up to anything that is missing.
    pub(crate) fn absorb(&mut self, origin: Origin) {
        while self.tables.applied.end(origin) < self.log.end(origin)
            && let Lookup::Found(batch) = self.log.read(origin, self.tables.applied.end(origin))
        {
            self.apply(&batch);
        }
    }

    fn apply(&mut self, batch: &Batch) {
        let header = batch.header();
        self.tables.clock = self.tables.clock.max(header.clock);
        let mut run = RoutedRun::default();
        for index in batch.seek(self.tables.applied.end(header.origin))..batch.len() {
            let position = Position { origin: header.origin, offset: batch.offset(index) };
            if let Some(message) = Message::decode(batch.record(index)) {
                self.apply_message(&message, position, header, &mut run);
            } else {
                self.flush_run(&mut run, header);
                run.address = None;
                self.apply_control(batch.record(index), position, header.clock);
            }
        }
        self.flush_run(&mut run, header);
        self.tables.applied.raise(header.origin, header.end);
        if header.flags & flags::SIGNIFICANT != 0 {
            self.tables.significant.raise(header.origin, header.end);
        }
        self.journal.owes_witness |=
            header.flags & flags::WITNESSED != 0 && header.origin != self.origin;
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
        run: &mut RoutedRun<'a>,
    ) {
        if let Some(value) = message.last_value {
            let expires_ms = message
                .ttl_ms
                .map(|ttl_ms| self.clocks.published_ms(header).saturating_add(ttl_ms));
            let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
            if !self.tables.last_values.write(value.key, entry, Words::of_keys(message.keys())) {
                // Subscribers may already have the newer value.
                return self.flush_run(run, header);
            }
        }
        if self.homes.live.is_empty() {
            return;
        }
        if let Some(queue) = message.target {
            // A queue that was kept only for its dead letters must not go as soon as they are redriven.
            self.note_use(queue, true);
        }
        let address = Some((message.exchange, message.routing_key));
        if run.address != address || message.target.is_some() || !message.extra_keys.is_empty() {
            let query = Query::new(message, position);
            self.tables.router.route(
                &query,
                &self.tables.writers,
                &*self.dialect,
                &mut self.routes,
            );
            run.address = address.filter(|_| !self.routes.particular);
            if run.queues != self.routes.queues {
                self.flush_run(run, header);
                run.queues.clone_from(&self.routes.queues);
            }
        }
        run.span.get_or_insert(position.span()).end = position.offset + 1;
    }

    fn flush_run(&mut self, run: &mut RoutedRun<'_>, header: &Header) {
        if let Some(span) = run.span.take() {
            run.queues
                .iter()
                .for_each(|&queue| self.homes.arrive(queue, span, header, &self.tables.writers));
        }
    }

    fn apply_control(&mut self, record: &[u8], position: Position, clock: u64) {
        self.tables.applied.raise(position.origin, position.offset);
        let kind = decode_control(record)
            .inspect(|kind| tracing::trace!(%position, clock, ?kind, "applied"));
        match kind.and_then(|kind| self.tables.apply(position, clock, kind)) {
            Ok(None) => {}
            Ok(Some(Change::Bound(edge))) => self.bound(edge),
            Ok(Some(Change::Unbound(ended))) => {
                self.journal.owes_witness |= position.origin != self.origin;
                self.unbound(position);
                self.note_ended(position, ended);
            }
            Ok(Some(Change::Placed(queue))) => {
                self.note_placement(queue);
                self.place(queue);
                self.relink(queue);
                self.requests.nudge();
            }
            Ok(Some(Change::Deleted(queue, ended))) => {
                self.note_ended(position, ended);
                self.homes.remove(queue);
                self.replays.remove(queue);
                self.lapses.forget(queue);
                self.cancel_consumers_of(queue);
                self.requests.owners.remove(queue);
            }
            Ok(Some(Change::Settled(queue, positions))) => {
                self.homes.settled_by(queue, position, &positions)
            }
            Ok(Some(Change::Checkpointed(queues))) if position.origin != self.origin => {
                for (queue, epoch) in queues {
                    self.homes.note_rival(queue, epoch);
                    // A shard that took itself for the home may have been told of a use.
                    self.note_use(queue, false);
                }
            }
            Ok(Some(Change::Checkpointed(_))) => {}
            Ok(Some(Change::Declared { queue, passive })) => self.note_use(queue, !passive),
            Ok(Some(Change::RowsRemoved(queue))) => _ = self.homes.touch(queue),
            Err(_) => {
                tracing::error!(%position, "cannot read a control record; is a later release running beside this one?");
                self.counters.lost_records += 1;
            }
        }
    }
}
