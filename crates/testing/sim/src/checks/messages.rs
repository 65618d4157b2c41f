//! What is known of a published message, and how it is recognised again.

use topicmesh_engine::ClientId;

use super::groups::Part;
use crate::plan::ADDRESS;

const MARK: &[u8; 8] = b"message#";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Orders,
    Events,
    Pieces,
    Jobs,
    Prices,
    /// Most are delayed.
    Timed,
    /// Each has an id, and is sent again until it is confirmed.
    Retried,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub channel: ClientId,
    pub topic: Topic,
    pub piece: Option<Part>,
    /// The last-value key, and whether it is stored or removed.
    pub key: Option<(u8, bool)>,
    /// Its shard was no longer in the latest view.
    pub is_from_outside: bool,
    pub published_ms: u64,
    pub delay_ms: u64,
    /// The ledger's moments, of which the first is its connection's.
    pub opened: u64,
    pub published: u64,
    pub confirmed: Option<u64>,
    /// How often it has been published without a confirm so far.
    pub unconfirmed_copies: u32,
}

impl Sent {
    /// Whether this delivery may be of the copy that a shard makes of a void message, when it is
    /// back in the view. That is a new message, and takes a later place.
    pub fn may_be_republished(&self, redelivered: bool) -> bool {
        redelivered && self.confirmed.is_none()
    }

    /// Whether promise 3 puts it before the other.
    pub fn precedes(&self, other: &Self) -> bool {
        self.channel == other.channel && self.published < other.published
            || self.confirmed.is_some_and(|confirmed| confirmed < other.opened)
    }
}

impl Topic {
    pub fn exchange(self) -> &'static str {
        if self == Self::Prices { ADDRESS } else { "amq.topic" }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Orders => "orders",
            Self::Events => "events",
            Self::Pieces => "pieces",
            Self::Jobs => "jobs",
            Self::Prices => "prices",
            Self::Timed => "timed",
            Self::Retried => "retried",
        }
    }
}

pub(crate) fn body(id: u64, padding_bytes: usize) -> Vec<u8> {
    [MARK, &id.to_le_bytes()[..], &vec![b'.'; padding_bytes]].concat()
}

/// The messages whose bodies are in these bytes.
pub(crate) fn ids_in(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let id_at = |at: usize| Some(u64::from_le_bytes(*bytes[at + MARK.len()..].first_chunk()?));
    memchr::memmem::find_iter(bytes, MARK).filter_map(id_at)
}
