//! Properties and tables as owned values, for everything that is off the hot path.

use bytes::BufMut;
use topicmesh_engine::{Table, Value};

use crate::{Malformed, Property, PropertyList, Put, RawField, RawTable};

/// The bytes of [`Message::properties`](topicmesh_engine::Message), decoded. Text that is not
/// UTF-8 is read lossily.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub headers: Option<Vec<(String, Field)>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub expiration: Option<String>,
    pub message_id: Option<String>,
    pub timestamp: Option<u64>,
    /// The property that the protocol calls `type`.
    pub kind: Option<String>,
    pub user_id: Option<String>,
    pub app_id: Option<String>,
}

/// A header's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    Text(String),
    /// A byte array, or a string that is not UTF-8.
    Bytes(Vec<u8>),
    Timestamp(u64),
    Array(Vec<Field>),
    Table(Vec<(String, Field)>),
}

impl Properties {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let list = PropertyList::decode(bytes)?;
        let headers = list.headers().check()?;
        let text = |property| list[property].map(lossy);
        let byte = |property| list[property].map(|bytes: &[u8]| bytes[0]);
        Ok(Self {
            content_type: text(Property::ContentType),
            content_encoding: text(Property::ContentEncoding),
            headers: list[Property::Headers].map(|_| decode_entries(headers)),
            delivery_mode: byte(Property::DeliveryMode),
            priority: byte(Property::Priority),
            correlation_id: text(Property::CorrelationId),
            reply_to: text(Property::ReplyTo),
            expiration: text(Property::Expiration),
            message_id: text(Property::MessageId),
            timestamp: list[Property::Timestamp].map(|bytes| u64::from_be_bytes(fixed(bytes))),
            kind: text(Property::Type),
            user_id: text(Property::UserId),
            app_id: text(Property::AppId),
        })
    }

    /// Fails if a property or a header's name is longer than 255 bytes.
    pub fn encode(&self) -> Result<Vec<u8>, Malformed> {
        let mut list = PropertyList::default();
        for (property, text) in [
            (Property::ContentType, &self.content_type),
            (Property::ContentEncoding, &self.content_encoding),
            (Property::CorrelationId, &self.correlation_id),
            (Property::ReplyTo, &self.reply_to),
            (Property::Expiration, &self.expiration),
            (Property::MessageId, &self.message_id),
            (Property::Type, &self.kind),
            (Property::UserId, &self.user_id),
            (Property::AppId, &self.app_id),
        ] {
            list[property] = text.as_deref().map(short).transpose()?;
        }
        let mut headers = Vec::new();
        if let Some(entries) = &self.headers {
            encode_entries(entries, &mut headers)?;
            list[Property::Headers] = Some(&headers);
        }
        let timestamp = self.timestamp.map(u64::to_be_bytes);
        list[Property::Timestamp] = timestamp.as_ref().map(|bytes| &bytes[..]);
        list[Property::DeliveryMode] = self.delivery_mode.as_ref().map(std::slice::from_ref);
        list[Property::Priority] = self.priority.as_ref().map(std::slice::from_ref);
        let mut out = Vec::new();
        list.encode(&mut out);
        Ok(out)
    }
}

impl Field {
    fn decode(raw: RawField<'_>) -> Self {
        if let Some(integer) = raw.integer() {
            return Self::Integer(integer);
        }
        let bytes = raw.bytes;
        match raw.kind {
            b't' => Self::Boolean(bytes != [0]),
            b'f' => Self::Float(f32::from_be_bytes(fixed(bytes)).into()),
            b'd' => Self::Float(f64::from_be_bytes(fixed(bytes))),
            b'D' => {
                Self::Decimal { scale: bytes[0], value: u32::from_be_bytes(fixed(&bytes[1..])) }
            }
            b'S' => String::from_utf8(bytes.to_vec())
                .map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text),
            b'x' => Self::Bytes(bytes.to_vec()),
            b'T' => Self::Timestamp(u64::from_be_bytes(fixed(bytes))),
            b'A' => Self::Array(raw.items().map(Self::decode).collect()),
            b'F' => Self::Table(decode_entries(RawTable(bytes))),
            _ => Self::Null,
        }
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let mut put = |kind, bytes: &[u8]| RawField { kind, bytes }.encode(out);
        match self {
            Self::Null => put(b'V', &[]),
            Self::Boolean(value) => put(b't', &[u8::from(*value)]),
            Self::Integer(value) => put(b'l', &value.to_be_bytes()),
            Self::Float(value) => put(b'd', &value.to_be_bytes()),
            Self::Text(value) => put(b'S', value.as_bytes()),
            Self::Bytes(value) => put(b'x', value),
            Self::Timestamp(value) => put(b'T', &value.to_be_bytes()),
            Self::Decimal { scale, value } => {
                put(b'D', &[*scale]);
                out.put_u32(*value);
            }
            Self::Array(items) => {
                out.push(b'A');
                out.put_sized(|out| items.iter().try_for_each(|item| item.encode(out)))?;
            }
            Self::Table(entries) => {
                out.push(b'F');
                out.put_sized(|out| encode_entries(entries, out))?;
            }
        }
        Ok(())
    }

    /// The field that a [`Value::Opaque`] was made from, if it was made here.
    pub fn from_opaque(bytes: &[u8]) -> Option<Self> {
        let unnamed_entry = [&[0], bytes].concat();
        RawTable(&unnamed_entry).check().ok()?.get("").map(Self::decode)
    }

    fn sort_tables(&mut self) {
        match self {
            Self::Array(items) => items.iter_mut().for_each(Self::sort_tables),
            Self::Table(entries) => {
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                entries.iter_mut().for_each(|(_, field)| field.sort_tables());
            }
            _ => {}
        }
    }
}

/// A checked field as the engine compares it: by value, whatever the widths and the order of keys.
pub fn engine_value(raw: RawField<'_>) -> Value {
    Field::decode(raw).into()
}

impl From<Field> for Value {
    fn from(field: Field) -> Self {
        match field {
            Field::Null => Value::Null,
            Field::Boolean(value) => Value::Boolean(value),
            Field::Integer(value) => Value::Integer(value),
            // A NaN would not equal itself, so its binding could never be removed.
            Field::Float(value) if !value.is_nan() => Value::Float(value),
            Field::Text(value) => Value::Text(value),
            mut other => {
                other.sort_tables();
                let mut bytes = Vec::new();
                // Only a name that grew when it was read lossily fails, and always in the same
                // place.
                other.encode(&mut bytes).ok();
                Value::Opaque(bytes.into())
            }
        }
    }
}

/// Checks a table, and converts each field with [`engine_value`].
pub fn engine_table(raw: RawTable<'_>) -> Result<Table, Malformed> {
    Ok(raw.check()?.entries().map(|(name, field)| (lossy(name), engine_value(field))).collect())
}

pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn decode_entries(table: RawTable<'_>) -> Vec<(String, Field)> {
    table.entries().map(|(name, field)| (lossy(name), Field::decode(field))).collect()
}

fn encode_entries(entries: &[(String, Field)], out: &mut Vec<u8>) -> Result<(), Malformed> {
    entries.iter().try_for_each(|(name, field)| {
        out.put_short(short(name)?);
        field.encode(out)
    })
}

fn short(text: &str) -> Result<&[u8], Malformed> {
    if text.len() <= 255 { Ok(text.as_bytes()) } else { Err(Malformed::TooLong) }
}

fn fixed<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.try_into().expect("the field's type fixes its size")
}
