//! Keeping a message's properties within one frame, since they cannot be split over several.
//!
//! The broker adds headers to what was published, and a consumer may have agreed on frames of only
//! 4 KiB. So the broker's headers give way, for that delivery alone. The publisher's never do.

use topicmesh_properties::{Amqp091Dialect, Property, PropertyList, Put, RawField};

use crate::{delivery_headers::DELIVERY_COUNT, wire::FRAME_OVERHEAD};

/// The class, the weight and the body's size, which come before the properties.
const CONTENT_HEADER_BYTES: usize = 12;

/// The broker's headers that are no history of deaths.
const OTHERS: [&str; 3] =
    [DELIVERY_COUNT, Amqp091Dialect::REDRIVE_COUNT, topicmesh_engine::Kept::HEADER];

/// How much of a frame is left for properties.
#[inline]
pub(crate) fn max_properties_bytes(frame_max: usize) -> usize {
    frame_max - FRAME_OVERHEAD - CONTENT_HEADER_BYTES
}

/// Leaves out as little as it must: the older items of `x-death`, then the headers that sum it up,
/// then its latest item, then the broker's other headers. `None` if the rest is too large by
/// itself.
#[cold]
pub(crate) fn shorten(properties: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let list = PropertyList::decode(properties).ok()?;
    let deaths = list.headers().get("x-death").into_iter().flat_map(RawField::items);
    let (mut items, mut ends) = (Vec::new(), Vec::new());
    for death in deaths {
        death.encode(&mut items);
        ends.push(items.len());
    }
    // With the headers that `keep` accepts, and the latest items of `x-death` that fit beside them.
    let with = |keep: &dyn Fn(&[u8]) -> bool| {
        let encode = |items: &[u8]| {
            let (mut headers, mut out, mut list) = (Vec::new(), Vec::new(), list);
            list.headers().copy_entries(&mut headers, |name| name != b"x-death" && keep(name));
            if keep(b"x-death") {
                headers.put_entry("x-death", RawField { kind: b'A', bytes: items });
            }
            list[Property::Headers] = Some(&headers);
            list.encode(&mut out);
            out
        };
        let bare = encode(&[]);
        let room_bytes = max_bytes.checked_sub(bare.len())?;
        match keep(b"x-death") {
            true => ends.iter().rfind(|&&end| end <= room_bytes).map(|&end| encode(&items[..end])),
            false => Some(bare),
        }
    };
    let is_history = Amqp091Dialect::is_history;
    with(&|_| true)
        .or_else(|| with(&|name| name == b"x-death" || !is_history(name)))
        .or_else(|| with(&|name| !is_history(name)))
        .or_else(|| {
            with(&|name| !is_history(name) && !OTHERS.iter().any(|other| other.as_bytes() == name))
        })
}
