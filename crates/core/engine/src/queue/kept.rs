//! Telling a board which messages come from the last-value cache, and which of them is the last.

use topicmesh_proto::peer;

use crate::{
    Position,
    position::{PositionSet, Span},
};

#[derive(Debug, Default)]
pub(super) struct Kept {
    positions: PositionSet,
    unsent: PositionSet,
    /// Values that a new consumer is owed and an earlier one has. They come again, whatever that
    /// does.
    borrowed: PositionSet,
    /// The consumer that has been sent everything since it was loaded.
    pub board: Option<super::ConsumerRef>,
    /// Some have been sent, and none as the last.
    is_loading: bool,
}

impl Kept {
    pub fn resume(positions: PositionSet) -> Self {
        Self { unsent: positions.clone(), positions, ..Self::default() }
    }

    pub fn positions(&self) -> &PositionSet {
        &self.positions
    }

    pub fn has_borrowed(&self) -> bool {
        !self.borrowed.is_empty()
    }

    pub fn is_unsent(&self, position: Position) -> bool {
        self.unsent.contains(position)
    }

    /// For a message that waits for a consumer.
    pub fn insert(&mut self, position: Position) {
        self.positions.insert(position.span());
        self.unsent.insert(position.span());
    }

    #[inline]
    pub fn remove(&mut self, span: Span) {
        if !self.positions.is_empty() {
            self.positions.remove(span);
            self.unsent.remove(span);
        }
    }

    pub fn remove_all(&mut self, positions: &PositionSet) {
        self.positions.remove_all(positions);
        self.unsent.remove_all(positions);
    }

    /// A consumer has these from an earlier home.
    pub fn note_held(&mut self, positions: &PositionSet) {
        self.unsent.remove_all(positions);
    }

    pub fn note_borrowed(&mut self, position: Position) {
        self.borrowed.insert(position.span());
    }

    /// Those that were borrowed, and have been settled since.
    pub fn take_settled(&mut self, pending: &PositionSet) -> PositionSet {
        let settled = self.borrowed.without(pending);
        self.borrowed.remove_all(&settled);
        settled
    }

    pub fn put_back(&mut self, positions: &PositionSet) {
        self.positions.add_all(&self.borrowed.common(positions));
        self.borrowed.remove_all(positions);
        self.unsent.add_all(&self.positions.common(positions));
    }

    /// The mark of the span's first message, and the part of the span that shares it. That part
    /// counts as sent. If the last ones have expired unsent, the next message stands in for them.
    #[inline]
    pub fn send(&mut self, span: Span) -> (peer::Kept, Span) {
        if self.unsent.is_empty() {
            let stands_in = std::mem::take(&mut self.is_loading);
            return if stands_in {
                (peer::Kept::Last, span.take(1))
            } else {
                (peer::Kept::No, span)
            };
        }
        let (is_kept, part) = self.unsent.uniform(span);
        if !is_kept {
            return (peer::Kept::No, part);
        }
        let before_last = self.unsent.len() - 1;
        let part = part.take(before_last.max(1));
        self.unsent.remove(part);
        self.is_loading = before_last > 0;
        (if self.is_loading { peer::Kept::Yes } else { peer::Kept::Last }, part)
    }
}
