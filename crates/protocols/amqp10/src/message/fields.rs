//! Single values, between AMQP 1.0's types and those of a 0-9-1 table. Widths are kept.

use std::fmt::Write;

use topicmesh_properties::{Put, RawField};

use crate::wire::{Encode, Raw, Timestamp, put_list, put_map};

/// The same value with no copy, for the types that allow it. An integer may come out narrower.
#[inline]
pub(super) fn borrow(raw: Raw<'_>) -> Option<RawField<'_>> {
    let (kind, bytes): (u8, &[u8]) = match raw.code {
        0x40 => (b'V', &[]),
        0x41 => (b't', &[1]),
        0x42 => (b't', &[0]),
        0x56 => (b't', raw.bytes),
        0x43 | 0x44 => (b'B', &[0]),
        0x50 | 0x52 | 0x53 => (b'B', raw.bytes),
        0x51 | 0x54 | 0x55 => (b'b', raw.bytes),
        0x60 => (b'u', raw.bytes),
        0x61 => (b's', raw.bytes),
        0x70 => (b'i', raw.bytes),
        0x71 => (b'I', raw.bytes),
        0x80 if raw.bytes[0] < 0x80 => (b'l', raw.bytes),
        0x81 => (b'l', raw.bytes),
        0x72 => (b'f', raw.bytes),
        0x82 => (b'd', raw.bytes),
        0xA0 | 0xB0 => (b'x', raw.bytes),
        0xA1 | 0xB1 | 0xA3 | 0xB3 => (b'S', raw.bytes),
        _ => return None,
    };
    Some(RawField { kind, bytes })
}

/// Writes a checked value as a 0-9-1 field.
pub(super) fn put_field(raw: Raw<'_>, out: &mut Vec<u8>) {
    if let Some(field) = borrow(raw) {
        let wide = field.integer().unwrap_or(0).to_be_bytes();
        match raw.code {
            0x43 | 0x52 => RawField { kind: b'i', bytes: &wide[4..] }.encode(out),
            0x54 => RawField { kind: b'I', bytes: &wide[4..] }.encode(out),
            0x44 | 0x53 | 0x55 => RawField { kind: b'l', bytes: &wide }.encode(out),
            _ => field.encode(out),
        }
    } else if let Some(seconds) = seconds(raw) {
        RawField { kind: b'T', bytes: &seconds }.encode(out);
    } else if let Some(text) = spell(raw) {
        RawField::string(&text).encode(out);
    } else if let Some((_, value)) = raw.undescribe() {
        put_field(value, out);
    } else if raw.is_sequence() {
        out.push(b'A');
        out.put_sized(|out| raw.items().for_each(|item| put_field(item, out)));
    } else if raw.is_map() {
        out.push(b'F');
        out.put_sized(|out| {
            let named = raw.entries().filter_map(|(key, value)| Some((spell(key)?, value)));
            for (name, value) in named.filter(|(name, _)| name.len() <= 255) {
                out.put_short(name.as_bytes());
                put_field(value, out);
            }
        });
    } else {
        RawField { kind: b'x', bytes: raw.bytes }.encode(out);
    }
}

/// A timestamp as 0-9-1 has them.
pub(super) fn seconds(raw: Raw<'_>) -> Option<[u8; 8]> {
    Some((raw.timestamp()?.max(0) / 1000).to_be_bytes())
}

/// A string, a symbol, a character, an unsigned integer or a UUID, as text.
pub(super) fn spell(raw: Raw<'_>) -> Option<String> {
    match raw.code {
        0x73 => char::from_u32(Raw { code: 0x70, ..raw }.uint()?).map(String::from),
        0x98 => {
            Some(raw.bytes.iter().enumerate().fold(String::new(), |mut text, (index, byte)| {
                let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
                write!(text, "{dash}{byte:02x}").expect("a string takes anything");
                text
            }))
        }
        _ => raw.text().map(str::to_owned).or_else(|| Some(raw.unsigned()?.to_string())),
    }
}

/// A checked 0-9-1 field, to be written as a 1.0 value.
pub(super) struct Converted<'a>(pub(super) RawField<'a>);

impl Encode for Converted<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let RawField { kind, bytes } = self.0;
        let code = match kind {
            b't' => return (bytes != [0]).encode(out),
            b'B' => 0x50,
            b'b' => 0x51,
            b'u' => 0x60,
            b's' | b'U' => 0x61,
            b'i' => 0x70,
            b'I' => 0x71,
            b'l' | b'L' => 0x81,
            b'f' => 0x72,
            b'd' => 0x82,
            b'S' if str::from_utf8(bytes).is_ok() => 0xB1,
            b'S' | b'x' => 0xB0,
            b'T' => return milliseconds(bytes).encode(out),
            b'D' => {
                let digits = RawField { kind: b'I', bytes: &bytes[1..] }.integer().unwrap_or(0);
                let value = digits as f64 / 10f64.powi(bytes[0].into());
                return Raw { code: 0x82, bytes: &value.to_be_bytes() }.encode(out);
            }
            b'A' => {
                return put_list(out, |out| {
                    self.0.items().inspect(|&item| Converted(item).encode(out)).count()
                });
            }
            b'F' => {
                return put_map(out, |out| {
                    let entries = self.0.table().unwrap_or_default().entries();
                    entries.fold(0, |count, (name, field)| {
                        String::from_utf8_lossy(name).encode(out);
                        Converted(field).encode(out);
                        count + 1
                    })
                });
            }
            _ => return ().encode(out),
        };
        Raw { code, bytes }.encode(out);
    }
}

/// A 0-9-1 timestamp as 1.0 has them.
pub(super) fn milliseconds(seconds: &[u8]) -> Timestamp {
    Timestamp(RawField { kind: b'l', bytes: seconds }.integer().unwrap_or(0).saturating_mul(1000))
}
