//! Just enough of the AMQP 1.0 encoding.

use crate::client::Error;

pub(super) const OPEN: u8 = 0x10;
pub(super) const BEGIN: u8 = 0x11;
pub(super) const ATTACH: u8 = 0x12;
pub(super) const FLOW: u8 = 0x13;
pub(super) const TRANSFER: u8 = 0x14;
pub(super) const DISPOSITION: u8 = 0x15;
pub(super) const DETACH: u8 = 0x16;
pub(super) const END: u8 = 0x17;
pub(super) const CLOSE: u8 = 0x18;
pub(super) const ERROR: u8 = 0x1d;
pub(super) const ACCEPTED: u8 = 0x24;
pub(super) const SOURCE: u8 = 0x28;
pub(super) const TARGET: u8 = 0x29;
pub(super) const SASL_INIT: u8 = 0x41;
pub(super) const SASL_OUTCOME: u8 = 0x44;
pub(super) const HEADER: u8 = 0x70;
pub(super) const DATA: u8 = 0x75;

pub(super) const FRAME_PREFIX_BYTES: usize = 8;

pub(super) struct Malformed;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Protocol("a malformed AMQP 1.0 value")
    }
}

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Null,
    Bool(bool),
    Uint(u32),
    Binary(&'a [u8]),
    Text(&'a str),
    Symbol(&'a str),
    /// A described list.
    Record(u8, &'a [Field<'a>]),
}

impl Field<'_> {
    pub(super) fn write(self, output: &mut Vec<u8>) {
        let mut put = |code, number: usize, bytes: &[u8]| {
            output.push(code);
            output.extend_from_slice(&(number as u32).to_be_bytes());
            output.extend_from_slice(bytes);
        };
        match self {
            Self::Null => output.push(0x40),
            Self::Bool(value) => output.push(if value { 0x41 } else { 0x42 }),
            Self::Uint(0) => output.push(0x43),
            Self::Uint(value) => put(0x70, value as usize, &[]),
            Self::Binary(bytes) => put(0xb0, bytes.len(), bytes),
            Self::Text(text) => put(0xb1, text.len(), text.as_bytes()),
            Self::Symbol(text) => put(0xb3, text.len(), text.as_bytes()),
            Self::Record(descriptor, fields) => {
                let count = fields.len() as u8;
                output.extend_from_slice(&[0, 0x53, descriptor, 0xd0, 0, 0, 0, 0, 0, 0, 0, count]);
                let start = output.len() - 4;
                fields.iter().for_each(|field| field.write(output));
                let size = (output.len() - start) as u32;
                output[start - 4..start].copy_from_slice(&size.to_be_bytes());
            }
        }
    }
}

/// Appends a frame on channel 0.
pub(super) fn frame(output: &mut Vec<u8>, performative: u8, fields: &[Field], payload: &[u8]) {
    let start = output.len();
    output.extend_from_slice(&[0, 0, 0, 0, 2, u8::from(performative == SASL_INIT), 0, 0]);
    Field::Record(performative, fields).write(output);
    output.extend_from_slice(payload);
    let size = (output.len() - start) as u32;
    output[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// A received value, of which only what is asked for is decoded.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    /// 0 if it has none, or a symbolic one.
    pub(super) descriptor: u8,
    code: u8,
    pub(super) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    const NULL: Self = Self { descriptor: 0, code: 0x40, bytes: &[] };

    #[inline(always)]
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let Some(rest) = input.strip_prefix(&[0]) else { return Self::take_plain(input) };
        *input = rest;
        let descriptor = Self::take_plain(input)?.uint().unwrap_or(0) as u8;
        Ok(Self { descriptor, ..Self::take_plain(input)? })
    }

    #[inline(always)]
    fn take_plain(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let code = *input.split_off_first().ok_or(Malformed)?;
        let length = match code >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa | 0xc | 0xe => number(input.split_off(..1).ok_or(Malformed)?),
            0xb | 0xd | 0xf => number(input.split_off(..4).ok_or(Malformed)?),
            _ => return Err(Malformed),
        };
        let bytes = input.split_off(..length as usize).ok_or(Malformed)?;
        Ok(Self { descriptor: 0, code, bytes })
    }

    pub(super) fn is_true(self) -> bool {
        matches!((self.code, self.bytes), (0x41, _) | (0x56, [1]))
    }

    /// Any unsigned integer.
    pub(super) fn uint(self) -> Option<u32> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| number(self.bytes))
    }

    /// The first fields of a list. Those that it lacks are null.
    #[inline(always)]
    pub(super) fn fields<const N: usize>(self) -> Result<[Self; N], Malformed> {
        let count_bytes = match self.code {
            0x45 => 0,
            0xc0 => 1,
            0xd0 => 4,
            _ => return Err(Malformed),
        };
        let (mut rest, mut fields) =
            (self.bytes.get(count_bytes..).ok_or(Malformed)?, [Self::NULL; N]);
        for field in &mut fields {
            if rest.is_empty() {
                break;
            }
            *field = Self::take(&mut rest)?;
        }
        Ok(fields)
    }
}

/// The low 32 bits of a big-endian number.
pub(super) fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
}
