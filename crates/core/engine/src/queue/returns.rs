//! How often each message has come back from consumers, and why.

use std::collections::BTreeMap;

use topicmesh_proto::records;

use crate::position::{PositionSet, Span};

/// However low the delivery limit, one crash beside other messages proves too little.
const MIN_SUSPICIOUS_CRASHES: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Returns {
    /// Those that count toward the delivery limit. Only they are checkpointed.
    pub failures: Tally,
    /// Those that count toward the backoff: the failures, and releases.
    pub refusals: Tally,
    /// Crashes of a consumer that held other messages too.
    pub crashes: Tally,
}

impl Returns {
    /// How often the span's first message has failed and whether it is a suspect, with the part of
    /// the span for which that is so. Holding suspects alone slows a consumer, and most crashes are
    /// a bad network's, so it takes as many as the delivery `limit`.
    pub fn of(&self, span: Span, limit: Option<u32>) -> (u32, bool, Span) {
        let (failures, span) = self.failures.count(span);
        let (crashes, span) = self.crashes.count(span);
        (failures, limit.is_some_and(|limit| crashes >= limit.max(MIN_SUSPICIOUS_CRASHES)), span)
    }

    pub fn remove(&mut self, span: Span) {
        for Tally(sets) in [&mut self.failures, &mut self.refusals, &mut self.crashes] {
            sets.retain(|_, set| set.remove(span) == 0 || !set.is_empty());
        }
    }

    pub fn remove_all(&mut self, positions: &PositionSet) {
        for tally in [&mut self.failures, &mut self.refusals, &mut self.crashes] {
            tally.take(positions);
        }
    }

    pub fn to_proto(&self) -> Vec<records::Returns> {
        let save = |(&count, set): (&u32, &PositionSet)| records::Returns {
            count,
            positions: set.to_proto(),
        };
        self.failures.0.iter().map(save).collect()
    }

    pub fn from_proto(saved: &[records::Returns], pending: &PositionSet) -> Self {
        let mut failures = Tally::default();
        for records::Returns { count, positions } in saved {
            failures.put(
                *count,
                &PositionSet::from_proto(positions).unwrap_or_default().common(pending),
            );
        }
        Self { refusals: failures.clone(), failures, crashes: Tally::default() }
    }
}

/// A count for each message, kept as the messages that have each count above 0.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally(BTreeMap<u32, PositionSet>);

impl Tally {
    /// Adds one for each of these, and gives them by their new counts.
    pub fn raise(&mut self, positions: &PositionSet) -> Vec<(u32, PositionSet)> {
        let mut parts = self.take(positions);
        for (count, part) in &mut parts {
            *count = count.saturating_add(1);
            self.put(*count, part);
        }
        parts
    }

    pub fn lower(&mut self, positions: &PositionSet) {
        for (count, part) in self.take(positions) {
            self.put(count.saturating_sub(1), &part);
        }
    }

    fn count(&self, span: Span) -> (u32, Span) {
        self.0.iter().fold((0, span), |(found, span), (&count, set)| {
            let (is_inside, span) = set.uniform(span);
            (if is_inside { count } else { found }, span)
        })
    }

    fn put(&mut self, count: u32, positions: &PositionSet) {
        if count > 0 && !positions.is_empty() {
            self.0.entry(count).or_default().add_all(positions);
        }
    }

    /// Sets these to 0, and gives them by the counts that they had.
    fn take(&mut self, positions: &PositionSet) -> Vec<(u32, PositionSet)> {
        let (mut parts, mut rest) = (Vec::new(), positions.clone());
        self.0.retain(|&count, set| {
            let part = set.common(positions);
            set.remove_all(&part);
            rest.remove_all(&part);
            parts.push((count, part));
            !set.is_empty()
        });
        parts.push((0, rest));
        parts.retain(|(_, part)| !part.is_empty());
        parts
    }
}
