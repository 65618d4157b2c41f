//! What is measured, in groups that each make one table.

mod at_rest;
mod failover;
mod features;
mod latency;
mod memory;
mod recovery;
mod scale;
mod slow_disk;
mod throughput;
mod untidy;

use anyhow::ensure;

use crate::{figure::Figure, subject::Subject, table::Rival};

pub const GROUPS: [(&str, &[Case]); 9] = [
    ("throughput", throughput::CASES),
    ("latency", latency::CASES),
    ("untidy", untidy::CASES),
    ("features", features::CASES),
    ("scale", scale::CASES),
    ("at-rest", at_rest::CASES),
    ("slow-disk", slow_disk::CASES),
    ("memory", memory::CASES),
    ("recovery", recovery::CASES),
];

type Figures = anyhow::Result<Vec<Figure>>;

/// topicmesh starts afresh for each case. A rival runs on through a group's cases of one size.
pub struct Case {
    pub name: &'static str,
    pub nodes: usize,
    pub tls: bool,
    pub slow_disk: bool,
    /// A field of the address's spec, and its value in JSON.
    pub setting: Option<(&'static str, &'static str)>,
    pub rivals: &'static [Rival],
    /// On how many new addresses topicmesh runs it.
    pub starts: usize,
    pub measure: fn(&mut Subject) -> Figures,
}

impl Case {
    const fn new(name: &'static str, nodes: usize, measure: fn(&mut Subject) -> Figures) -> Self {
        Self {
            name,
            nodes,
            tls: false,
            slow_disk: false,
            setting: None,
            rivals: &[],
            starts: 1,
            measure,
        }
    }

    const fn with(self, field: &'static str, json: &'static str) -> Self {
        Self { setting: Some((field, json)), ..self }
    }

    const fn beside(self, rivals: &'static [Rival]) -> Self {
        Self { rivals, ..self }
    }
}

/// The named groups and cases, or all.
pub fn choose(names: &[String]) -> anyhow::Result<Vec<(&'static str, Vec<&'static Case>)>> {
    for name in names {
        let has = |(group, cases): (&str, &[Case])| {
            group == name || cases.iter().any(|case| case.name == name)
        };
        ensure!(GROUPS.into_iter().any(has), "there is no group or case {name}; see --list");
    }
    let named = |wanted: &str| names.is_empty() || names.iter().any(|name| name == wanted);
    let groups = GROUPS.into_iter().map(|(group, cases)| {
        (group, cases.iter().filter(|case| named(group) || named(case.name)).collect::<Vec<_>>())
    });
    Ok(groups.filter(|(_, cases)| !cases.is_empty()).collect())
}
