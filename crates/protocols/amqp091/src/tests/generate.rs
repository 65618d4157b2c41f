//! Random values in the oracle's types, each with what the codec should make of it.

use amq_protocol::{
    protocol::basic::AMQPProperties,
    types::{AMQPValue, DecimalValue, FieldTable, ShortString},
};
use fastrand::Rng;
use topicmesh_properties::{Field, Properties};

/// Often a name that means something to the broker, or of the least or greatest length.
pub(super) fn name(rng: &mut Rng) -> String {
    const NOTABLE: [&str; 9] =
        ["", "CC", "BCC", "x-death", "count", "JMSXGroupID", "JMSXGroupSeq", "k", "r"];
    match rng.u8(..10) {
        0 => "é".repeat(127) + "x",
        1..5 => NOTABLE[rng.usize(..NOTABLE.len())].to_owned(),
        _ => (0..rng.usize(1..12)).map(|_| rng.char(..)).collect(),
    }
}

pub(super) fn bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..=most)];
    rng.fill(&mut bytes);
    bytes
}

pub(super) fn table(rng: &mut Rng, depth: usize) -> (FieldTable, Vec<(String, Field)>) {
    let mut names: Vec<_> = (0..rng.usize(..6)).map(|_| name(rng)).collect();
    names.sort();
    names.dedup();
    let (mut table, mut entries) = (FieldTable::default(), Vec::new());
    for name in names {
        let (value, field) = value(rng, depth);
        table.insert(name.as_str().into(), value);
        entries.push((name, field));
    }
    (table, entries)
}

fn value(rng: &mut Rng, depth: usize) -> (AMQPValue, Field) {
    fn integer<T: Copy + Into<i64>>(wrap: fn(T) -> AMQPValue, value: T) -> (AMQPValue, Field) {
        (wrap(value), Field::Integer(value.into()))
    }
    let (bits, real, text) = (rng.u64(..), rng.f32() - 0.5, name(rng));
    match rng.u8(..if depth == 0 { 15 } else { 19 }) {
        0 => (AMQPValue::Void, Field::Null),
        1 => (AMQPValue::Boolean(real > 0.0), Field::Boolean(real > 0.0)),
        2 => integer(AMQPValue::ShortShortInt, bits as i8),
        3 => integer(AMQPValue::ShortShortUInt, bits as u8),
        4 => integer(AMQPValue::ShortInt, bits as i16),
        5 => integer(AMQPValue::ShortUInt, bits as u16),
        6 => integer(AMQPValue::LongInt, bits as i32),
        7 => integer(AMQPValue::LongUInt, bits as u32),
        8 => integer(AMQPValue::LongLongInt, bits as i64),
        9 => (AMQPValue::Float(real), Field::Float(real.into())),
        10 => (AMQPValue::Double(bits as f64), Field::Float(bits as f64)),
        11 => {
            let (scale, value) = (rng.u8(..), rng.u32(..));
            (
                AMQPValue::DecimalValue(DecimalValue { scale, value }),
                Field::Decimal { scale, value },
            )
        }
        12 => (AMQPValue::LongString(text.as_str().into()), Field::Text(text)),
        13 => (AMQPValue::Timestamp(bits), Field::Timestamp(bits)),
        14 => {
            let bytes = bytes(rng, 40);
            (AMQPValue::ByteArray(bytes.clone().into()), Field::Bytes(bytes))
        }
        15 | 16 => {
            let (values, fields): (Vec<_>, _) =
                (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).unzip();
            (AMQPValue::FieldArray(values.into()), Field::Array(fields))
        }
        _ => {
            let (table, entries) = table(rng, depth - 1);
            (AMQPValue::FieldTable(table), Field::Table(entries))
        }
    }
}

pub(super) fn properties(rng: &mut Rng) -> (AMQPProperties, Properties) {
    type Setter = fn(AMQPProperties, ShortString) -> AMQPProperties;
    let (mut theirs, mut ours) = (AMQPProperties::default(), Properties::default());
    let texts: [(Setter, _); 9] = [
        (AMQPProperties::with_content_type, &mut ours.content_type),
        (AMQPProperties::with_content_encoding, &mut ours.content_encoding),
        (AMQPProperties::with_correlation_id, &mut ours.correlation_id),
        (AMQPProperties::with_reply_to, &mut ours.reply_to),
        (AMQPProperties::with_expiration, &mut ours.expiration),
        (AMQPProperties::with_message_id, &mut ours.message_id),
        (AMQPProperties::with_type, &mut ours.kind),
        (AMQPProperties::with_user_id, &mut ours.user_id),
        (AMQPProperties::with_app_id, &mut ours.app_id),
    ];
    for (set, text) in texts {
        if rng.u8(..4) == 0 {
            theirs = set(theirs, text.insert(name(rng)).as_str().into());
        }
    }
    if rng.bool() {
        theirs = theirs.with_delivery_mode(*ours.delivery_mode.insert(rng.u8(..)));
    }
    if rng.bool() {
        theirs = theirs.with_priority(*ours.priority.insert(rng.u8(..)));
    }
    if rng.bool() {
        theirs = theirs.with_timestamp(*ours.timestamp.insert(rng.u64(..)));
    }
    if rng.u8(..4) > 0 {
        let (table, entries) = table(rng, 3);
        (theirs, ours.headers) = (theirs.with_headers(table), Some(entries));
    }
    (theirs, ours)
}

/// Overwrites a few bytes, and sometimes cuts off the end.
pub(super) fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(..3) {
        let index = rng.usize(..bytes.len());
        bytes[index] = rng.choice([0, 0xFF, b'A', b'F', b'L', b'U', bytes[index] ^ 1]).unwrap();
    }
    if rng.u8(..4) == 0 {
        bytes.truncate(rng.usize(..bytes.len()));
    }
}
