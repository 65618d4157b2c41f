//! Waiting for a member whose session has broken, since its consumers may still be at work.
//!
//! Where a consumer has a lock or a group, its queue is held meanwhile, so that no other is given
//! that. The wait ends when the member has said what its consumers hold, or is out of the view.

use super::residents::Residents;
use crate::{
    QueueId,
    base::Base,
    cluster::{Barrier, SILENCE_MS},
};

#[derive(Default)]
pub(super) struct Absences(Vec<Absence>);

struct Absence {
    ordinal: u32,
    queues: Vec<QueueId>,
    until_ms: u64,
    /// Set once it is back. It tells of its consumers before it answers this.
    barrier: Option<Barrier>,
}

impl Absences {
    /// For before the shard's consumers are taken off their queues.
    pub fn begin(&mut self, ordinal: u32, residents: &Residents, base: &Base) {
        let queues = residents.iter().filter(|(_, queue)| queue.is_tied_to(ordinal));
        let queues: Vec<_> = queues.map(|(id, _)| id).collect();
        self.0.iter_mut().filter(|it| it.ordinal == ordinal).for_each(|it| it.barrier = None);
        if !queues.is_empty() {
            let until_ms = base.now.steady_ms + SILENCE_MS;
            self.0.push(Absence { ordinal, queues, until_ms, barrier: None });
        }
    }

    pub fn holds(&self, id: QueueId) -> bool {
        self.0.iter().any(|absence| absence.queues.binary_search(&id).is_ok())
    }

    /// Gives the queues that have waited long enough for some shard.
    pub fn advance(&mut self, base: &mut Base) -> Vec<QueueId> {
        self.0.extract_if(.., |absence| absence.is_over(base)).flat_map(|it| it.queues).collect()
    }
}

impl Absence {
    fn is_over(&mut self, base: &mut Base) -> bool {
        if self.barrier.is_none() && base.cluster.peers().at(self.ordinal).is_some() {
            self.barrier = Some(base.cluster.barrier());
        }
        self.until_ms <= base.now.steady_ms
            || base.cluster.membership().all().all(|member| member.ordinal != self.ordinal)
            || self.barrier.is_some_and(|barrier| base.cluster.has_passed(barrier))
    }
}
