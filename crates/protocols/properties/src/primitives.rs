//! Reading and writing the integers and strings that properties and methods are made of.

use bytes::BufMut;

use crate::{MAX_DEPTH, RawField, RawTable};

/// Bytes that break the protocol's grammar, or one of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a field runs past the end of its frame or table")]
    Truncated,
    #[error("there are bytes left over after the last property")]
    TrailingBytes,
    #[error("the property flags name properties that do not exist")]
    UnknownProperty,
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("names and binding keys must be UTF-8")]
    NotUtf8,
    #[error("a name or short string is longer than 255 bytes")]
    TooLong,
}

/// Takes values off the front of its bytes.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn bits<const N: usize>(&mut self) -> Result<[bool; N], Malformed> {
        self.u8().map(|byte| std::array::from_fn(|bit| byte >> bit & 1 == 1))
    }

    #[inline]
    pub fn short(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u8()?;
        self.take(length.into())
    }

    #[inline]
    pub fn long(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    pub fn name(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.short()?).map_err(|_| Malformed::NotUtf8)
    }

    pub fn table(&mut self) -> Result<RawTable<'a>, Malformed> {
        self.long().map(RawTable)
    }
}

/// The protocol's compound types, on top of [`BufMut`]'s integers.
pub trait Put {
    /// `bytes` must have come from a short string.
    fn put_short(&mut self, bytes: &[u8]);
    /// A short string for people to read, cut off if it is too long.
    fn put_text(&mut self, text: &str);
    fn put_long(&mut self, bytes: &[u8]);
    /// Whatever `write` adds, after its length.
    fn put_sized<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T;
    /// A table's entry.
    fn put_entry(&mut self, name: &str, field: RawField<'_>);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_short(&mut self, bytes: &[u8]) {
        self.push(u8::try_from(bytes.len()).expect("a short string"));
        self.extend_from_slice(bytes);
    }

    fn put_text(&mut self, text: &str) {
        self.put_short(&text.as_bytes()[..text.floor_char_boundary(255)]);
    }

    #[inline]
    fn put_long(&mut self, bytes: &[u8]) {
        self.put_sized(|out| out.extend_from_slice(bytes));
    }

    #[inline]
    fn put_sized<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.put_u32(0);
        let start = self.len();
        let result = write(self);
        let length = u32::try_from(self.len() - start).expect("frames are far smaller than 4 GiB");
        self[start - 4..start].copy_from_slice(&length.to_be_bytes());
        result
    }

    fn put_entry(&mut self, name: &str, field: RawField<'_>) {
        self.put_short(name.as_bytes());
        field.encode(self);
    }
}
