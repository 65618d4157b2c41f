//! A new home's first step: hearing from the members what their consumers hold, which must not go to
//! others.

use std::{collections::BTreeSet, mem};

use topicmesh_proto::records::{Arrived, control::Kind};

use crate::{
    QueueId,
    base::Base,
    cluster::{Barrier, Spread},
    record::flags,
};

#[derive(Default)]
pub(super) struct Gatherings {
    /// Queues that have come since the last turn.
    newcomers: BTreeSet<QueueId>,
    under_way: Vec<Gathering>,
}

struct Gathering {
    queues: BTreeSet<QueueId>,
    /// A peer that has applied the home's [`Arrived`] has also said what its consumers hold.
    spread: Spread,
    /// Set after that, so that it brings the commits for what they no longer hold.
    barrier: Option<Barrier>,
}

impl Gatherings {
    pub fn add(&mut self, id: QueueId) {
        self.newcomers.insert(id);
    }

    pub fn remove(&mut self, id: QueueId) {
        let under_way = self.under_way.iter_mut().map(|gathering| &mut gathering.queues);
        under_way.chain([&mut self.newcomers]).for_each(|all| _ = all.remove(&id));
    }

    pub fn has_work(&self) -> bool {
        !self.newcomers.is_empty()
    }

    /// Gives the queues that can now be loaded.
    pub fn advance(&mut self, base: &mut Base) -> Vec<QueueId> {
        if self.has_work() {
            base.store.write_records(flags::AWAITED, [Kind::Arrived(Arrived {})]);
            let spread = Spread::new(base.store.next_position(), base.now);
            let queues = mem::take(&mut self.newcomers);
            self.under_way.push(Gathering { queues, spread, barrier: None });
        }
        let done = self.under_way.extract_if(.., |gathering| gathering.is_over(base));
        done.flat_map(|gathering| gathering.queues).collect()
    }
}

impl Gathering {
    fn is_over(&mut self, base: &mut Base) -> bool {
        if self.barrier.is_none() && base.cluster.has_spread_to_all(self.spread) {
            self.barrier = Some(base.cluster.barrier());
        }
        self.barrier.is_some_and(|barrier| base.cluster.has_passed(barrier))
    }
}
