//! The positions that checkpoints and dead letters keep in the log, over all queues.
//!
//! Collection needs their union several times a second. Most queues do not change in that time, so
//! theirs is remembered, and only the others are looked at.

use std::{collections::BTreeMap, sync::Arc};

use super::{checkpoints::Checkpoints, dead_letters::DeadLetters};
use crate::{QueueId, position::PositionSet};

/// A queue rests once it has not changed for this many looks.
const IDLE_LOOKS: u8 = 8;

#[derive(Debug, Default)]
pub(crate) struct Kept {
    /// At least all that the resting queues keep. `None` until the first look.
    resting: Option<Arc<PositionSet>>,
    /// What is in there for queues that have woken since, and may have let go of it.
    doubtful: PositionSet,
    /// The other queues, and for how many looks each has not changed.
    awake: BTreeMap<QueueId, u8>,
}

/// The tables that keep positions.
#[derive(Clone, Copy)]
pub(crate) struct Keepers<'a>(pub &'a Checkpoints, pub &'a DeadLetters);

pub(crate) struct Union {
    pub resting: Arc<PositionSet>,
    pub awake: PositionSet,
    /// `resting` has positions that nothing keeps any more.
    pub is_too_large: bool,
}

impl<'a> Keepers<'a> {
    fn of(self, queue: QueueId) -> impl Iterator<Item = &'a PositionSet> {
        let pending = self.0.get(queue).map(|saved| &saved.pending);
        pending.into_iter().chain(self.1.of(queue)).filter(|positions| !positions.is_empty())
    }

    fn union(self, queues: impl Iterator<Item = QueueId>) -> PositionSet {
        let mut union = PositionSet::default();
        queues.flat_map(|queue| self.of(queue)).for_each(|positions| union.add_all(positions));
        union
    }
}

impl Kept {
    /// For just before a queue's checkpoint or its dead letters change.
    pub fn wake(&mut self, queue: QueueId, keepers: Keepers<'_>) {
        if self.resting.is_some() && self.awake.insert(queue, 0).is_none() {
            keepers.of(queue).for_each(|positions| self.doubtful.add_all(positions));
        }
    }

    /// If it `may_recount`, it looks at every queue when that would make the union smaller.
    pub fn look(&mut self, keepers: Keepers<'_>, may_recount: impl FnOnce() -> bool) -> Union {
        let is_idle = |_: &QueueId, looks: &mut u8| {
            *looks += 1;
            *looks > IDLE_LOOKS
        };
        let rested = keepers.union(self.awake.extract_if(.., is_idle).map(|(queue, _)| queue));
        if let Some(resting) = self.resting.as_mut().filter(|_| !rested.is_empty()) {
            Arc::make_mut(resting).add_all(&rested);
            self.doubtful.remove_all(&rested);
        }
        let awake = keepers.union(self.awake.keys().copied());
        let has_let_go = !self.doubtful.without(&awake).is_empty();
        if has_let_go && may_recount() {
            (self.resting, self.doubtful) = Default::default();
        }
        let is_too_large = has_let_go && self.resting.is_some();
        let resting = self.resting.get_or_insert_with(|| {
            let all = keepers.0.iter().map(|(queue, _)| queue);
            Arc::new(keepers.union(all.filter(|queue| !self.awake.contains_key(queue))))
        });
        Union { resting: resting.clone(), awake, is_too_large }
    }
}
