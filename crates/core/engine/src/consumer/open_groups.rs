//! The sticky groups that a consumer is in the middle of, so that a new home can leave them with it.

use std::{collections::BTreeMap, mem};

use bytes::Bytes;
use topicmesh_proto::peer::OpenGroup;

use crate::{
    Piece, Position,
    position::{PositionSet, Span},
};

/// For each of the two generations. Groups that have been idle for longer are dealt out afresh.
const MAX_BYTES: usize = 256 << 10;
/// What a group costs beside its id.
const ENTRY_BYTES: usize = 48;

/// By id, the group's size if a piece has given it.
type Sizes = BTreeMap<Box<[u8]>, Option<u64>>;

#[derive(Debug, Default)]
pub(super) struct OpenGroups {
    young: Sizes,
    young_bytes: usize,
    old: Sizes,
    /// An exclusive consumer's one group. It has not ended while the consumer holds a piece.
    exclusive: Option<OpenGroup>,
    unacked: PositionSet,
}

impl OpenGroups {
    /// The client has taken this piece. `sent` is 0 unless its group is exclusive.
    pub fn note(&mut self, piece: &Piece<'_>, position: Position, goes_on: bool, sent: u64) {
        let id = piece.group;
        if sent > 0 {
            let known = self.exclusive.take().filter(|group| group.id == id);
            if known.is_none() {
                self.unacked = PositionSet::default();
            }
            self.unacked.insert(position.span());
            let known = known.filter(|group| group.sent <= sent);
            let size = known.and_then(|group| group.size).or(piece.group_size());
            self.exclusive = Some(OpenGroup { sent, ..open(id, size) });
            return;
        }
        if let Some(size) = self.young.get_mut(id).filter(|_| goes_on) {
            *size = size.or(piece.group_size());
            return;
        }
        let size = self.old.remove(id).flatten().or(piece.group_size());
        if !goes_on {
            self.young_bytes -= self.young.remove(id).map_or(0, |_| ENTRY_BYTES + id.len());
            return;
        }
        if self.young_bytes >= MAX_BYTES {
            (self.old, self.young_bytes) = (mem::take(&mut self.young), 0);
        }
        self.young_bytes += ENTRY_BYTES + id.len();
        self.young.insert(id.into(), size);
    }

    #[inline]
    pub fn acked(&mut self, span: Span) {
        if self.exclusive.is_some() {
            self.unacked.remove(span);
        }
    }

    pub fn to_proto(&self) -> Vec<OpenGroup> {
        let unacked = self.unacked.spans().map(Into::into).collect();
        let exclusive = self.exclusive.clone().map(|group| OpenGroup { unacked, ..group });
        let sticky = self.old.iter().chain(&self.young).map(|(id, &size)| open(id, size));
        sticky.chain(exclusive).collect()
    }
}

fn open(id: &[u8], size: Option<u64>) -> OpenGroup {
    OpenGroup { id: Bytes::copy_from_slice(id), size, ..OpenGroup::default() }
}
