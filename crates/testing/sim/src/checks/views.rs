//! The views that become active make one line, also across a wipe of the subscription service.

use std::{fmt, mem};

use topicmesh_proto::v1::View;

use super::{Promise, Violation};
use crate::{World, trace::describe_view};

#[derive(Default)]
pub(crate) struct History {
    /// The view that was activated last, whether or not any shard knows.
    latest: View,
    /// Somebody has asked for a new lineage.
    may_recover: bool,
}

impl History {
    pub fn allow_recovery(&mut self) {
        self.may_recover = true;
    }

    pub fn may_recover(&self) -> bool {
        self.may_recover
    }

    pub fn leader(&self) -> u32 {
        self.latest.leader
    }

    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.latest.members.iter().map(|member| member.ordinal)
    }

    pub fn has(&self, ordinal: u32) -> bool {
        self.members().any(|member| member == ordinal)
    }

    pub fn is_majority(&self, is_so: impl Fn(u32) -> bool) -> bool {
        2 * self.members().filter(|&ordinal| is_so(ordinal)).count() > self.latest.members.len()
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe_view(&self.latest))
    }
}

impl World {
    pub(crate) fn check_views(&mut self) -> Result<(), Violation> {
        for view in self.registry.take_activated() {
            let (ledger, is_founding) = (&mut self.ledger, view.follows == 0);
            let last = mem::replace(&mut ledger.views.latest, view.clone());
            if view == last {
                ledger.tally.count("services seeded", 1);
                continue;
            }
            ledger.tally.count("views", 1);
            let staying = view.members.iter().filter(|it| last.members.contains(it)).count();
            let is_sound = match is_founding {
                true => ledger.views.may_recover || ledger.sent.is_empty(),
                false => view.follows == last.id && 2 * staying >= last.members.len(),
            };
            Promise::OneSide.unless(is_sound, || format!("{view:?} came after {last:?}"))?;
        }
        Ok(())
    }
}
