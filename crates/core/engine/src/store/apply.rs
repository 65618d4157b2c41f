//! Applying every origin's batches to the tables, each after all that its writer had applied.
//! Applying never writes.

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::{Batch, Header, Lookup, Origin};

use super::{Destinations, Event, Store, events::Router};
use crate::{
    Dialect, Message, Position, Refusal, delay,
    message::{has_last_value, is_message},
    record::{check_preface, decode_control, flags},
    router::Words,
    tables::last_values::{Entry, Written},
};

/// What is in the log and not yet applied.
#[derive(Default)]
pub(super) struct Backlog {
    origins: VecDeque<Origin>,
    /// Their next batch waits for another origin. Only a start or damage leaves any here.
    blocked: Vec<Origin>,
    /// A record that this release does not know. Nothing is applied from then on.
    pub unknown: Option<Position>,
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
            if event.is_some() || !self.apply_next(true) && self.events.is_empty() {
                return event;
            }
        }
    }

    /// Whether every record that can be applied has been, and every event has been polled.
    pub fn is_handed_on(&self) -> bool {
        self.backlog.origins.is_empty() && self.backlog.paused.is_none() && self.events.is_empty()
    }

    /// Where the message would go if it were written now.
    #[inline]
    pub fn route(&mut self, message: &Message<'_>) -> Destinations<'_> {
        self.routing.route_new(message, &self.tables, &*self.dialect)
    }

    /// As [`publish`](Self::publish), for a caller that must know now where the message goes.
    #[inline]
    pub fn publish_routed(&mut self, message: &Message<'_>) -> Destinations<'_> {
        let position = self.next_position();
        self.publish(message);
        self.routing.route_new(message, &self.tables, &*self.dialect);
        self.routing.keep(position)
    }

    /// See [`delay::by_header`].
    pub fn delay_by_header<'a>(
        &self,
        message: &Message<'a>,
        only: &'a mut Vec<u8>,
    ) -> Result<Message<'a>, Refusal> {
        match self.tables.exchanges.any_delays() {
            true => delay::by_header(message, &self.tables, &*self.dialect, only),
            false => Ok(*message),
        }
    }

    pub fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }

    /// Has all that the log holds beyond the tables applied, as the events are polled.
    pub(super) fn apply_all_origins(&mut self) {
        self.routing.forget_all();
        self.backlog.blocked.clear();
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
        loop {
            index = self.apply_messages(&batch, index);
            if index == batch.len() {
                self.end_batch(header);
                return true;
            } else if !pauses || self.events.is_empty() {
                let position = Position { origin: header.origin, offset: batch.offset(index) };
                if !self.apply_control(batch.record(index), position, header.clock) {
                    return true;
                }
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
                && self.backlog.unknown.is_none()
                && self.old_tables.is_none()
                // A batch is applied as it comes, so only a start or a repair finds it on the disk.
&& let Lookup::Found(batch) = self.log.inner.read_blocking(origin, applied)
                && self.begin_batch(&batch)
            {
                let from = batch.seek(applied);
                return Some((batch, from));
            }
            self.backlog.origins.pop_front();
        }
        None
    }

    /// False if the batch must wait.
    fn begin_batch(&mut self, batch: &Batch) -> bool {
        let Header { origin, first: offset, clock, .. } = *batch.header();
        let Ok(preface) = check_preface(batch) else {
            self.meet_unknown(Position { origin, offset });
            return false;
        };
        let mut after = preface.after.iter().map(|&end| Position::from(end));
        if let Some(end) = after.find(|end| end.offset > self.tables.applied.end(end.origin)) {
            // A batch is appended after all that it names, so if the log lacks that, it was damaged.
            self.log.inner.expect(end.origin, end.offset);
            self.backlog
                .blocked
                .extend((!self.backlog.blocked.contains(&origin)).then_some(origin));
            return false;
        }
        let tables = &mut self.tables;
        tables.writers.begin_batch(Position { origin, offset }, &preface.after);
        tables.clock = tables.clock.max(clock);
        tables.era = tables.era.max(preface.epoch);
        tables.topology = tables.topology.max(preface.topology);
        true
    }

    /// Gives the index of the next control record, or of the batch's end.
    fn apply_messages(&mut self, batch: &Arc<Batch>, from: usize) -> usize {
        let (mut first, mut index, mut replacements) = (from, from, Vec::new());
        while index < batch.len() && is_message(batch.record(index)) {
            if has_last_value(batch.record(index)) {
                match self.apply_last_value(batch, index) {
                    // Subscribers may have the newer value already, so a superseded one goes to no
                    // queue.
                    Written::Late => {
                        self.events.push_messages(batch, first..index);
                        first = index + 1;
                    }
                    Written::New => {}
                    Written::Over(replacement) => replacements.push(replacement),
                }
            }
            index += 1;
        }
        self.events.push_messages(batch, first..index);
        if !replacements.is_empty() {
            self.events.push(Event::Replaced(replacements));
        }
        index
    }

    fn apply_last_value(&mut self, batch: &Batch, index: usize) -> Written {
        let Some(message) = Message::decode(batch.record(index)) else { return Written::New };
        let (Some(value), header) = (message.last_value, batch.header()) else {
            return Written::New;
        };
        let position = Position { origin: header.origin, offset: batch.offset(index) };
        let published_ms = || self.clocks.published_ms(header);
        let expires_ms = message.ttl_ms.map(|ttl_ms| published_ms().saturating_add(ttl_ms));
        let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
        if !self.tables.vhosts.contains(message.vhost) {
            return Written::Late;
        }
        self.tables.last_values.of_mut(message.vhost).write(
            value.key,
            entry,
            Words::of_keys(message.keys()),
        )
    }

    fn end_batch(&mut self, header: &Header) {
        self.tables.applied.raise(header.origin, header.end);
        if header.flags & flags::SIGNIFICANT != 0 {
            self.tables.significant.raise(header.origin, header.end);
        }
        while let Some(origin) = self.backlog.blocked.pop() {
            self.backlog.add(origin);
        }
        if header.origin != self.origin {
            self.journal.unsaid.raise(header.origin, header.end);
            if header.flags & flags::AWAITED != 0 {
                self.events.push(Event::Awaited(header.origin));
            }
        }
    }

    /// False for a record that this release does not know.
    fn apply_control(&mut self, record: &[u8], position: Position, clock: u64) -> bool {
        self.tables.applied.raise(position.origin, position.offset);
        self.routing.forget_all();
        let kind = decode_control(record)
            .inspect(|kind| tracing::trace!(%position, clock, ?kind, "applied"));
        match kind.and_then(|kind| self.tables.apply(position, clock, kind)) {
            Ok(None) => {}
            Ok(Some(change)) => self.events.push(Event::Changed(position, change)),
            Err(_) => self.meet_unknown(position),
        }
        self.backlog.unknown.is_none()
    }

    pub(super) fn meet_unknown(&mut self, record: Position) {
        self.backlog.unknown = Some(record);
        self.events.push(Event::Unknown(record));
    }
}
