//! Messages: their sections, how they are stored, and how they look to the other protocol.
//!
//! The engine's `properties` are a [`Stamp`] and then the sections before the body, as they came.
//! Its `body` is the other sections, as they came.

mod dialect;
mod fields;
mod from_091;
mod prepare;
mod to_091;

use bytes::BufMut;
pub use dialect::BothDialects;
pub(crate) use dialect::value;
pub(crate) use prepare::{Publish, Scratch};
pub use to_091::to_amqp091;
use topicmesh_engine::{Format, Kept, Message};

use crate::wire::{Described, Encode, Encoded, Malformed, Raw, Symbol, code, put_list, put_map};

const FORMAT_VERSION: u8 = 1;
const DEFAULT_PRIORITY: u8 = 4;
/// The 0-9-1 `type` of a body that is encoded sections, as in RabbitMQ.
const ENCODED_BODY: &[u8] = b"amqp-1.0";
/// The annotation for 0-9-1's `app_id`.
const APP_ID: &str = "x-basic-app-id";
/// Comes before the name of a header that is a table or an array, and so no application property.
const COMPOUND_HEADER: &str = "x-basic-header-";

/// Who published a message, for no-local subscriptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) connection: i64,
    pub(crate) container: i64,
}

impl Stamp {
    /// What a selector calls each part.
    pub(crate) const CONNECTION: &str = "topicmesh.connection";
    pub(crate) const CONTAINER: &str = "topicmesh.container";
    const BYTES: usize = 17;

    pub(crate) fn new(entropy: u128, container: &str) -> Self {
        // FNV-1a. The result is stored, so it must be the same in every release.
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        let container = container.bytes().fold(0xCBF2_9CE4_8422_2325, step);
        // Folded, because the bits themselves make the connection's secret names.
        Self { connection: (entropy ^ entropy >> 64) as i64, container: container as i64 }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_u8(FORMAT_VERSION);
        out.put_i64(self.connection);
        out.put_i64(self.container);
    }

    fn decode(stored: &[u8]) -> Option<Self> {
        let [FORMAT_VERSION, parts @ ..] = *stored.first_chunk::<{ Self::BYTES }>()? else {
            return None;
        };
        let parts = u128::from_be_bytes(parts);
        Some(Self { connection: (parts >> 64) as i64, container: parts as i64 })
    }
}

/// The sections before the body. One that is absent is null.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head<'a> {
    header: Raw<'a>,
    annotations: Raw<'a>,
    properties: Raw<'a>,
    application: Raw<'a>,
    /// The last two, encoded. A broker must not change them.
    bare: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default)]
struct Header {
    durable: bool,
    priority: Option<u8>,
    ttl_ms: Option<u32>,
    first_acquirer: bool,
    delivery_count: u32,
}

#[derive(Clone, Copy, Debug)]
struct Properties<'a> {
    message_id: Raw<'a>,
    user_id: Raw<'a>,
    to: Raw<'a>,
    subject: Raw<'a>,
    reply_to: Raw<'a>,
    correlation_id: Raw<'a>,
    content_type: Raw<'a>,
    content_encoding: Raw<'a>,
    creation_time: Raw<'a>,
    group_id: Raw<'a>,
    group_sequence: Raw<'a>,
}

impl<'a> Head<'a> {
    /// Takes the head off the front of `input`, and leaves the body.
    #[inline(always)]
    pub(crate) fn read(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (mut head, mut next, mut from_bare) = (Self::default(), code::HEADER, *input);
        while !input.is_empty() {
            let mut rest = *input;
            let (section, value) =
                Raw::read_described(&mut rest)?.ok_or(Malformed::Expected("a message section"))?;
            match section {
                _ if section < next => break,
                code::HEADER => head.header = value,
                // These are for one hop, which was to us.
                code::DELIVERY_ANNOTATIONS => {}
                code::MESSAGE_ANNOTATIONS => head.annotations = value,
                code::PROPERTIES => head.properties = value,
                code::APPLICATION_PROPERTIES => head.application = value,
                _ => break,
            }
            if section < code::PROPERTIES {
                from_bare = rest;
            }
            (*input, next) = (rest, section + 1);
        }
        head.bare = &from_bare[..from_bare.len() - input.len()];
        Ok(head)
    }

    /// Of a message that was checked when it was published.
    #[inline]
    fn stored(message: &Message<'a>) -> Self {
        let mut sections = message.properties.get(Stamp::BYTES..).unwrap_or_default();
        Self::read(&mut sections).unwrap_or_default()
    }

    #[inline(always)]
    fn header(&self) -> Header {
        let [durable, priority, ttl, first, count] = self.header.fields().unwrap_or_default();
        Header {
            durable: durable.is_true(),
            priority: priority.unsigned().and_then(|priority| priority.try_into().ok()),
            ttl_ms: ttl.uint(),
            first_acquirer: first.is_true(),
            delivery_count: count.uint().unwrap_or(0),
        }
    }

    #[inline(always)]
    fn properties(&self) -> Properties<'a> {
        let [message_id, user_id, to, subject, reply_to, correlation_id, rest @ ..] =
            self.properties.fields::<12>().unwrap_or_default();
        let [content_type, content_encoding, _, creation_time, group_id, sequence] = rest;
        // JMS's sequence is signed, so that -1 can close a group. Proton sends 0 for "none".
        let group_sequence = match (sequence.code, sequence.unsigned()) {
            (_, Some(0)) => Raw::NULL,
            (0x70, _) => Raw { code: 0x71, ..sequence },
            _ => sequence,
        };
        Properties {
            message_id,
            user_id,
            to,
            subject,
            reply_to,
            correlation_id,
            content_type,
            content_encoding,
            creation_time,
            group_id,
            group_sequence,
        }
    }

    /// What 0-9-1 has as headers. Of two with one name, the later counts.
    #[inline]
    fn headers(&self, properties: &Properties<'a>) -> impl Iterator<Item = (&'a [u8], Raw<'a>)> {
        // Some libraries keep the W3C trace context among the annotations.
        let is_header =
            |name: &[u8]| matches!(name, [b'x', b'-', ..] | b"traceparent" | b"tracestate");
        let named = |(key, value): (Raw<'a>, _)| Some((key.binary()?, value));
        let annotations = self.annotations.entries().filter_map(named);
        let annotations =
            annotations.filter(move |(name, _)| is_header(name)).map(|(name, value)| {
                (name.strip_prefix(COMPOUND_HEADER.as_bytes()).unwrap_or(name), value)
            });
        let group: [(&[u8], _); 2] =
            [(b"JMSXGroupID", properties.group_id), (b"JMSXGroupSeq", properties.group_sequence)];
        let group = group.into_iter().filter(|(_, value)| !value.is_null());
        annotations.chain(self.application.entries().filter_map(named)).chain(group)
    }
}

impl Encode for Header {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let Self { durable, priority, ttl_ms, first_acquirer, delivery_count } = self;
        Described(code::HEADER, Encoded(&[])).encode(out);
        put_list(out, |out| {
            durable.encode(out);
            priority.encode(out);
            ttl_ms.encode(out);
            first_acquirer.encode(out);
            delivery_count.encode(out);
            5
        });
    }
}

/// A message that asks something of the broker.
pub(crate) struct Call<'a> {
    pub(crate) id: Raw<'a>,
    pub(crate) to: Raw<'a>,
    pub(crate) subject: Raw<'a>,
    /// Null unless the body is one value.
    pub(crate) body: Raw<'a>,
}

impl<'a> Call<'a> {
    pub(crate) fn read(mut payload: &'a [u8]) -> Result<Self, Malformed> {
        // RabbitMQ's library for Python puts a null body before the properties.
        payload = payload.strip_prefix(b"\x00\x53\x77\x40").unwrap_or(payload);
        let Properties { message_id: id, to, subject, .. } = Head::read(&mut payload)?.properties();
        let body = body_sections(payload)
            .next()
            .transpose()?
            .filter(|(kind, _)| *kind == code::AMQP_VALUE);
        let body = body.map_or(Raw::NULL, |(_, body)| body);
        id.check().and(body.check()).map(|()| Self { id, to, subject, body })
    }
}

/// What a consumer is told about this delivery, and earlier ones.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    pub(crate) redelivered: bool,
    pub(crate) failures: u32,
    pub(crate) kept: Option<Kept>,
}

/// The most that a consumer gets of a message that is stored in this many bytes. The smallest fields of
/// 0-9-1 grow most in translation, and none of them eightfold.
pub(crate) fn max_encoded_bytes(stored_bytes: usize) -> usize {
    8 * stored_bytes + 512
}

/// Writes all that a consumer gets before `message.body`, whichever protocol published it.
#[inline]
pub(crate) fn put_head(message: &Message<'_>, history: History, out: &mut Vec<u8>) {
    if message.format == Format::Amqp091 {
        return from_091::put_head(message, history, out);
    }
    let head = Head::stored(message);
    history.mark(head.header()).encode(out);
    put_annotations(message, history, out, |out| {
        copy_entries(head.annotations, out, |name| !history.replaces(name))
    });
    out.extend_from_slice(head.bare);
}

impl History {
    /// Whether the consumer gets an annotation of ours in place of one with this name.
    #[inline]
    fn replaces(self, name: &[u8]) -> bool {
        is_envelope(name) || self.kept.is_some() && name == Kept::HEADER.as_bytes()
    }

    fn mark(self, header: Header) -> Header {
        let delivery_count = header.delivery_count.saturating_add(self.failures);
        Header { first_acquirer: !self.redelivered, delivery_count, ..header }
    }
}

/// The annotations that say where a message was published, after those that `others` adds.
#[inline]
fn put_annotations(
    message: &Message<'_>,
    history: History,
    out: &mut Vec<u8>,
    others: impl FnOnce(&mut Vec<u8>) -> usize,
) {
    put_section(out, code::MESSAGE_ANNOTATIONS, |out| {
        let count = others(out);
        for (name, value) in
            [("x-exchange", message.exchange), ("x-routing-key", message.routing_key)]
        {
            Symbol(name).encode(out);
            String::from_utf8_lossy(value).encode(out);
        }
        if let Some(kept) = history.kept {
            Symbol(Kept::HEADER).encode(out);
            kept.name().encode(out);
        }
        count + 2 + usize::from(history.kept.is_some())
    });
}

fn is_envelope(name: &[u8]) -> bool {
    name == b"x-exchange" || name == b"x-routing-key"
}

/// A section that is a map. `write` gives the number of entries that it added.
#[inline]
fn put_section(out: &mut Vec<u8>, section: u64, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    Described(section, Encoded(&[])).encode(out);
    put_map(out, write);
}

/// Copies the entries whose names `keep` accepts, and gives their number.
#[inline]
fn copy_entries(map: Raw<'_>, out: &mut Vec<u8>, keep: impl Fn(&[u8]) -> bool) -> usize {
    let kept = map.entries().filter(|(key, _)| key.binary().is_none_or(&keep));
    kept.fold(0, |count, (key, value)| {
        key.encode(out);
        value.encode(out);
        count + 1
    })
}

/// The sections of a body, and its footer.
fn body_sections(mut body: &[u8]) -> impl Iterator<Item = Result<(u64, Raw<'_>), Malformed>> {
    const EXPECTED: Malformed = Malformed::Expected("a message's sections, in their order");
    std::iter::from_fn(move || {
        let section = (!body.is_empty()).then(|| {
            let section = Raw::read_described(&mut body)?;
            section.filter(|(kind, _)| (code::DATA..=code::FOOTER).contains(kind)).ok_or(EXPECTED)
        })?;
        if section.is_err() {
            body = &[];
        }
        Some(section)
    })
}
