//! The header that tells a quorum queue's consumer how often a message has come back.

use topicmesh_properties::{Property, PropertyList, Put, RawField};

pub(crate) const DELIVERY_COUNT: &str = "x-delivery-count";

/// The properties with `x-delivery-count`, which consumers of quorum queues expect on a redelivery.
pub(crate) fn with_delivery_count(properties: &[u8], count: u32) -> Vec<u8> {
    let mut list = PropertyList::decode(properties).unwrap_or_default();
    let mut headers = Vec::new();
    list.headers().copy_entries(&mut headers, |name| name != DELIVERY_COUNT.as_bytes());
    headers
        .put_entry(DELIVERY_COUNT, RawField { kind: b'l', bytes: &i64::from(count).to_be_bytes() });
    list[Property::Headers] = Some(&headers);
    let mut out = Vec::new();
    list.encode(&mut out);
    out
}
