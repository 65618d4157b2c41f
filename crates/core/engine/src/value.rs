//! Arguments and header values, free of any protocol's types.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use topicmesh_proto::v1::{self, value::Kind};

pub type Table = BTreeMap<String, Value>;

/// Integers of every width are one kind, because clients pick widths as they like.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// Anything else, in an encoding that is equal when the values are.
    Opaque(Bytes),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "'{value}'"),
            Self::Opaque(value) => write!(f, "{} bytes", value.len()),
        }
    }
}

pub(crate) fn from_proto(value: &v1::Value) -> Value {
    match value.kind.clone() {
        None => Value::Null,
        Some(Kind::Boolean(value)) => Value::Boolean(value),
        Some(Kind::Integer(value)) => Value::Integer(value),
        Some(Kind::Float(value)) => Value::Float(value),
        Some(Kind::Text(value)) => Value::Text(value),
        Some(Kind::Opaque(value)) => Value::Opaque(value),
    }
}

pub(crate) fn table_from_proto(table: &BTreeMap<String, v1::Value>) -> Table {
    table.iter().map(|(name, value)| (name.clone(), from_proto(value))).collect()
}

pub(crate) fn table_to_proto(table: &Table) -> BTreeMap<String, v1::Value> {
    let convert = |value: &Value| match value.clone() {
        Value::Null => None,
        Value::Boolean(value) => Some(Kind::Boolean(value)),
        Value::Integer(value) => Some(Kind::Integer(value)),
        Value::Float(value) => Some(Kind::Float(value)),
        Value::Text(value) => Some(Kind::Text(value)),
        Value::Opaque(value) => Some(Kind::Opaque(value)),
    };
    table.iter().map(|(name, value)| (name.clone(), v1::Value { kind: convert(value) })).collect()
}

/// About what arguments take in memory: as they are, parsed, and in a snapshot.
pub(crate) fn memory_bytes(arguments: &BTreeMap<String, v1::Value>) -> u64 {
    const TABLE_BYTES: usize = 800;
    let size = |(name, value): (&String, &v1::Value)| {
        200 + 8 * (name.len() + prost::Message::encoded_len(value))
    };
    arguments.iter().map(size).reduce(|a, b| a + b).map_or(0, |sum| TABLE_BYTES + sum) as u64
}
