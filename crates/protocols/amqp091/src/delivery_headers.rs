//! The headers that say something of one delivery, and are not stored with the message.

use topicmesh_engine::Kept;
use topicmesh_properties::{PropertyList, RawField};

pub(crate) const DELIVERY_COUNT: &str = "x-delivery-count";

/// The properties with `x-delivery-count`, which consumers of quorum queues expect on a redelivery.
pub(crate) fn with_delivery_count(properties: &[u8], count: u32) -> Vec<u8> {
    let count = RawField { kind: b'l', bytes: &i64::from(count).to_be_bytes() };
    PropertyList::decode(properties).unwrap_or_default().with_header(DELIVERY_COUNT, count)
}

pub(crate) fn with_kept(properties: &[u8], kept: Kept) -> Vec<u8> {
    let list = PropertyList::decode(properties).unwrap_or_default();
    list.with_header(Kept::HEADER, RawField::string(kept.name()))
}
