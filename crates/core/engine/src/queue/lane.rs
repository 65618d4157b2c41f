//! Messages in the order of publishing: each origin by offset, and origins merged by clock.
//! One that was delayed, or has replaced another, is put among those by a time of its own.

use std::{collections::BTreeMap, mem};

use topicmesh_log::Origin;

use super::timetable::Timetable;
use crate::{
    Position, Stored,
    position::{PositionSet, Span},
    store::{Fetched, Reader},
};

#[derive(Debug, Default)]
pub(crate) struct Lane {
    positions: PositionSet,
    len: u64,
    /// The batch at the head of each origin, and its clock, so that a backlog over many origins
    /// does not read them all for each run.
    clocks: Clocks,
    /// While any message has a time of its own.
    split: Option<Box<Split>>,
}

type Clocks = BTreeMap<Origin, (Span, u64)>;

/// A lane's messages, by what gives them their place.
#[derive(Debug)]
struct Split {
    by_clock: PositionSet,
    by_time: Timetable,
}

pub(crate) enum Head {
    /// The first message, and those of the lane that follow it directly in its batch.
    Messages(Stored, Span),
    /// These were collected, so somebody has settled them.
    Gone(Span),
}

impl Lane {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn positions(&self) -> &PositionSet {
        &self.positions
    }

    pub fn insert(&mut self, span: Span) {
        self.len += self.positions.insert(span);
        self.split.iter_mut().for_each(|split| _ = split.by_clock.insert(span));
    }

    /// Puts messages where those are that were published at this time.
    pub fn insert_at(&mut self, time_ms: u64, span: Span) {
        let new =
            || Box::new(Split { by_clock: self.positions.clone(), by_time: Timetable::default() });
        let split = self.split.get_or_insert_with(new);
        split.by_clock.remove(span);
        split.by_time.insert(time_ms, span);
        self.len += self.positions.insert(span);
    }

    /// Those that have a time of their own.
    pub fn timed(&self) -> Option<&PositionSet> {
        self.split.as_ref().map(|split| split.by_time.positions())
    }

    pub fn timetable_bytes(&self) -> u64 {
        self.split.as_ref().map_or(0, |split| split.by_time.memory_bytes())
    }

    pub fn add_all(&mut self, positions: &PositionSet) {
        self.positions.add_all(positions);
        self.len = self.positions.len();
        self.split.iter_mut().for_each(|split| split.by_clock.add_all(positions));
    }

    /// Returns how many were there.
    pub fn remove(&mut self, span: Span) -> u64 {
        let removed = self.positions.remove(span);
        self.len -= removed;
        if let Some(split) = &mut self.split {
            split.by_clock.remove(span);
            split.by_time.remove(span);
            self.split.take_if(|split| split.by_time.len() == 0);
        }
        if self.is_empty() {
            self.clocks.clear();
        }
        removed
    }

    pub fn take(&mut self) -> PositionSet {
        mem::take(self).positions
    }

    /// `None` while a message that may come first is being read or repaired.
    pub fn first(&mut self, log: &mut Reader) -> Option<Position> {
        self.next_run(log).map(Span::first)
    }

    /// `None` while it, or a message that may come before it, is being read or repaired.
    pub fn head(&mut self, log: &mut Reader) -> Option<Head> {
        let run = self.next_run(log)?;
        let positions = match &self.split {
            Some(split) if split.by_clock.contains(run.first()) => &split.by_clock,
            _ => &self.positions,
        };
        let within =
            |span: Span| positions.spans_within(Span { end: span.end.min(run.end), ..span }).next();
        match log.fetch(run.first()) {
            Fetched::Here(stored) => {
                within(stored.reach()).map(|span| Head::Messages(stored, span))
            }
            Fetched::Gone(span) => within(span).map(Head::Gone),
            Fetched::Reading | Fetched::Later => None,
        }
    }

    /// Starts with the first message, and ends no later than those that go along with it.
    fn next_run(&mut self, log: &mut Reader) -> Option<Span> {
        let from = |first: Position| Span { end: u64::MAX, ..first.span() };
        let Some(split) = &mut self.split else {
            return match self.positions.has_one_origin() {
                true => self.positions.firsts().next().map(from),
                false => {
                    earliest(&self.positions, &mut self.clocks, log).map(|(_, first)| from(first))
                }
            };
        };
        let (time_ms, timed) = split.by_time.first()?;
        if split.by_clock.is_empty() {
            return Some(timed);
        }
        let (clock, first) = earliest(&split.by_clock, &mut self.clocks, log)?;
        Some(if time_ms <= clock / 1000 { timed } else { from(first) })
    }

    /// At least the next `count` messages.
    fn upcoming(&self, count: u64) -> PositionSet {
        let Some(split) = &self.split else { return self.positions.lowest(count) };
        let (mut upcoming, mut timed, mut len) =
            (split.by_clock.lowest(count), split.by_time.iter(), 0);
        while len < count
            && let Some((_, span)) = timed.next()
        {
            len += upcoming.insert(span.take(count - len));
        }
        upcoming
    }
}

/// The message whose batch has the lowest clock, with that clock.
fn earliest(
    positions: &PositionSet,
    clocks: &mut Clocks,
    log: &mut Reader,
) -> Option<(u64, Position)> {
    let clock_of = |first: Position| {
        let known = clocks.get(&first.origin).filter(|(span, _)| span.contains(first));
        if let Some(&(_, clock)) = known {
            return Some((clock, first));
        }
        match log.fetch(first) {
            Fetched::Here(stored) => {
                let clock = stored.batch.header().clock;
                clocks.insert(first.origin, (stored.reach(), clock));
                Some((clock, first))
            }
            Fetched::Gone(_) => Some((0, first)),
            Fetched::Reading | Fetched::Later => None,
        }
    };
    positions.firsts().map(clock_of).min()?
}

/// Cuts messages into runs of one origin each, in the order in which a lane would give them. What
/// cannot be read now, or would make more than `limit` runs, comes last as one more.
pub(super) fn runs(positions: PositionSet, limit: usize, log: &mut Reader) -> Vec<PositionSet> {
    let (mut lane, mut runs) = (Lane::default(), Vec::new());
    lane.add_all(&positions);
    while runs.len() < limit
        && !lane.positions.has_one_origin()
        && let Some(Head::Messages(_, span) | Head::Gone(span)) = lane.head(log)
    {
        lane.remove(span);
        runs.push([span].into_iter().collect());
    }
    runs.push(lane.take());
    runs
}

/// The first of these messages, in the order in which a lane would give them.
pub(crate) fn oldest(positions: &PositionSet, limit: usize, log: &mut Reader) -> Vec<Position> {
    let (mut lane, mut oldest) = (Lane::default(), Vec::new());
    lane.add_all(positions);
    while oldest.len() < limit
        && let Some(head) = lane.head(log)
    {
        let (Head::Messages(_, span) | Head::Gone(span)) = head;
        lane.remove(span);
        if let Head::Messages(..) = head {
            oldest.extend(span.positions().take(limit - oldest.len()));
        }
    }
    oldest
}

/// The messages that the next consumer could have, by priority.
#[derive(Debug, Default)]
pub(crate) struct Ready {
    lanes: Vec<Lane>,
    /// Of the bodies. Kept only for a queue that limits them.
    pub size_bytes: u64,
}

impl Ready {
    pub fn len(&self) -> u64 {
        self.lanes.iter().map(Lane::len).sum()
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// At least the next `count` messages, and about that many of each origin and priority.
    pub fn upcoming(&self, count: u64) -> PositionSet {
        let mut upcoming = PositionSet::default();
        for lane in self.lanes.iter().rev() {
            upcoming.add_all(&lane.upcoming(count));
            if upcoming.len() >= count {
                break;
            }
        }
        upcoming
    }

    pub fn lane(&mut self, priority: u8) -> &mut Lane {
        if self.lanes.len() <= priority.into() {
            self.lanes.resize_with(usize::from(priority) + 1, Lane::default);
        }
        &mut self.lanes[usize::from(priority)]
    }

    pub fn first(&mut self, log: &mut Reader) -> Option<Position> {
        self.lanes.iter_mut().rfind(|lane| !lane.is_empty())?.first(log)
    }

    pub fn head(&mut self, log: &mut Reader) -> Option<(u8, Head)> {
        let priority = self.lanes.iter().rposition(|lane| !lane.is_empty())?;
        Some((priority as u8, self.lanes[priority].head(log)?))
    }
}
