//! When a change of topology may be answered: every member has applied it, so that it holds for
//! whatever is published next through any shard, and it is confirmed.

use std::collections::VecDeque;

use topicmesh_proto::records::{Arrived, control::Kind};

use crate::{Flaw, base::Base, cluster::InForce, record::flags};

/// Past this many, the newest changes are counted as one.
const MAX_WAITING: usize = 4096;

/// The changes that are not settled, each with an end of this shard's origin that comes after it.
#[derive(Default)]
pub(super) struct Settling {
    waiting: VecDeque<(u64, u64)>,
    noted: u64,
}

impl Settling {
    pub fn advance(&mut self, base: &mut Base) -> bool {
        self.note(base);
        if self.waiting.is_empty() {
            return false;
        }
        let (membership, origin) = (base.cluster.membership(), base.store.origin());
        let applied = |member| membership.present(member).map_or(0, |it| it.applied.end(origin));
        let spread_end = match base.config.has(Flaw::AnswerBindEarly) {
            true => u64::MAX,
            false => membership.others().map(applied).min().unwrap_or(u64::MAX),
        };
        let settled_end = spread_end.min(base.store.confirms().end());
        let up_to = |end| {
            let count = self.waiting.partition_point(|&(_, after)| after <= end);
            self.waiting.range(..count).next_back().map_or(0, |&(topology, _)| topology)
        };
        let in_force = InForce { spread: up_to(spread_end), settled: up_to(settled_end) };
        while self.waiting.pop_front_if(|(_, after)| *after <= settled_end).is_some() {}
        let has_risen = base.cluster.raise_in_force(in_force);
        if has_risen {
            base.cluster.peers_mut().owe_status();
        }
        has_risen
    }

    fn note(&mut self, base: &mut Base) {
        let topology = base.tables().topology;
        if topology <= self.noted.max(base.cluster.in_force().settled) {
            return;
        }
        // What an earlier leader wrote counts along with a batch that comes after it.
        let end = base.store.topology_end(topology).unwrap_or_else(|| {
            base.store.write_records(flags::AWAITED, [Kind::Arrived(Arrived {})]);
            base.store.next_position().offset
        });
        self.waiting.truncate(MAX_WAITING);
        self.waiting.push_back((topology, end));
        self.noted = topology;
    }
}
