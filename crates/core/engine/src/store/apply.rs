//! Applying every origin's batches to the tables. Applying never writes.

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::{Batch, Header, Lookup, Origin};
use topicmesh_proto::records::control::Kind;

use super::{Destinations, Event, Store, events::Router};
use crate::{
    Message, Position,
    message::{has_last_value, is_message},
    record::{decode_control, flags},
    router::{EdgeId, Words},
    tables::{Change, last_values::Entry},
};

/// What is in the log and not yet applied.
#[derive(Default)]
pub(super) struct Backlog {
    origins: VecDeque<Origin>,
    /// A batch that is applied up to the record with this index.
    paused: Option<(Arc<Batch>, usize)>,
}

impl Backlog {
    pub fn add(&mut self, origin: Origin) {
        if !self.origins.contains(&origin) {
            self.origins.push_back(origin);
        }
    }
}

impl Store {
    /// Applies the log up to the next event. For a record of another shard, the tables are then as
    /// that record left them. `routes` is false while no queue lives here, which saves the routing.
    #[inline]
    pub fn poll_event(&mut self, routes: bool) -> Option<Event> {
        loop {
            let Self { routing, tables, dialect, events, .. } = self;
            let event = events.pop(routes, &mut Router { routing, tables, dialect: &**dialect });
            if event.is_some() || !self.apply_next(true) {
                return event;
            }
        }
    }

    /// Whether every record that can be applied has been, and every event has been polled.
    pub fn is_handed_on(&self) -> bool {
        self.backlog.origins.is_empty() && self.backlog.paused.is_none() && self.events.is_empty()
    }

    /// Where the message would go if it were written at `position`, which is in a draft or next in
    /// the open batch.
    #[inline]
    pub fn route(&mut self, message: &Message<'_>, position: Position) -> Destinations<'_> {
        self.routing.route_new(message, position, &self.tables, &*self.dialect)
    }

    /// As [`publish`](Self::publish), for a caller that must know now where the message goes.
    #[inline]
    pub fn publish_routed(&mut self, message: &Message<'_>) -> Destinations<'_> {
        let position = self.next_position();
        self.publish(message);
        self.routing.route_new(message, position, &self.tables, &*self.dialect);
        self.routing.keep(position)
    }

    /// Has all that the log holds beyond the tables applied, as the events are polled.
    pub(super) fn apply_all_origins(&mut self) {
        self.routing.forget_all();
        self.backlog.origins = self.log.ends().keys().copied().collect();
    }

    /// Applies at once, so that a writer finds its own records in the tables.
    pub(super) fn apply_backlog(&mut self) {
        assert!(self.backlog.paused.is_none(), "a part has written while it handled an event");
        while self.apply_next(false) {}
    }

    /// False if there is nothing to apply. If it `pauses`, no control record is applied while an
    /// event waits, and nothing after a control record that makes one.
    #[inline]
    fn apply_next(&mut self, pauses: bool) -> bool {
        let Some((batch, from)) = self.backlog.paused.take().or_else(|| self.next_batch()) else {
            return false;
        };
        let (header, mut index) = (batch.header(), from);
        self.tables.clock = self.tables.clock.max(header.clock);
        loop {
            index = self.apply_messages(&batch, index);
            if index == batch.len() {
                self.end_batch(header);
                return true;
            } else if !pauses || self.events.is_empty() {
                let position = Position { origin: header.origin, offset: batch.offset(index) };
                self.apply_control(batch.record(index), position, header.clock);
                index += 1;
            }
            if pauses && !self.events.is_empty() {
                self.backlog.paused = Some((batch, index));
                return true;
            }
        }
    }

    /// An origin is applied in order, so one with a hole waits until that is mended.
    fn next_batch(&mut self) -> Option<(Arc<Batch>, usize)> {
        while let Some(&origin) = self.backlog.origins.front() {
            let applied = self.tables.applied.end(origin);
            if applied < self.log.end(origin)
                && let Lookup::Found(batch) = self.log.read(origin, applied)
            {
                let from = batch.seek(applied);
                return Some((batch, from));
            }
            self.backlog.origins.pop_front();
        }
        None
    }

    /// Gives the index of the next control record, or of the batch's end.
    fn apply_messages(&mut self, batch: &Arc<Batch>, from: usize) -> usize {
        let (mut first, mut index) = (from, from);
        while index < batch.len() && is_message(batch.record(index)) {
            // Subscribers may have the newer value already, so a superseded one goes to no queue.
            if has_last_value(batch.record(index)) && !self.apply_last_value(batch, index) {
                self.events.push_messages(batch, first..index);
                first = index + 1;
            }
            index += 1;
        }
        self.events.push_messages(batch, first..index);
        index
    }

    /// False for a value that a newer one has superseded.
    fn apply_last_value(&mut self, batch: &Batch, index: usize) -> bool {
        let Some(message) = Message::decode(batch.record(index)) else { return true };
        let (Some(value), header) = (message.last_value, batch.header()) else { return true };
        let position = Position { origin: header.origin, offset: batch.offset(index) };
        let published_ms = || self.clocks.published_ms(header);
        let expires_ms = message.ttl_ms.map(|ttl_ms| published_ms().saturating_add(ttl_ms));
        let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
        self.tables.last_values.write(value.key, entry, Words::of_keys(message.keys()))
    }

    fn end_batch(&mut self, header: &Header) {
        self.tables.applied.raise(header.origin, header.end);
        if header.flags & flags::SIGNIFICANT != 0 {
            self.tables.significant.raise(header.origin, header.end);
        }
        if header.origin != self.origin {
            self.journal.owes_witness |= header.flags & flags::WITNESSED != 0;
            if header.flags & flags::AWAITED != 0 {
                self.events.push(Event::Awaited(header.origin));
            }
        }
    }

    fn apply_control(&mut self, record: &[u8], position: Position, clock: u64) {
        self.tables.applied.raise(position.origin, position.offset);
        self.routing.forget_all();
        let kind = decode_control(record)
            .inspect(|kind| tracing::trace!(%position, clock, ?kind, "applied"));
        if matches!(kind, Ok(Kind::Progress(_))) {
            self.events.push(Event::FsyncReported);
        }
        match kind.and_then(|kind| self.tables.apply(position, clock, kind)) {
            Ok(None) => {}
            Ok(Some(change)) => {
                if position.origin != self.origin {
                    self.note_foreign(&change);
                }
                self.events.push(Event::Changed(position, change));
            }
            Err(_) => {
                tracing::error!(%position, "cannot read a control record; is a later release running beside this one?");
                self.events.push(Event::Unreadable);
            }
        }
    }

    /// Notes what this origin must [`witness`](Self::witness) of another shard's change.
    fn note_foreign(&mut self, change: &Change) {
        let ended: &[EdgeId] = match change {
            Change::Unbound(ended) | Change::Deleted(_, ended) => ended,
            _ => return,
        };
        self.journal.owes_witness |= matches!(change, Change::Unbound(_));
        // A home that hears late of a binding's end would keep a message from the alternate exchange,
        // and nobody would get it. So each origin repeats the end, ahead of its own messages.
        if self.tables.router.has_alternates() {
            self.journal.echoes.extend(ended);
        }
    }
}
