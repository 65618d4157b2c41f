//! What the engine needs done to a message of either protocol: reading a header, and recording a death.

use topicmesh_engine::{DeadLettered, Death, Dialect, Format, LastDeath, Message, Value};
use topicmesh_properties::{
    Amqp091Dialect, Property, PropertyList, Put, RawField, RawTable, engine_value,
};

use super::{
    DEFAULT_PRIORITY, Head, Header, Stamp, copy_entries,
    fields::{Converted, borrow, milliseconds, put_field, spell},
    put_section,
};
use crate::wire::{Encode, Raw, Symbol, code};

/// Reads and rewrites messages of both protocols. Besides application headers it knows the names
/// that a JMS selector may use for a message's fixed properties.
#[derive(Clone, Copy, Debug, Default)]
pub struct BothDialects;

impl Dialect for BothDialects {
    fn header(&self, message: &Message<'_>, name: &str) -> Option<Value> {
        match message.format {
            Format::Amqp091 => {
                Amqp091Dialect.header(message, name).or_else(|| jms_091(message, name))
            }
            Format::Amqp10 => header_10(message, name),
        }
    }

    fn message_id(&self, message: &Message<'_>) -> Option<Value> {
        if message.format == Format::Amqp091 {
            return Amqp091Dialect.message_id(message);
        }
        let id = Head::stored(message).properties().message_id;
        id.binary().map(text).or_else(|| spell(id).map(Value::Text))
    }

    fn redriven(&self, message: &Message<'_>) -> Vec<u8> {
        const NAME: &str = Amqp091Dialect::REDRIVE_COUNT;
        if message.format == Format::Amqp091 {
            return Amqp091Dialect.redriven(message);
        }
        let (head, mut out) = (Head::stored(message), Vec::new());
        let count = head.annotations.get(NAME).and_then(Raw::integer).unwrap_or(0);
        Stamp::decode(message.properties).unwrap_or_default().encode(&mut out);
        head.header().encode(&mut out);
        put_section(&mut out, code::MESSAGE_ANNOTATIONS, |out| {
            let others = copy_entries(head.annotations, out, |name| name != NAME.as_bytes());
            Symbol(NAME).encode(out);
            Converted(RawField { kind: b'l', bytes: &count.saturating_add(1).to_be_bytes() })
                .encode(out);
            others + 1
        });
        out.extend_from_slice(head.bare);
        out
    }

    fn dead_letter(&self, message: &Message<'_>, death: &Death<'_>) -> DeadLettered {
        if message.format == Format::Amqp091 {
            return Amqp091Dialect.dead_letter(message, death);
        }
        // The history is 0-9-1's, and is kept in annotations.
        let head = Head::stored(message);
        let converted = past_as_amqp091(&head);
        let dead =
            Amqp091Dialect.dead_letter(&Message { properties: &converted, ..*message }, death);
        let history = PropertyList::decode(&dead.properties).unwrap_or_default().headers();

        let (mut out, is_history) = (Vec::new(), Amqp091Dialect::is_history);
        Stamp::decode(message.properties).unwrap_or_default().encode(&mut out);
        Header { ttl_ms: None, ..head.header() }.encode(&mut out);
        put_section(&mut out, code::MESSAGE_ANNOTATIONS, |out| {
            let kept = copy_entries(head.annotations, out, |name| !is_history(name));
            history.entries().filter(|(name, _)| is_history(name)).fold(
                kept,
                |count, (name, field)| {
                    Symbol(&String::from_utf8_lossy(name)).encode(out);
                    Converted(field).encode(out);
                    count + 1
                },
            )
        });
        out.extend_from_slice(head.bare);
        DeadLettered { properties: out, visited: dead.visited }
    }

    fn last_death(&self, message: &Message<'_>) -> Option<LastDeath> {
        let converted =
            (message.format == Format::Amqp10).then(|| past_as_amqp091(&Head::stored(message)));
        Amqp091Dialect.last_death(&Message {
            properties: converted.as_deref().unwrap_or(message.properties),
            ..*message
        })
    }
}

/// The 0-9-1 properties that a death builds on: the earlier deaths, and the TTL.
fn past_as_amqp091(head: &Head<'_>) -> Vec<u8> {
    let mut headers = Vec::new();
    for (key, value) in head.annotations.entries() {
        let is_ours = |name: &&[u8]| Amqp091Dialect::is_history(name) && name.len() <= 255;
        if let Some(name) = key.binary().filter(is_ours) {
            headers.put_short(name);
            put_field(value, &mut headers);
        }
    }
    let expiration = head.header().ttl_ms.map(|ttl_ms| ttl_ms.to_string());
    let (mut list, mut out) = (PropertyList::default(), Vec::new());
    list[Property::Headers] = Some(&headers);
    list[Property::Expiration] = expiration.as_deref().map(str::as_bytes);
    list.encode(&mut out);
    out
}

fn header_10(message: &Message<'_>, name: &str) -> Option<Value> {
    let stamp = || Stamp::decode(message.properties);
    match name {
        Stamp::CONNECTION => return Some(Value::Integer(stamp()?.connection)),
        Stamp::CONTAINER => return Some(Value::Integer(stamp()?.container)),
        _ => {}
    }
    let head = Head::stored(message);
    let properties = head.properties();
    let found = head.headers(&properties).filter(|(key, _)| *key == name.as_bytes()).last();
    if let Some((_, found)) = found {
        return value(found);
    }
    match name {
        "JMSDeliveryMode" => Some(delivery_mode(head.header().durable)),
        "JMSPriority" => Some(priority(head.header().priority)),
        "JMSTimestamp" => properties.creation_time.timestamp().map(Value::Integer),
        "JMSMessageID" => spell(properties.message_id).map(Value::Text),
        "JMSCorrelationID" => spell(properties.correlation_id).map(Value::Text),
        "JMSType" => spell(properties.subject).map(Value::Text),
        "JMSXUserID" => properties.user_id.binary().map(text),
        _ => None,
    }
}

fn jms_091(message: &Message<'_>, name: &str) -> Option<Value> {
    let name = name.strip_prefix("JMS")?;
    let list = PropertyList::decode(message.properties).ok()?;
    match name {
        "DeliveryMode" => Some(delivery_mode(list[Property::DeliveryMode] == Some(&[2]))),
        "Priority" => Some(priority(list[Property::Priority].map(|byte| byte[0]))),
        "Timestamp" => list[Property::Timestamp].map(|time| Value::Integer(milliseconds(time).0)),
        "MessageID" => list[Property::MessageId].map(text),
        "CorrelationID" => list[Property::CorrelationId].map(text),
        "Type" => list[Property::Type].map(text),
        "XUserID" => list[Property::UserId].map(text),
        _ => None,
    }
}

/// By way of 0-9-1, so that a binding made there matches the same values from either protocol.
pub(crate) fn value(raw: Raw<'_>) -> Option<Value> {
    if let Some(field) = borrow(raw) {
        return Some(engine_value(field));
    }
    let mut unnamed_entry = vec![0];
    put_field(raw, &mut unnamed_entry);
    RawTable(&unnamed_entry).get("").map(engine_value)
}

fn text(bytes: &[u8]) -> Value {
    engine_value(RawField::string(bytes))
}

fn delivery_mode(durable: bool) -> Value {
    Value::Text(if durable { "PERSISTENT" } else { "NON_PERSISTENT" }.to_owned())
}

fn priority(priority: Option<u8>) -> Value {
    Value::Integer(priority.unwrap_or(DEFAULT_PRIORITY).into())
}
