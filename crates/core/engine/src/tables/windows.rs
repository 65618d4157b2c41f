//! The ids that each deduplicating queue remembers, as of its last checkpoint.

use std::collections::BTreeMap;

use topicmesh_proto::records::{self, SavedWindow};

use crate::{QueueId, ids::Ids};

#[derive(Debug, Default)]
pub(crate) struct Windows {
    all: BTreeMap<QueueId, Ids>,
    totals: Totals,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub memory_bytes: u64,
    /// How many queues have any ids, and how many have had to forget some early.
    pub in_use: usize,
    pub shortened: usize,
}

impl Totals {
    pub fn with(self, ids: &Ids) -> Self {
        Self {
            memory_bytes: self.memory_bytes + ids.memory_bytes(),
            in_use: self.in_use + usize::from(ids.memory_bytes() > 0),
            shortened: self.shortened + usize::from(ids.forgotten_ms > 0),
        }
    }

    fn without(self, ids: &Ids) -> Self {
        let own = Self::default().with(ids);
        Self {
            memory_bytes: self.memory_bytes - own.memory_bytes,
            in_use: self.in_use - own.in_use,
            shortened: self.shortened - own.shortened,
        }
    }
}

impl Windows {
    pub fn get(&self, queue: QueueId) -> Option<&Ids> {
        self.all.get(&queue)
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn totals_without(&self, queue: QueueId) -> Totals {
        self.get(queue).map_or(self.totals, |ids| self.totals.without(ids))
    }

    /// The queues whose ids take more than this.
    pub fn larger_than(&self, size_bytes: u64) -> impl Iterator<Item = QueueId> {
        self.all.iter().filter(move |(_, ids)| ids.memory_bytes() > size_bytes).map(|(&id, _)| id)
    }

    pub fn apply(&mut self, queue: QueueId, news: records::Ids) {
        let others = self.totals_without(queue);
        let ids = self.all.entry(queue).or_default();
        ids.apply(news);
        self.totals = others.with(ids);
    }

    pub fn remove_queue(&mut self, queue: QueueId) {
        self.totals = self.totals_without(queue);
        self.all.remove(&queue);
    }

    pub fn save(&self) -> Vec<SavedWindow> {
        let save = |(queue, ids): (&QueueId, &Ids)| {
            Some(SavedWindow { queue: queue.0, ids: Some(*ids.news_to(&Ids::default())?) })
        };
        self.all.iter().filter_map(save).collect()
    }

    pub fn restore(saved: Vec<SavedWindow>) -> Self {
        let mut windows = Self::default();
        for SavedWindow { queue, ids } in saved {
            windows.apply(QueueId(queue), ids.unwrap_or_default());
        }
        windows
    }
}
