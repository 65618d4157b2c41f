//! Turns what a client published into the engine's message, in one pass over its properties.

use topicmesh_engine::{Format, Message, Refusal};
use topicmesh_properties::{Malformed, Property, PropertyList, lossy};
use topicmesh_session::{Notable, Settings};

use crate::{
    exception::{Code, Exception},
    fit::max_properties_bytes,
};

/// The pseudo-queue of direct reply-to.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// Ten years, as in RabbitMQ.
const MAX_TTL_MS: u64 = 315_360_000_000;

/// Room for the parts of a message that cannot be borrowed from what was published.
#[derive(Debug, Default)]
pub struct Scratch {
    properties: Vec<u8>,
    headers: Vec<u8>,
    extra_keys: Vec<u8>,
    group: Vec<u8>,
    last_value_key: Vec<u8>,
}

/// Makes all the checks of a client's publish, but for rights, on one from elsewhere.
pub fn prepare<'a>(
    settings: &Settings,
    user: &str,
    exchange: &'a [u8],
    routing_key: &'a [u8],
    properties: &'a [u8],
    body: &'a [u8],
    scratch: &'a mut Scratch,
) -> Result<Message<'a>, Refusal> {
    if exchange.len().max(routing_key.len()) > 255 {
        return Err(Exception::from(Malformed::TooLong).into());
    }
    check_properties(properties, settings.max_frame_bytes as usize)?;
    check_size(settings, body.len() as u64)?;
    let mut message = Message { exchange, routing_key, properties, body, ..Message::default() };
    Publisher { settings, user, reply_queue: None }.complete(&mut message, scratch)?;
    Ok(message)
}

#[inline]
pub(crate) fn check_size(settings: &Settings, body_bytes: u64) -> Result<usize, Exception> {
    let limit = settings.max_message_bytes;
    usize::try_from(body_bytes).ok().filter(|&size| size <= limit).ok_or_else(|| {
        refuse(format!(
            "message size {body_bytes} is larger than configured max size {limit}; \
             send less, or raise {}",
            settings.max_message_setting
        ))
    })
}

/// Refuses properties that not even a consumer with the publisher's frame size could take.
#[inline]
pub(crate) fn check_properties(properties: &[u8], frame_max: usize) -> Result<(), Exception> {
    let (size, limit) = (properties.len(), max_properties_bytes(frame_max));
    if size <= limit {
        return Ok(());
    }
    Err(refuse(format!(
        "the properties are larger than a frame: they take {size} bytes, and frame_max \
         {frame_max} leaves room for {limit}; move some of the headers into the body"
    )))
}

pub(crate) struct Publisher<'p> {
    pub(crate) settings: &'p Settings,
    pub(crate) user: &'p str,
    /// The queue behind the channel's direct reply-to consumer.
    pub(crate) reply_queue: Option<&'p str>,
}

impl Publisher<'_> {
    /// Checks a message that has its exchange, routing key, properties and body, and fills in the rest.
    #[inline]
    pub(crate) fn complete<'a>(
        &self,
        message: &mut Message<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<(), Exception> {
        let list = PropertyList::decode(message.properties)?;
        message.format = Format::Amqp091;
        message.priority = list[Property::Priority].map_or(0, |byte| byte[0]);
        message.ttl_ms = list[Property::Expiration].map(parse_expiration).transpose()?;
        if let Some(claimed) = list[Property::UserId].filter(|id| *id != self.user.as_bytes()) {
            return Err(refuse(format!(
                "user_id property set to '{}' but authenticated user was '{}'",
                lossy(claimed),
                self.user
            )));
        }
        let names = self.settings.last_value_for(message.exchange);
        let direct_reply = list[Property::ReplyTo] == Some(REPLY_TO.as_bytes());
        if list.headers().0.is_empty() && names.is_none() && !direct_reply {
            return Ok(());
        }

        let mut found = Notable::default();
        let unusual_types = list.headers().scan(|name, field| found.note(name, field, names))?;
        message.extra_keys = found.extra_keys(&mut scratch.extra_keys)?;
        message.piece = found.piece(&mut scratch.group);
        if let Some(names) = names {
            message.last_value =
                found.last_value(names, message.routing_key, &mut scratch.last_value_key)?;
        }

        let rewrite_headers = unusual_types || found.has_blind_copies();
        if rewrite_headers || direct_reply {
            let mut list = list;
            if rewrite_headers {
                scratch.headers.clear();
                list.headers().copy_entries(&mut scratch.headers, |name| name != b"BCC");
                list[Property::Headers] = Some(&scratch.headers);
            }
            if direct_reply {
                let queue =
                    self.reply_queue.ok_or_else(|| refuse("fast reply consumer does not exist"))?;
                list[Property::ReplyTo] = Some(queue.as_bytes());
            }
            scratch.properties.clear();
            list.encode(&mut scratch.properties);
            message.properties = &scratch.properties;
        }
        Ok(())
    }
}

fn parse_expiration(text: &[u8]) -> Result<u64, Exception> {
    let ttl_ms = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    ttl_ms.filter(|&ttl_ms| ttl_ms <= MAX_TTL_MS).ok_or_else(|| {
        refuse(format!(
            "invalid expiration '{}': it must be whole milliseconds, from 0 to {MAX_TTL_MS}",
            lossy(text)
        ))
    })
}

#[cold]
fn refuse(detail: impl Into<String>) -> Exception {
    Code::PreconditionFailed.because(detail)
}
