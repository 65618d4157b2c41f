//! The priority of each message that a queue has sorted. Checkpoints keep it, so that a new home
//! finds the most urgent message without reading the backlog.

use std::collections::BTreeMap;

use topicmesh_proto::records::Prioritized;

use crate::position::{Malformed, PositionSet, Span};

#[derive(Clone, Debug, Default)]
pub(crate) struct Priorities(BTreeMap<u8, PositionSet>);

impl Priorities {
    pub fn iter(&self) -> impl Iterator<Item = (u8, &PositionSet)> {
        self.0.iter().map(|(&priority, positions)| (priority, positions))
    }

    pub fn insert(&mut self, priority: u8, span: Span) {
        self.0.entry(priority).or_default().insert(span);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(priority, more)| self.0.entry(priority).or_default().add_all(more));
    }

    #[inline]
    pub fn remove(&mut self, span: Span) {
        self.0.values_mut().for_each(|positions| _ = positions.remove(span));
    }

    pub fn remove_all(&mut self, removed: &PositionSet) {
        self.0.values_mut().for_each(|positions| positions.remove_all(removed));
    }

    /// What this knows and `earlier` does not.
    pub fn news_to(&self, earlier: &Self) -> Vec<Prioritized> {
        let none = PositionSet::default();
        let news = self.iter().map(|(priority, positions)| Prioritized {
            priority: priority.into(),
            positions: positions.without(earlier.0.get(&priority).unwrap_or(&none)).to_proto(),
        });
        news.filter(|news| !news.positions.is_empty()).collect()
    }

    pub fn add_news(&mut self, news: &[Prioritized]) -> Result<(), Malformed> {
        for Prioritized { priority, positions } in news {
            let known = self.0.entry(u8::try_from(*priority).map_err(|_| Malformed)?).or_default();
            known.add_all(&PositionSet::from_proto(positions)?);
        }
        Ok(())
    }
}
