//! The bindings of a consistent-hash exchange, of which each message takes one.
//!
//! Each binding draws a lot from the message's key and its own destination, and the best lot wins.
//! That is rendezvous hashing: a binding that comes or goes moves only the keys that it wins.

use std::num::NonZeroU32;

use topicmesh_proto::records::{Bind, Share};
use xxhash_rust::xxh64::xxh64;

use crate::{Dialect, Message, Refusal, RefusalKind, Table, Value};

pub(crate) const HASH_HEADER: &str = "hash-header";
pub(crate) const HASH_PROPERTY: &str = "hash-property";
/// With the names under which a [`Dialect`] gives them as headers.
const PROPERTIES: [(&str, &str); 3] = [
    ("message_id", "JMSMessageID"),
    ("correlation_id", "JMSCorrelationID"),
    ("timestamp", "JMSTimestamp"),
];

/// What an exchange with these arguments hashes in place of the routing key. The error names an
/// argument, and says what is wrong with it.
pub(crate) fn hashed_header(arguments: &Table) -> Result<Option<String>, (&'static str, String)> {
    match (arguments.get(HASH_HEADER), arguments.get(HASH_PROPERTY)) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err((HASH_PROPERTY, format!("give either it or {HASH_HEADER}"))),
        (Some(Value::Text(name)), None) => Ok(Some(name.clone())),
        (Some(other), None) => Err((HASH_HEADER, format!("{other} is not a name"))),
        (None, Some(given)) => {
            let found = PROPERTIES.iter().find(|(name, _)| *given == Value::Text((*name).into()));
            let why =
                || format!("it is {given}, but must be message_id, correlation_id or timestamp");
            found.map(|&(_, header)| Some(header.into())).ok_or_else(|| (HASH_PROPERTY, why()))
        }
    }
}

/// For a binding from an exchange with these arguments.
pub(crate) fn share(arguments: &Table, destination: &str, is_queue: bool) -> Share {
    Share {
        seed: xxh64(destination.as_bytes(), is_queue.into()),
        header: hashed_header(arguments).unwrap_or_default(),
    }
}

pub(crate) fn weight(key: &str) -> Result<NonZeroU32, Refusal> {
    key.parse().map_err(|_| {
        RefusalKind::PreconditionFailed.because(format!(
            "the binding key is '{key}', but on a consistent-hash exchange it is a weight; use a \
             whole number from 1"
        ))
    })
}

/// The one of these bindings, all of one exchange, that takes the message. Messages that lack the
/// header all go the same way.
pub(super) fn pick<'a, T>(
    bindings: impl Iterator<Item = (T, &'a Bind)>,
    message: &Message<'_>,
    dialect: &dyn Dialect,
) -> Option<T> {
    let mut hashed = None;
    let lots = bindings.filter_map(|(id, bind)| {
        let share = bind.share.as_deref()?;
        let hash = *hashed.get_or_insert_with(|| hash(share, message, dialect));
        Some((lot(hash, share.seed) / f64::from(weight(&bind.key).ok()?.get()), id))
    });
    lots.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
}

/// Where a message goes is never stored, so this must stay the same in every release.
fn hash(share: &Share, message: &Message<'_>, dialect: &dyn Dialect) -> u64 {
    let Some(header) = &share.header else { return xxh64(message.routing_key, 0) };
    match dialect.header(message, header) {
        None | Some(Value::Null) => 0,
        Some(Value::Boolean(flag)) => 1 + u64::from(flag),
        Some(Value::Integer(number)) => xxh64(number.to_string().as_bytes(), 0),
        Some(Value::Float(number)) => number.to_bits(),
        Some(Value::Text(text)) => xxh64(text.as_bytes(), 0),
        Some(Value::Opaque(bytes)) => xxh64(&bytes, 0),
    }
}

/// Exponentially distributed, so that dividing by a weight makes it the least in that proportion.
/// `libm` gives the same bits on every processor, which the system's logarithm does not.
fn lot(hash: u64, seed: u64) -> f64 {
    let draw = (xxh64(&hash.to_le_bytes(), seed) >> 11) + 1;
    -libm::log(draw as f64 / (1u64 << 53) as f64)
}
