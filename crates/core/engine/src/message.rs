//! A published message: what the engine needs to know, around bytes that it never looks into.

use bytes::BufMut;

use crate::{Delay, Due, QueueId, Value, VhostId};

/// A message, borrowed from a frame or from a log batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    /// The protocol that wrote `properties` and `body`.
    pub format: Format,
    pub vhost: VhostId,
    /// At most 255 bytes. Empty for the default exchange.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// Further routing keys (`CC` and `BCC`), each after one byte that gives its length.
    pub extra_keys: &'a [u8],
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    pub delay: Option<Delay<'a>>,
    pub piece: Option<Piece<'a>>,
    /// Set on publishes to a last-value address's own exchange that carry the key header.
    pub last_value: Option<LastValueKey<'a>>,
    /// Sends the message to this queue alone, without routing. Only the engine sets it.
    pub target: Option<QueueId>,
    /// How often it has gone through a dead-letter exchange since a client last had a part in its
    /// way. Only the engine sets it: a client can publish any history in `properties`.
    pub hops: u32,
    /// It is the copy that has gone through a dead-letter exchange. Only the engine sets it.
    pub has_died: bool,
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Amqp091,
    Amqp10,
}

/// A message's place in a message group. A header that is not an integer is given as 0, which is
/// never valid, so that the piece is dead-lettered with the reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece<'a> {
    /// `JMSXGroupID`.
    pub group: &'a [u8],
    /// `JMSXGroupSeq`: from 1, or -1 to close the group.
    pub sequence: Option<i64>,
    /// `x-group-size`.
    pub size: Option<i64>,
    /// `x-group-last`.
    pub last: bool,
}

impl Piece<'_> {
    /// What the piece says of its group's size; 0 if it closes the group and has no number.
    pub(crate) fn group_size(&self) -> Option<u64> {
        let sequence = self.sequence.and_then(|sequence| u64::try_from(sequence).ok());
        let closes = self.last || self.sequence == Some(-1);
        let size = self.size.filter(|&size| size > 0).map(i64::unsigned_abs);
        size.or(closes.then(|| sequence.unwrap_or(0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastValueKey<'a> {
    pub key: &'a [u8],
    /// False removes the key.
    pub retain: bool,
}

/// Reads and rewrites the properties that the engine keeps as bytes.
pub trait Dialect: Send {
    /// The value of an application header, for bindings that match on headers.
    fn header(&self, message: &Message<'_>, name: &str) -> Option<Value>;

    /// The id that its publisher has given it.
    fn message_id(&self, _: &Message<'_>) -> Option<Value> {
        None
    }

    /// Records a death in the message's properties, and clears its expiration.
    fn dead_letter(&self, message: &Message<'_>, death: &Death<'_>) -> DeadLettered;

    /// The properties, with one more in their count of redrives.
    fn redriven(&self, message: &Message<'_>) -> Vec<u8> {
        message.properties.to_vec()
    }

    /// The latest death that the message's properties record. A client may have made it up.
    fn last_death(&self, _: &Message<'_>) -> Option<LastDeath> {
        None
    }
}

/// Where a message has died, why, and how it had been published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastDeath {
    pub queue: String,
    pub reason: String,
    /// The exchange and the routing key, of at most 255 bytes each.
    pub published_to: Option<(Vec<u8>, Vec<u8>)>,
}

/// Why and where a message leaves a queue for its dead-letter exchange.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub queue: &'a str,
    /// `rejected`, `expired`, `maxlen`, `delivery_limit`, or a fault of its group.
    pub reason: &'a str,
    pub time_ms: u64,
}

#[derive(Clone, Debug, Default)]
pub struct DeadLettered {
    pub properties: Vec<u8>,
    /// The queues that the message's history names, the latest first, starting with this one.
    pub visited: Vec<String>,
}

const AMQP10: u8 = 1;
const EXTRA_KEYS: u8 = 1 << 1;
const TTL: u8 = 1 << 2;
const PIECE: u8 = 1 << 3;
const LAST_VALUE: u8 = 1 << 4;
const TARGET: u8 = 1 << 5;
const VHOST: u8 = 1 << 6;
/// A second byte of flags follows the priority.
const MORE: u8 = 1 << 7;

const DUE_AFTER: u8 = 1;
const DUE_AT: u8 = 1 << 1;
const HAS_DIED: u8 = 1 << 2;
const KNOWN_MORE: u8 = DUE_AFTER | DUE_AT | HAS_DIED;

/// `hops` is stored after the extra keys, as a key of this length that is cut short.
const HOPS_MARK: u8 = u8::MAX;

/// The first byte of a log record that is a message.
const MESSAGE_RECORD: u8 = 1;

/// Whether a record of the log is a message that this release can read, without decoding it.
#[inline]
pub(crate) fn is_message(record: &[u8]) -> bool {
    matches!(record, [MESSAGE_RECORD, flags, _, more, ..] if flags & MORE == 0 || more & !KNOWN_MORE == 0)
}

/// Whether a record is a message with a last-value key, without decoding it.
#[inline]
pub(crate) fn has_last_value(record: &[u8]) -> bool {
    matches!(record, [MESSAGE_RECORD, flags, ..] if flags & LAST_VALUE != 0)
}

impl<'a> Message<'a> {
    /// The routing key, then the extra ones.
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut extra = Reader(self.extra_keys);
        std::iter::once(self.routing_key).chain(std::iter::from_fn(move || extra.short()))
    }

    /// Whether a client has published it, and it is not a copy that the engine has made.
    pub(crate) fn is_original(&self) -> bool {
        self.target.is_none() && !self.has_died
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let flag = |present: bool, flag: u8| if present { flag } else { 0 };
        let has_extras = !self.extra_keys.is_empty() || self.hops > 0;
        let more = flag(self.has_died, HAS_DIED)
            | match self.delay.map(|delay| delay.due) {
                None => 0,
                Some(Due::AfterMs(_)) => DUE_AFTER,
                Some(Due::AtMs(_)) => DUE_AT,
            };
        let flags = flag(self.format == Format::Amqp10, AMQP10)
            | flag(has_extras, EXTRA_KEYS)
            | flag(self.ttl_ms.is_some(), TTL)
            | flag(self.piece.is_some(), PIECE)
            | flag(self.last_value.is_some(), LAST_VALUE)
            | flag(self.target.is_some(), TARGET)
            | flag(self.vhost != VhostId::ROOT, VHOST)
            | flag(more != 0, MORE);
        out.put_slice(&[MESSAGE_RECORD, flags, self.priority]);
        if more != 0 {
            out.put_u8(more);
        }
        put_short(out, self.exchange);
        put_short(out, self.routing_key);
        if self.hops > 0 {
            put_long(out, &[self.extra_keys, &[HOPS_MARK], &self.hops.to_le_bytes()].concat());
        } else if has_extras {
            put_long(out, self.extra_keys);
        }
        if let Some(ttl_ms) = self.ttl_ms {
            out.put_u64_le(ttl_ms);
        }
        if let Some(piece) = self.piece {
            put_long(out, piece.group);
            for number in [piece.sequence, piece.size] {
                out.put_u8(number.is_some().into());
                out.put_i64_le(number.unwrap_or(0));
            }
            out.put_u8(piece.last.into());
        }
        if let Some(last_value) = self.last_value {
            put_long(out, last_value.key);
            out.put_u8(last_value.retain.into());
        }
        if let Some(target) = self.target {
            out.put_u64_le(target.0);
        }
        if self.vhost != VhostId::ROOT {
            out.put_u64_le(self.vhost.0);
        }
        if let Some(Delay { due: Due::AfterMs(time_ms) | Due::AtMs(time_ms), only }) = self.delay {
            out.put_u64_le(time_ms);
            put_long(out, only);
        }
        put_long(out, self.properties);
        out.put_slice(self.body);
    }

    /// Gives `None` for a record that is not a message.
    #[inline]
    pub(crate) fn decode(record: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(record);
        let [MESSAGE_RECORD, flags, priority] = reader.array()? else { return None };
        let [more] = if flags & MORE == 0 { [0] } else { reader.array()? };
        let mut message = Message {
            format: if flags & AMQP10 == 0 { Format::Amqp091 } else { Format::Amqp10 },
            priority,
            exchange: reader.short()?,
            routing_key: reader.short()?,
            has_died: more & HAS_DIED != 0,
            ..Message::default()
        };
        if flags & EXTRA_KEYS != 0 {
            (message.extra_keys, message.hops) = split_extras(reader.long()?);
        }
        if flags & TTL != 0 {
            message.ttl_ms = Some(u64::from_le_bytes(reader.array()?));
        }
        if flags & PIECE != 0 {
            let (group, sequence, size) = (reader.long()?, reader.number()?, reader.number()?);
            message.piece = Some(Piece { group, sequence, size, last: reader.flag()? });
        }
        if flags & LAST_VALUE != 0 {
            message.last_value = Some(LastValueKey { key: reader.long()?, retain: reader.flag()? });
        }
        if flags & TARGET != 0 {
            message.target = Some(QueueId(u64::from_le_bytes(reader.array()?)));
        }
        if flags & VHOST != 0 {
            message.vhost = VhostId(u64::from_le_bytes(reader.array()?));
        }
        if more & (DUE_AFTER | DUE_AT) != 0 {
            let time_ms = u64::from_le_bytes(reader.array()?);
            let due = if more & DUE_AT == 0 { Due::AfterMs(time_ms) } else { Due::AtMs(time_ms) };
            message.delay = Some(Delay { due, only: reader.long()? });
        }
        message.properties = reader.long()?;
        message.body = reader.0;
        Some(message)
    }
}

/// Gives the extra keys and the hops.
fn split_extras(extras: &[u8]) -> (&[u8], u32) {
    let mut reader = Reader(extras);
    loop {
        if let [HOPS_MARK, hops @ ..] = reader.0
            && let Ok(hops) = hops.try_into()
        {
            return (&extras[..extras.len() - reader.0.len()], u32::from_le_bytes(hops));
        } else if reader.short().is_none() {
            return (extras, 0);
        }
    }
}

fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u8(u8::try_from(bytes.len()).expect("names are checked before a publish"));
    out.put_slice(bytes);
}

fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(u32::try_from(bytes.len()).expect("messages are far smaller than 4 GiB"));
    out.put_slice(bytes);
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn flag(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    fn number(&mut self) -> Option<Option<i64>> {
        Some(self.flag()?.then_some(i64::from_le_bytes(self.array()?)))
    }

    fn short(&mut self) -> Option<&'a [u8]> {
        let [length] = self.array()?;
        self.0.split_off(..usize::from(length))
    }

    fn long(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_the_log() {
        let message = Message {
            format: Format::Amqp10,
            exchange: b"prices",
            routing_key: b"eur.usd",
            extra_keys: b"\x01a\x00",
            priority: 7,
            ttl_ms: Some(5),
            piece: Some(Piece { group: b"job", sequence: Some(-1), size: None, last: true }),
            last_value: Some(LastValueKey { key: b"eur", retain: false }),
            vhost: VhostId(9),
            target: Some(QueueId(9)),
            hops: 3,
            has_died: true,
            delay: Some(Delay { due: Due::AtMs(11), only: &[4; 8] }),
            properties: b"\x10\x00\x02",
            body: b"1.08",
        };
        let mut record = Vec::new();
        message.encode(&mut record);
        assert_eq!(Message::decode(&record), Some(message));
        assert_eq!(message.keys().collect::<Vec<_>>(), [&b"eur.usd"[..], b"a", b""]);
    }

    #[test]
    fn hops_are_no_key_and_no_key_is_taken_for_hops() {
        let stored = b"\x01a\xff\x02\0\0\0";
        assert_eq!(split_extras(stored), (&b"\x01a"[..], 2));
        let unaware = Message { extra_keys: stored, ..Message::default() };
        assert_eq!(unaware.keys().collect::<Vec<_>>(), [&b""[..], b"a"]);

        let lookalike = b"\x05\xff\x02\0\0\0";
        assert_eq!(split_extras(lookalike), (&lookalike[..], 0));
    }
}
