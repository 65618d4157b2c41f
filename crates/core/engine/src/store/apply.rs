//! Applying every origin's batches to the tables, and routing their messages. Applying never writes.

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::{Batch, Header, Lookup, Origin};
use topicmesh_proto::records::control::Kind;

use super::{Destinations, Store};
use crate::{
    Message, Position, QueueId,
    position::Span,
    record::{decode_control, flags},
    router::{EdgeId, Words},
    tables::{Change, last_values::Entry},
};

/// Applying pauses once this many events wait, since one batch can make one for each of its messages
/// in each queue.
const MAX_EVENTS: usize = 1024;

/// What the other parts of the shard must know about the log.
#[derive(Debug)]
pub(crate) enum Event {
    /// Consecutive messages of one batch go to this queue.
    Routed { queue: QueueId, span: Span, header: Header },
    /// A message has been sent to this queue by its id, as in a redrive.
    Targeted(QueueId),
    /// The control record at this position has changed the tables.
    Changed(Position, Change),
    /// A shard has said how much it has fsynced.
    FsyncReported,
    /// The writer of this origin waits to hear that its batch is applied here.
    Awaited(Origin),
    /// A control record made no sense.
    Unreadable,
    /// The disk has become full, or is no longer.
    DiskChanged,
}

/// What is in the log and not yet applied, and what is applied and not yet polled.
#[derive(Default)]
pub(super) struct Backlog {
    origins: VecDeque<Origin>,
    /// A batch that is applied up to the record with this index.
    paused: Option<(Arc<Batch>, usize)>,
    events: VecDeque<Event>,
}

impl Backlog {
    pub fn add(&mut self, origin: Origin) {
        if !self.origins.contains(&origin) {
            self.origins.push_back(origin);
        }
    }

    pub fn push(&mut self, event: Event) {
        self.events.push_back(event);
    }
}

/// Consecutive messages that go to the same queues, which then cost one event each.
#[derive(Default)]
struct Run {
    span: Option<Span>,
    queues: Vec<QueueId>,
}

impl Run {
    fn end(&mut self, header: &Header, backlog: &mut Backlog) {
        if let Some(span) = self.span.take() {
            let routed = |&queue| Event::Routed { queue, span, header: *header };
            backlog.events.extend(self.queues.iter().map(routed));
        }
    }
}

#[derive(Clone, Copy)]
struct Options {
    routes: bool,
    /// Whether to stop after each control record, and when events pile up.
    pauses: bool,
}

impl Store {
    /// Applies the log up to the next event. For a record of another shard, the tables are then as
    /// that record left them. `routes` is false while no queue lives here, which saves the routing.
    #[inline]
    pub fn poll_event(&mut self, routes: bool) -> Option<Event> {
        while self.backlog.events.is_empty() && self.apply_next(Options { routes, pauses: true }) {}
        self.backlog.events.pop_front()
    }

    /// Whether every record that can be applied has been, and every event has been polled.
    pub fn is_handed_on(&self) -> bool {
        let Backlog { origins, paused, events } = &self.backlog;
        origins.is_empty() && paused.is_none() && events.is_empty()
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
        while self.apply_next(Options { routes: true, pauses: false }) {}
    }

    /// False if there is nothing to apply.
    #[inline]
    fn apply_next(&mut self, options: Options) -> bool {
        let Some((batch, from)) = self.backlog.paused.take().or_else(|| self.next_batch()) else {
            return false;
        };
        self.routing.forget_last();
        match self.apply_records(&batch, from, options) {
            Some(next) => self.backlog.paused = Some((batch, next)),
            None => self.end_batch(batch.header()),
        }
        self.routing.forget_last();
        true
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

    /// Gives the index to go on from, if it has paused.
    fn apply_records(&mut self, batch: &Batch, from: usize, options: Options) -> Option<usize> {
        let header = batch.header();
        self.tables.clock = self.tables.clock.max(header.clock);
        let mut run = Run::default();
        for index in from..batch.len() {
            let position = Position { origin: header.origin, offset: batch.offset(index) };
            let must_pause = match Message::decode(batch.record(index)) {
                Some(message) => {
                    if !self.note_last_value(&message, position, header) {
                        run.end(header, &mut self.backlog);
                    } else if options.routes {
                        self.add_to_run(&message, position, header, &mut run);
                    }
                    self.backlog.events.len() >= MAX_EVENTS
                }
                None => {
                    run.end(header, &mut self.backlog);
                    self.apply_control(batch.record(index), position, header.clock);
                    !self.backlog.events.is_empty()
                }
            };
            if must_pause && options.pauses {
                run.end(header, &mut self.backlog);
                return Some(index + 1);
            }
        }
        run.end(header, &mut self.backlog);
        None
    }

    fn end_batch(&mut self, header: &Header) {
        self.tables.applied.raise(header.origin, header.end);
        if header.flags & flags::SIGNIFICANT != 0 {
            self.tables.significant.raise(header.origin, header.end);
        }
        if header.origin == self.origin {
            self.routing.forget_all();
        } else {
            self.journal.owes_witness |= header.flags & flags::WITNESSED != 0;
            if header.flags & flags::AWAITED != 0 {
                self.backlog.push(Event::Awaited(header.origin));
            }
        }
    }

    /// False for a value that a newer one has superseded. Subscribers may have that already, so this
    /// one goes to no queue.
    #[inline]
    fn note_last_value(
        &mut self,
        message: &Message<'_>,
        position: Position,
        header: &Header,
    ) -> bool {
        let Some(value) = message.last_value else { return true };
        let published_ms = || self.clocks.published_ms(header);
        let expires_ms = message.ttl_ms.map(|ttl_ms| published_ms().saturating_add(ttl_ms));
        let entry = Entry { clock: header.clock, position, removed: !value.retain, expires_ms };
        self.tables.last_values.write(value.key, entry, Words::of_keys(message.keys()))
    }

    #[inline]
    fn add_to_run(
        &mut self,
        message: &Message<'_>,
        position: Position,
        header: &Header,
        run: &mut Run,
    ) {
        if let Some(queue) = message.target {
            self.backlog.push(Event::Targeted(queue));
        }
        let queues = self.routing.route_applied(message, position, &self.tables, &*self.dialect);
        if let Some(queues) = queues.filter(|&queues| run.queues != queues) {
            run.end(header, &mut self.backlog);
            queues.clone_into(&mut run.queues);
        }
        run.span.get_or_insert(position.span()).end = position.offset + 1;
    }

    fn apply_control(&mut self, record: &[u8], position: Position, clock: u64) {
        self.tables.applied.raise(position.origin, position.offset);
        self.routing.forget_all();
        let kind = decode_control(record)
            .inspect(|kind| tracing::trace!(%position, clock, ?kind, "applied"));
        if matches!(kind, Ok(Kind::Progress(_))) {
            self.backlog.push(Event::FsyncReported);
        }
        match kind.and_then(|kind| self.tables.apply(position, clock, kind)) {
            Ok(None) => {}
            Ok(Some(change)) => {
                if position.origin != self.origin {
                    self.note_foreign(&change);
                }
                self.backlog.push(Event::Changed(position, change));
            }
            Err(_) => {
                tracing::error!(%position, "cannot read a control record; is a later release running beside this one?");
                self.backlog.push(Event::Unreadable);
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
