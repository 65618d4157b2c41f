//! Messages and arguments as JSON, and back.

use std::{collections::BTreeMap, str::Utf8Chunk};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use topicmesh_admin::Encoding;
use topicmesh_engine::{Format, Message, Position, Table, Value};
use topicmesh_properties::{Field, Properties};

use crate::{host::GuardedShard, protocol::TRANSLATE};

const DEFAULT_BODY_BYTES: usize = 4096;
/// A page ends once this much of the log was read for it.
const PAGE_BYTES: usize = 8 << 20;

/// Reads the messages of one reply, and says when it is large enough.
pub struct Reader {
    body_bytes: usize,
    read_bytes: usize,
}

impl Reader {
    pub fn new(body_bytes: Option<usize>) -> Self {
        Self { body_bytes: body_bytes.unwrap_or(DEFAULT_BODY_BYTES), read_bytes: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.read_bytes >= PAGE_BYTES
    }

    /// `None` if this shard does not have the message.
    pub fn read(
        &mut self,
        shard: &mut GuardedShard,
        id: Position,
    ) -> Option<topicmesh_admin::Message> {
        let stored = shard.read(id)?;
        Some(self.view(id, stored.time_ms(), &stored.message()))
    }

    pub fn view(
        &mut self,
        id: Position,
        time_ms: u64,
        message: &Message<'_>,
    ) -> topicmesh_admin::Message {
        self.read_bytes += message.properties.len() + message.body.len();
        // One that came over another protocol is shown as a 0-9-1 consumer would get it.
        let translated = (message.format != Format::Amqp091).then(|| TRANSLATE(message));
        let message = translated.as_ref().map_or(*message, |(properties, body)| Message {
            properties,
            body,
            ..*message
        });
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let (body, encoding) = Encoding::encode(message.body, self.body_bytes);
        topicmesh_admin::Message {
            id: id.to_string(),
            time: timestamp(time_ms),
            exchange: escaped(message.exchange),
            routing_key: escaped(message.routing_key),
            headers: fields(properties.headers.as_deref().unwrap_or_default()),
            properties: named(properties),
            size_bytes: message.body.len(),
            body,
            encoding,
            truncated: message.body.len() > self.body_bytes,
        }
    }
}

pub fn timestamp(time_ms: u64) -> Timestamp {
    let time = i64::try_from(time_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.unwrap_or(Timestamp::MAX)
}

/// Bytes that are not UTF-8 become `\xff`, so that two keys do not look the same.
pub fn escaped(bytes: &[u8]) -> String {
    let chunk =
        |chunk: Utf8Chunk<'_>| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    bytes.utf8_chunks().map(chunk).collect()
}

/// The bytes that [`escaped`] shows as this.
pub fn unescaped(text: &str) -> Vec<u8> {
    let mut parts = text.split("\\x");
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte @ 0x80..) => bytes.extend([byte].iter().chain(&part.as_bytes()[2..])),
            _ => bytes.extend(b"\\x".iter().chain(part.as_bytes())),
        }
    }
    bytes
}

pub fn arguments(table: &Table) -> BTreeMap<String, Json> {
    let convert = |value: &Value| match value {
        Value::Null => Json::Null,
        Value::Boolean(value) => json!(value),
        Value::Integer(value) => json!(value),
        Value::Float(value) => json!(value),
        Value::Text(value) => json!(value),
        // A resource's list or mapping is kept as its JSON.
        Value::Opaque(bytes) => serde_json::from_slice(bytes)
            .ok()
            .or_else(|| Some(field_to_json(&Field::from_opaque(bytes)?)))
            .unwrap_or_else(|| json!(value.to_string())),
    };
    table.iter().map(|(name, value)| (name.clone(), convert(value))).collect()
}

pub fn table_from_json(arguments: BTreeMap<String, Json>) -> Table {
    arguments.into_iter().map(|(name, json)| (name, field_from_json(json).into())).collect()
}

pub fn field_from_json(json: Json) -> Field {
    match json {
        Json::Null => Field::Null,
        Json::Bool(value) => Field::Boolean(value),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => Field::Integer(integer),
            None => Field::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => Field::Text(text),
        Json::Array(items) => Field::Array(items.into_iter().map(field_from_json).collect()),
        Json::Object(entries) => Field::Table(
            entries.into_iter().map(|(name, json)| (name, field_from_json(json))).collect(),
        ),
    }
}

fn named(properties: Properties) -> BTreeMap<String, Json> {
    let all = [
        ("contentType", json!(properties.content_type)),
        ("contentEncoding", json!(properties.content_encoding)),
        ("deliveryMode", json!(properties.delivery_mode)),
        ("priority", json!(properties.priority)),
        ("correlationId", json!(properties.correlation_id)),
        ("replyTo", json!(properties.reply_to)),
        ("expiration", json!(properties.expiration)),
        ("messageId", json!(properties.message_id)),
        ("timestamp", json!(properties.timestamp)),
        ("type", json!(properties.kind)),
        ("userId", json!(properties.user_id)),
        ("appId", json!(properties.app_id)),
    ];
    let present = all.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn fields(entries: &[(String, Field)]) -> BTreeMap<String, Json> {
    entries.iter().map(|(name, field)| (name.clone(), field_to_json(field))).collect()
}

fn field_to_json(field: &Field) -> Json {
    match field {
        Field::Null => Json::Null,
        Field::Boolean(value) => json!(value),
        Field::Integer(value) => json!(value),
        Field::Float(value) => json!(value),
        Field::Decimal { scale, value } => json!(f64::from(*value) / 10f64.powi((*scale).into())),
        Field::Text(value) => json!(value),
        Field::Bytes(value) => json!({ "base64": BASE64_STANDARD.encode(value) }),
        Field::Timestamp(seconds) => json!(timestamp(seconds.saturating_mul(1000))),
        Field::Array(items) => items.iter().map(field_to_json).collect(),
        Field::Table(entries) => json!(fields(entries)),
    }
}
