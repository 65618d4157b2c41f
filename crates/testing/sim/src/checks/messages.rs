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
    Prices,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub channel: ClientId,
    pub topic: Topic,
    pub piece: Option<Part>,
    /// The last-value key, and whether it is stored or removed.
    pub key: Option<(u8, bool)>,
    pub published_ms: u64,
    /// The ledger's moments.
    pub published: u64,
    pub confirmed: Option<u64>,
}

impl Sent {
    pub fn new(
        channel: ClientId,
        topic: Topic,
        piece: Option<Part>,
        key: Option<(u8, bool)>,
        published_ms: u64,
    ) -> Self {
        Self { channel, topic, piece, key, published_ms, published: 0, confirmed: None }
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
            Self::Prices => "prices",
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
