//! What a queue's length limits leave room for, when messages must go in together or not at all.

use topicmesh_proto::peer::Answer;

use crate::{Message, rules::Rules};

/// Messages, as the limits count them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bulk {
    messages: u64,
    size_bytes: u64,
}

/// What a queue can take before its limits would drop or refuse something.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room(Bulk);

impl Bulk {
    pub fn with(self, message: &Message<'_>) -> Self {
        Self {
            messages: self.messages + 1,
            size_bytes: self.size_bytes + message.body.len() as u64,
        }
    }
}

impl Room {
    pub fn of(rules: &Rules, counts: &Answer) -> Self {
        let left = |max: Option<u64>, used| max.map_or(u64::MAX, |max| max.saturating_sub(used));
        Self(Bulk {
            messages: left(rules.max_length, counts.messages),
            size_bytes: left(rules.max_bytes, counts.size_bytes),
        })
    }

    /// `None` if the bulk does not fit.
    pub fn less(self, bulk: Bulk) -> Option<Self> {
        Some(Self(Bulk {
            messages: self.0.messages.checked_sub(bulk.messages)?,
            size_bytes: self.0.size_bytes.checked_sub(bulk.size_bytes)?,
        }))
    }
}
