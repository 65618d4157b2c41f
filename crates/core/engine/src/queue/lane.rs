//! Messages in the order of publishing: each origin by offset, and origins merged by clock.

use std::{collections::BTreeMap, mem};

use topicmesh_log::Origin;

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
    clocks: BTreeMap<Origin, (Span, u64)>,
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
    }

    pub fn add_all(&mut self, positions: &PositionSet) {
        self.positions.add_all(positions);
        self.len = self.positions.len();
    }

    pub fn remove(&mut self, span: Span) {
        self.len -= self.positions.remove(span);
        if self.is_empty() {
            self.clocks.clear();
        }
    }

    pub fn take(&mut self) -> PositionSet {
        mem::take(self).positions
    }

    /// `None` while a message that may come first is being read or repaired.
    pub fn first(&mut self, log: &mut Reader) -> Option<Position> {
        if self.positions.has_one_origin() {
            self.positions.firsts().next()
        } else {
            self.earliest(log)
        }
    }

    /// `None` while it, or a message that may come before it, is being read or repaired.
    pub fn head(&mut self, log: &mut Reader) -> Option<Head> {
        let first = self.first(log)?;
        match log.fetch(first) {
            Fetched::Here(stored) => {
                let span = self.positions.spans_within(stored.reach()).next()?;
                Some(Head::Messages(stored, span))
            }
            Fetched::Gone(span) => self.positions.spans_within(span).next().map(Head::Gone),
            Fetched::Reading | Fetched::Later => None,
        }
    }

    fn earliest(&mut self, log: &mut Reader) -> Option<Position> {
        let clock_of = |first: Position| {
            let known = self.clocks.get(&first.origin).filter(|(span, _)| span.contains(first));
            if let Some(&(_, clock)) = known {
                return Some((clock, first));
            }
            match log.fetch(first) {
                Fetched::Here(stored) => {
                    let clock = stored.batch.header().clock;
                    self.clocks.insert(first.origin, (stored.reach(), clock));
                    Some((clock, first))
                }
                Fetched::Gone(_) => Some((0, first)),
                Fetched::Reading | Fetched::Later => None,
            }
        };
        self.positions.firsts().map(clock_of).min()?.map(|(_, first)| first)
    }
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

    /// At least the next `count` messages, and at most that many of each origin and priority.
    pub fn upcoming(&self, count: u64) -> PositionSet {
        let mut upcoming = PositionSet::default();
        for lane in self.lanes.iter().rev() {
            upcoming.add_all(&lane.positions.lowest(count));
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
