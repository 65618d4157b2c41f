//! A message that was published over 1.0, for a 0-9-1 consumer.

use std::{borrow::Cow, collections::BTreeMap};

use topicmesh_engine::Message;
use topicmesh_properties::{Amqp091Dialect, Property, PropertyList, Put};

use super::{
    APP_ID, ENCODED_BODY, Head, body_sections,
    fields::{put_field, seconds, spell},
    is_envelope,
};
use crate::{
    address::{Hint, Node},
    wire::{Raw, code},
};

/// 0-9-1 properties must fit one frame of 128 KiB, and values grow as they are converted.
const MAX_HEADERS_BYTES: usize = 124 << 10;

/// Gives the 0-9-1 properties and body of a stored [`Amqp10`](topicmesh_engine::Format) message.
pub fn to_amqp091<'a>(message: &Message<'a>) -> (Vec<u8>, Cow<'a, [u8]>) {
    let head = Head::stored(message);
    let (header, properties) = (head.header(), head.properties());
    let mut list = PropertyList::default();
    let mut entries: BTreeMap<_, _> = head.headers(&properties).collect();
    entries.retain(|name, _| name.len() <= 255 && !is_envelope(name));
    list[Property::AppId] = entries.remove(APP_ID.as_bytes()).and_then(short);

    let ids = [properties.message_id, properties.correlation_id].map(|id| (id, short_id(id)));
    let places =
        [(Property::MessageId, "x-message-id"), (Property::CorrelationId, "x-correlation-id")];
    for ((id, text), (property, header)) in ids.iter().zip(places) {
        list[property] = text.as_deref().map(str::as_bytes);
        if text.is_none() && !id.is_null() {
            entries.insert(header.as_bytes(), *id);
        }
    }
    let headers = table(entries);
    list[Property::Headers] = Some(&headers[..]).filter(|headers| !headers.is_empty());

    let reply_to = properties.reply_to.text().map(reply_queue).filter(|name| name.len() <= 255);
    let expiration = header.ttl_ms.map(|ttl_ms| ttl_ms.to_string());
    let timestamp = seconds(properties.creation_time);
    let body = plain_body(message.body);
    list[Property::DeliveryMode] = Some(if header.durable { &[2] } else { &[1] });
    list[Property::Priority] = header.priority.as_ref().map(std::slice::from_ref);
    list[Property::Expiration] = expiration.as_deref().map(str::as_bytes);
    list[Property::ReplyTo] = reply_to.as_deref().map(str::as_bytes);
    list[Property::Timestamp] = timestamp.as_ref().map(|bytes| &bytes[..]);
    list[Property::UserId] = short(properties.user_id);
    list[Property::ContentType] = short(properties.content_type);
    list[Property::ContentEncoding] = short(properties.content_encoding);
    list[Property::Type] =
        if body.is_some() { short(properties.subject) } else { Some(ENCODED_BODY) };
    let mut encoded = Vec::new();
    list.encode(&mut encoded);
    (encoded, body.unwrap_or(message.body.into()))
}

/// Leaves out the entries that do not fit. The history of deaths pushes none out: it is cut to the
/// consumer's frame as the message is sent.
fn table(entries: BTreeMap<&[u8], Raw<'_>>) -> Vec<u8> {
    let (mut out, mut history_bytes) = (Vec::new(), 0);
    for (name, value) in entries {
        let start = out.len();
        out.put_short(name);
        put_field(value, &mut out);
        if Amqp091Dialect::is_history(name) {
            history_bytes += out.len() - start;
        } else if out.len() - history_bytes > MAX_HEADERS_BYTES {
            out.truncate(start);
        }
    }
    out
}

fn short(value: Raw<'_>) -> Option<&[u8]> {
    value.binary().filter(|bytes| (1..=255).contains(&bytes.len()))
}

fn short_id(id: Raw<'_>) -> Option<String> {
    spell(id).filter(|text| text.len() <= 255)
}

/// A 0-9-1 client answers through the default exchange, so it needs a queue's bare name.
fn reply_queue(address: &str) -> String {
    match Node::parse(address, Hint::Queue, "") {
        Ok(Node::Queue { name, topic: None, .. }) => name,
        _ => address.to_owned(),
    }
}

/// The bytes of a body that is data, a string, a binary or nothing.
fn plain_body(body: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut plain = Cow::Borrowed(&[][..]);
    for section in body_sections(body) {
        let part = match section.ok()? {
            (code::FOOTER, _) => continue,
            (code::AMQP_VALUE, Raw::NULL) => continue,
            (_, value) => value.binary()?,
        };
        if plain.is_empty() {
            plain = part.into();
        } else {
            plain.to_mut().extend_from_slice(part);
        }
    }
    Some(plain)
}
