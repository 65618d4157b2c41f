//! Messages on their way out of a queue, other than by an ack.

use crate::{Piece, Position, QueueId, position::PositionSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected,
    DeliveryLimit,
    GroupTimeout,
    /// An administrator has given up on its group.
    GroupFailed,
    BadSequence,
    LateSequence,
    Expired,
    MaxLength,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::DeliveryLimit => "delivery_limit",
            Self::GroupTimeout => "group_timeout",
            Self::GroupFailed => "group_failed",
            Self::BadSequence => "bad_sequence",
            Self::LateSequence => "late_sequence",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
        }
    }

    /// The user asked for these messages to go, so without a dead-letter exchange they are not kept.
    pub fn is_policy(self) -> bool {
        matches!(self, Self::Expired | Self::MaxLength)
    }

    /// Whether a consumer had a part in it.
    pub fn is_consumers_doing(self) -> bool {
        matches!(self, Self::Rejected | Self::DeliveryLimit)
    }

    /// Whether a group whose rows have this reason had all of its pieces.
    pub fn is_of_whole_group(name: &str, detail: &str) -> bool {
        name != Self::GroupTimeout.name() && (name != Self::GroupFailed.name() || detail.is_empty())
    }

    /// Whether a row with this reason is of a message that its users chose to be rid of.
    pub fn is_discard(name: &str) -> bool {
        [Self::Rejected, Self::Expired, Self::MaxLength].iter().any(|reason| reason.name() == name)
    }
}

/// They stay pending until the record of their death is in the log.
#[derive(Debug)]
pub(crate) struct Dying {
    pub positions: PositionSet,
    pub reason: Reason,
    pub detail: String,
    pub deliveries: u32,
    /// They are one group.
    pub whole: bool,
    /// For a closed group: the id under which it is sent again.
    pub alias: Option<Alias>,
    /// One whose copy has had to wait, and the room that it needs. It is not read again before there is.
    pub unmoved: Option<(Position, usize)>,
}

/// The id under which a closed group that has failed is sent again. Its own id may be in use again
/// by then, and the two groups must not be mixed, or one taken for a repeat of the other.
/// Consumers still see the header as it was published.
#[derive(Clone, Debug)]
pub(crate) struct Alias {
    id: String,
    size: i64,
}

impl Alias {
    pub fn new(queue: QueueId, first: Position, size: u64) -> Self {
        Self { id: format!("resent-{:x}-{first}", queue.0), size: size as i64 }
    }

    pub fn apply<'a>(alias: Option<&'a Self>, piece: Option<Piece<'a>>) -> Option<Piece<'a>> {
        let (Some(alias), Some(piece)) = (alias, piece) else { return piece };
        let piece = Piece { group: alias.id.as_bytes(), ..piece };
        // Pieces are sent origin by origin, so this one need not come after the others.
        let last = Piece { sequence: Some(alias.size), last: true, ..piece };
        Some(if piece.sequence == Some(-1) { last } else { piece })
    }
}

impl Dying {
    pub fn new(positions: PositionSet, reason: Reason) -> Self {
        Self {
            positions,
            reason,
            detail: String::new(),
            deliveries: 0,
            whole: false,
            alias: None,
            unmoved: None,
        }
    }

    pub fn of(
        positions: impl IntoIterator<Item = Position>,
        reason: Reason,
        detail: String,
    ) -> Self {
        Self { detail, ..Self::new(positions.into_iter().map(Position::span).collect(), reason) }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        !(self.whole || other.whole)
            && (self.reason, self.deliveries, &self.detail)
                == (other.reason, other.deliveries, &other.detail)
    }
}
