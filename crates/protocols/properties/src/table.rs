//! Field tables, read in place. The type letters are RabbitMQ's, not the specification's.

use crate::{Malformed, Put, Reader};

/// How deep tables and arrays may nest. It bounds our recursion, and that of every consumer.
pub const MAX_DEPTH: usize = 64;

/// The entries of a table, without the length before them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawTable<'a>(pub &'a [u8]);

/// A value's type letter and its bytes, without any length before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawField<'a> {
    pub kind: u8,
    pub bytes: &'a [u8],
}

impl<'a> RawTable<'a> {
    /// Stops at anything malformed, so [`check`](Self::check) a table that a client sent.
    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], RawField<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Some((reader.short().ok()?, RawField::read(&mut reader).ok()?)))
    }

    pub fn get(self, name: &str) -> Option<RawField<'a>> {
        self.entries().find(|(key, _)| *key == name.as_bytes()).map(|(_, field)| field)
    }

    /// Checks the whole table, and shows `visit` each entry on the way. Gives whether it holds a
    /// type letter that some clients cannot read, and which [`RawField::encode`] replaces.
    #[inline]
    pub fn scan(self, visit: impl FnMut(&'a [u8], RawField<'a>)) -> Result<bool, Malformed> {
        self.scan_at(1, visit)
    }

    pub fn check(self) -> Result<Self, Malformed> {
        self.scan(ignore).map(|_| self)
    }

    #[inline]
    fn scan_at(
        self,
        depth: usize,
        mut visit: impl FnMut(&'a [u8], RawField<'a>),
    ) -> Result<bool, Malformed> {
        let (mut reader, mut unusual) = (Reader(self.0), false);
        while !reader.0.is_empty() {
            let (name, field) = (reader.short()?, RawField::read(&mut reader)?);
            unusual |= field.check_at(depth)?;
            visit(name, field);
        }
        Ok(unusual)
    }

    /// Copies the entries whose names `keep` accepts.
    pub fn copy_entries(self, out: &mut Vec<u8>, keep: impl Fn(&[u8]) -> bool) {
        for (name, field) in self.entries().filter(|(name, _)| keep(name)) {
            out.put_short(name);
            field.encode(out);
        }
    }
}

fn ignore(_: &[u8], _: RawField<'_>) {}

impl<'a> RawField<'a> {
    pub const TRUE: Self = Self { kind: b't', bytes: &[1] };

    pub fn string(bytes: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { kind: b'S', bytes: bytes.as_ref() }
    }

    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = reader.u8()?;
        let bytes = match kind {
            b'V' => &[],
            b't' | b'b' | b'B' => reader.take(1)?,
            b's' | b'u' | b'U' => reader.take(2)?,
            b'I' | b'i' | b'f' => reader.take(4)?,
            b'D' => reader.take(5)?,
            b'l' | b'L' | b'd' | b'T' => reader.take(8)?,
            b'S' | b'x' | b'A' | b'F' => reader.long()?,
            other => return Err(Malformed::UnknownFieldType(other)),
        };
        Ok(Self { kind, bytes })
    }

    #[inline]
    fn check_at(self, depth: usize) -> Result<bool, Malformed> {
        match self.kind {
            b'F' | b'A' if depth >= MAX_DEPTH => Err(Malformed::TooDeep),
            b'F' => RawTable(self.bytes).scan_at(depth + 1, ignore),
            b'A' => {
                let (mut reader, mut unusual) = (Reader(self.bytes), false);
                while !reader.0.is_empty() {
                    unusual |= Self::read(&mut reader)?.check_at(depth + 1)?;
                }
                Ok(unusual)
            }
            kind => Ok(matches!(kind, b'L' | b'U')),
        }
    }

    /// Writes a checked field, with the usual letters for the specification's `L` and `U`.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.push(match self.kind {
            b'L' => b'l',
            b'U' => b's',
            kind => kind,
        });
        match self.kind {
            b'F' => out.put_sized(|out| RawTable(self.bytes).copy_entries(out, |_| true)),
            b'A' => out.put_sized(|out| self.items().for_each(|item| item.encode(out))),
            b'S' | b'x' => out.put_long(self.bytes),
            _ => out.extend_from_slice(self.bytes),
        }
    }

    /// An integer of any width.
    pub fn integer(self) -> Option<i64> {
        let unsigned = || self.bytes.iter().fold(0, |value, &byte| value << 8 | i64::from(byte));
        match self.kind {
            b'B' | b'u' | b'i' => Some(unsigned()),
            b'b' | b's' | b'U' | b'I' | b'l' | b'L' => {
                let unused_bits = 64 - 8 * self.bytes.len();
                Some(unsigned() << unused_bits >> unused_bits)
            }
            _ => None,
        }
    }

    pub fn boolean(self) -> Option<bool> {
        (self.kind == b't').then(|| self.bytes != [0])
    }

    /// A string or a byte array.
    pub fn text(self) -> Option<&'a [u8]> {
        matches!(self.kind, b'S' | b'x').then_some(self.bytes)
    }

    pub fn table(self) -> Option<RawTable<'a>> {
        (self.kind == b'F').then_some(RawTable(self.bytes))
    }

    /// An array's items; nothing for any other type.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut reader = Reader(if self.kind == b'A' { self.bytes } else { &[] });
        std::iter::from_fn(move || Self::read(&mut reader).ok())
    }
}
