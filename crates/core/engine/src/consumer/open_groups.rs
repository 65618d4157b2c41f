//! The sticky groups that a consumer is in the middle of, so that a new home can leave them with it.

use std::{collections::BTreeMap, mem};

use bytes::Bytes;
use topicmesh_proto::peer::OpenGroup;

use crate::Piece;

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
}

impl OpenGroups {
    /// The client has taken this piece. `sent` is 0 unless its group is exclusive.
    pub fn note(&mut self, piece: &Piece<'_>, goes_on: bool, sent: u64) {
        let id = piece.group;
        if sent > 0 {
            let known = self.exclusive.take().filter(|group| group.id == id && group.sent <= sent);
            let size = known.and_then(|group| group.size).or(piece.group_size());
            self.exclusive = Some(OpenGroup { id: Bytes::copy_from_slice(id), size, sent });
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

    pub fn to_proto(&self) -> Vec<OpenGroup> {
        let open =
            |(id, &size): (&Box<_>, _)| OpenGroup { id: Bytes::copy_from_slice(id), size, sent: 0 };
        self.old.iter().chain(&self.young).map(open).chain(self.exclusive.clone()).collect()
    }
}
