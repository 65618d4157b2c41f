//! Dead letters, keyed by queue and then position, so that no queue's rows cost another anything.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    ops::Bound,
    sync::Arc,
};

use topicmesh_proto::records::{AddDeadLetters, Selection};

use crate::{
    DeadLetterInfo, Position, QueueId,
    death::Reason,
    position::{Malformed, PositionSet},
};

#[derive(Debug, Default)]
pub(crate) struct DeadLetters {
    queues: BTreeMap<QueueId, Rows>,
    len: u64,
}

#[derive(Debug, Default)]
struct Rows {
    positions: PositionSet,
    /// Those whose reason [is a discard](Reason::is_discard).
    discards: PositionSet,
    causes: BTreeMap<Position, Arc<Cause>>,
}

/// What the rows of one record share.
#[derive(Debug, PartialEq)]
struct Cause {
    reason: Arc<str>,
    detail: Arc<str>,
    time_ms: u64,
    deliveries: u32,
    /// All of them, if they are one group.
    whole: Option<PositionSet>,
}

pub(crate) fn selection(queue: QueueId, positions: &PositionSet) -> Selection {
    Selection { queue: queue.0, positions: positions.to_proto() }
}

pub(crate) fn selected(selection: &Selection) -> Result<(QueueId, PositionSet), Malformed> {
    Ok((QueueId(selection.queue), PositionSet::from_proto(&selection.positions)?))
}

impl DeadLetters {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn count(&self, queue: QueueId) -> u64 {
        self.queues.get(&queue).map_or(0, |rows| rows.causes.len() as u64)
    }

    pub fn count_discards(&self, queue: QueueId) -> u64 {
        self.queues.get(&queue).map_or(0, |rows| rows.discards.len())
    }

    pub fn contains(&self, queue: QueueId, id: Position) -> bool {
        self.queues.get(&queue).is_some_and(|rows| rows.positions.contains(id))
    }

    pub fn of(&self, queue: QueueId) -> Option<&PositionSet> {
        self.queues.get(&queue).map(|rows| &rows.positions)
    }

    pub fn add(&mut self, queue: QueueId, positions: &PositionSet, added: &AddDeadLetters) {
        let mut cause = Arc::new(Cause {
            reason: added.reason.as_str().into(),
            detail: added.detail.as_str().into(),
            time_ms: added.time_ms,
            deliveries: added.deliveries,
            whole: added.whole.then(|| positions.clone()),
        });
        let rows = self.queues.entry(queue).or_default();
        // Messages that are rejected one by one mostly say the same as the one before.
        let previous =
            positions.firsts().next().and_then(|first| rows.causes.range(..first).next_back());
        if let Some((_, same)) = previous.filter(|(_, previous)| **previous == cause) {
            cause = same.clone();
        }
        for position in positions.positions() {
            self.len += u64::from(rows.causes.insert(position, cause.clone()).is_none());
        }
        rows.positions.add_all(positions);
        match Reason::is_discard(&added.reason) {
            true => rows.discards.add_all(positions),
            false => rows.discards.remove_all(positions),
        }
    }

    pub fn remove(&mut self, queue: QueueId, positions: &PositionSet) {
        let Some(rows) = self.queues.get_mut(&queue) else { return };

        for position in positions.common(&rows.positions).positions() {
            self.len -= u64::from(rows.causes.remove(&position).is_some());
        }
        rows.positions.remove_all(positions);
        rows.discards.remove_all(positions);
    }

    pub fn remove_queue(&mut self, queue: QueueId) {
        self.len -= self.count(queue);
        self.queues.remove(&queue);
    }

    /// The size of the row's group, if that had all its pieces.
    pub fn closed_size(&self, queue: QueueId, id: Position) -> Option<u64> {
        let cause = self.queues.get(&queue)?.causes.get(&id)?;
        let group = cause
            .whole
            .as_ref()
            .filter(|_| Reason::is_of_whole_group(&cause.reason, &cause.detail));
        group.map(PositionSet::len)
    }

    /// The row with this id, if it is there, and the rest of its group.
    pub fn with_group(&self, queue: QueueId, id: Position) -> PositionSet {
        let row = self.queues.get(&queue).and_then(|rows| Some((rows, rows.causes.get(&id)?)));
        match row.map(|(rows, cause)| (rows, &cause.whole)) {
            Some((rows, Some(group))) => group.common(&rows.positions),
            Some((_, None)) => [id.span()].into_iter().collect(),
            None => PositionSet::default(),
        }
    }

    pub fn list(
        &self,
        queue: QueueId,
        after: Option<Position>,
    ) -> impl Iterator<Item = DeadLetterInfo> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let rows = self
            .queues
            .get(&queue)
            .into_iter()
            .flat_map(move |rows| rows.causes.range((from, Bound::Unbounded)));
        rows.map(|(&id, cause)| DeadLetterInfo {
            id,
            reason: cause.reason.clone(),
            detail: cause.detail.clone(),
            time_ms: cause.time_ms,
            deliveries: cause.deliveries,
            group: cause.whole.as_ref().and_then(|rows| Some((rows.firsts().next()?, rows.len()))),
        })
    }

    /// Each queue's rows.
    pub fn all(&self) -> impl Iterator<Item = (QueueId, &PositionSet)> {
        self.queues.iter().map(|(&queue, rows)| (queue, &rows.positions))
    }

    /// Each queue's rows of messages that a consumer, a TTL or a length limit discarded.
    pub fn discards(&self) -> impl Iterator<Item = (QueueId, &PositionSet)> {
        self.queues.iter().map(|(&queue, rows)| (queue, &rows.discards))
    }

    /// The oldest rows `among` these, for as long as they are `wanted`, with the rest of their
    /// groups. Looks at each of them.
    pub fn oldest<'a>(
        &self,
        among: impl Iterator<Item = (QueueId, &'a PositionSet)>,
        mut wanted: impl FnMut(Position) -> bool,
    ) -> BTreeMap<QueueId, PositionSet> {
        let mut by_age = Vec::new();
        for (queue, positions) in among {
            let causes = &self.queues[&queue].causes;
            let rows = positions.spans().flat_map(|span| causes.range(span.first()..span.past()));
            by_age.extend(rows.map(|(&id, cause)| Reverse((cause.time_ms, id, queue))));
        }
        let (mut by_age, mut oldest) =
            (BinaryHeap::from(by_age), BTreeMap::<_, PositionSet>::new());
        while let Some(Reverse((_, id, queue))) = by_age.pop()
            && wanted(id)
        {
            let rows = oldest.entry(queue).or_default();
            if !rows.contains(id) {
                rows.add_all(&self.with_group(queue, id));
            }
        }
        oldest
    }

    pub fn save(&self) -> Vec<AddDeadLetters> {
        let mut saved = Vec::new();
        for (&queue, rows) in &self.queues {
            let mut causes: Vec<(&Cause, PositionSet)> = Vec::new();
            let mut indexes = BTreeMap::new();
            for (position, cause) in &rows.causes {
                let index = *indexes.entry(Arc::as_ptr(cause)).or_insert_with(|| {
                    causes.push((cause, PositionSet::default()));
                    causes.len() - 1
                });
                causes[index].1.insert(position.span());
            }
            saved.extend(causes.into_iter().map(|(cause, positions)| AddDeadLetters {
                messages: Some(selection(queue, &positions)),
                reason: cause.reason.to_string(),
                detail: cause.detail.to_string(),
                deliveries: cause.deliveries,
                whole: cause.whole.is_some(),
                time_ms: cause.time_ms,
            }));
        }
        saved
    }

    pub fn restore(saved: Vec<AddDeadLetters>) -> Result<Self, Malformed> {
        let mut table = Self::default();
        for added in saved {
            let (queue, positions) = selected(added.messages.as_ref().ok_or(Malformed)?)?;
            table.add(queue, &positions, &added);
        }
        Ok(table)
    }
}
