//! What happened in one run or many, to show that they reached what they are meant to test.

use std::{collections::BTreeMap, fmt};

use topicmesh_engine::Counters;

use crate::Fault;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub faults: BTreeMap<Fault, u64>,
    pub events: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub(crate) fn count(&mut self, event: &'static str, count: u64) {
        *self.events.entry(event).or_default() += count;
    }

    pub(crate) fn count_process(&mut self, counters: &Counters) {
        let events = [
            ("takeovers", counters.takeovers),
            ("evictions", counters.evictions),
            ("rebuilds", counters.rebuilds),
            ("damage found", counters.damaged),
            ("dead letters", counters.dead_lettered),
            ("void messages published again", counters.republished),
            ("came due", counters.came_due),
            ("repeats dropped", counters.deduplicated),
            ("values conflated", counters.conflated),
            ("replayed", counters.replayed),
            ("retained bytes that gave way", counters.retention_yielded_bytes),
        ];
        events.into_iter().for_each(|(event, count)| self.count(event, count));
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other
            .faults
            .iter()
            .for_each(|(&fault, count)| *self.faults.entry(fault).or_default() += count);
        other.events.iter().for_each(|(event, &count)| self.count(event, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "faults: {:?}\nevents: {:?}", self.faults, self.events)
    }
}
