//! Values, read in place. The high four bits of a type code say how the value is delimited.
//!
//! What runs for each value is always inlined, since passing values through memory doubles the cost.

use super::{Malformed, code};

/// How deep a checked value may nest. It bounds our recursion, and that of every consumer.
pub(crate) const MAX_DEPTH: usize = 32;

const DESCRIBED: u8 = 0x00;

/// How the size of a value is known.
#[derive(Clone, Copy)]
enum Width {
    Fixed(u8),
    /// From the next byte.
    Short,
    /// From the next four.
    Long,
    Unknown,
}

/// By type code. A message has dozens of values, and a `match` would cost a jump for each.
const WIDTHS: [Width; 256] = {
    let (mut widths, mut code) = ([Width::Unknown; 256], 0);
    while code < widths.len() {
        widths[code] = match code {
            0x40..=0x45 => Width::Fixed(0),
            0x50..=0x56 => Width::Fixed(1),
            0x60 | 0x61 => Width::Fixed(2),
            0x70..=0x74 => Width::Fixed(4),
            0x80..=0x84 => Width::Fixed(8),
            0x94 | 0x98 => Width::Fixed(16),
            0xA0 | 0xA1 | 0xA3 | 0xC0 | 0xC1 | 0xE0 => Width::Short,
            0xB0 | 0xB1 | 0xB3 | 0xD0 | 0xD1 | 0xF0 => Width::Long,
            _ => Width::Unknown,
        };
        code += 1;
    }
    widths
};

/// A value's type code and its bytes, without any size before them. The bytes of a described value
/// are its descriptor and the value proper, both encoded.
///
/// The accessors give `None`, or nothing, for a value of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Raw<'a> {
    pub(crate) code: u8,
    pub(crate) bytes: &'a [u8],
}

impl Default for Raw<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'a> Raw<'a> {
    pub(crate) const NULL: Self = Self { code: 0x40, bytes: &[] };

    /// Takes one value off the front of `input`, without looking into lists, maps and arrays.
    #[inline(always)]
    pub(crate) fn read(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        match take(input, 1)?[0] {
            DESCRIBED => {
                let bytes = Self::skip_described(input)?;
                *input = &input[bytes.len()..];
                Ok(Self { code: DESCRIBED, bytes })
            }
            code => Self::read_as(code, input),
        }
    }

    /// [`read`](Self::read) and then [`described`](Self::described), in one pass for the usual form.
    #[inline(always)]
    pub(crate) fn read_described(input: &mut &'a [u8]) -> Result<Option<(u64, Self)>, Malformed> {
        if let [DESCRIBED, 0x53, descriptor, code @ 1..=u8::MAX, ref rest @ ..] = **input {
            *input = rest;
            return Ok(Some((descriptor.into(), Self::read_as(code, input)?)));
        }
        Ok(Self::read(input)?.described())
    }

    /// Gives the descriptor and the value proper at the start of `input`.
    fn skip_described(mut input: &'a [u8]) -> Result<&'a [u8], Malformed> {
        let input = &mut input;
        let (start, mut missing) = (*input, 2usize);
        while missing > 0 {
            match take(input, 1)?[0] {
                DESCRIBED => missing += 1,
                code => {
                    Self::read_as(code, input)?;
                    missing -= 1;
                }
            }
        }
        Ok(&start[..start.len() - input.len()])
    }

    #[inline(always)]
    fn read_as(code: u8, input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let size = match WIDTHS[usize::from(code)] {
            Width::Fixed(size) => size.into(),
            Width::Short => take(input, 1)?[0].into(),
            Width::Long => big_endian(take(input, 4)?) as usize,
            Width::Unknown => return Err(Malformed::UnknownType(code)),
        };
        Ok(Self { code, bytes: take(input, size)? })
    }

    /// Checks everything inside, for a value that will be passed on to consumers.
    #[inline]
    pub(crate) fn check(self) -> Result<(), Malformed> {
        self.check_at(0)
    }

    #[inline(always)]
    fn check_at(self, depth: usize) -> Result<(), Malformed> {
        match self.code {
            0xA1 | 0xB1 | 0xA3 | 0xB3 => self.text().map(drop).ok_or(Malformed::NotUtf8),
            DESCRIBED | 0xC0.. => self.check_items(depth),
            _ => Ok(()),
        }
    }

    fn check_items(self, depth: usize) -> Result<(), Malformed> {
        if depth == MAX_DEPTH {
            return Err(Malformed::TooDeep);
        }
        let mut items = self.open()?;
        if self.is_map() && items.left % 2 == 1 {
            return Err(Malformed::BadCount);
        }
        while let Some(item) = items.try_next()? {
            item.check_at(depth + 1)?;
        }
        if items.input.is_empty() { Ok(()) } else { Err(Malformed::BadCount) }
    }

    #[inline(always)]
    fn open(self) -> Result<Items<'a>, Malformed> {
        let mut input = self.bytes;
        let left = match self.code {
            DESCRIBED => 2,
            0xC0 | 0xC1 | 0xE0 => take(&mut input, 1)?[0].into(),
            0xD0 | 0xD1 | 0xF0 => big_endian(take(&mut input, 4)?) as usize,
            _ => 0,
        };
        // Or ten bytes could hold an array of four billion nulls.
        if left > self.bytes.len() {
            return Err(Malformed::BadCount);
        }
        let mut element = None;
        while self.code >= 0xE0 && element.is_none() && !input.is_empty() {
            match take(&mut input, 1)?[0] {
                DESCRIBED => _ = Self::read(&mut input)?,
                code => element = Some(code),
            }
        }
        Ok(Items { input, left, element })
    }

    /// The items of a list or an array, up to anything malformed.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.open().ok().filter(|_| self.is_sequence()).unwrap_or_default()
    }

    /// The keys and values of a map, up to anything malformed.
    #[inline]
    pub(crate) fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut items = self.open().ok().filter(|_| self.is_map()).unwrap_or_default();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// A map's value for a string or symbol.
    pub(crate) fn get(self, name: &str) -> Option<Self> {
        self.entries().find(|(key, _)| key.binary() == Some(name.as_bytes())).map(|entry| entry.1)
    }

    /// The first fields of a list. Those that it leaves out are null.
    #[inline(always)]
    pub(crate) fn fields<const N: usize>(self) -> Result<[Self; N], Malformed> {
        if !matches!(self.code, 0x40 | 0x45 | 0xC0 | 0xD0) {
            return Err(Malformed::Expected("a list"));
        }
        let (mut fields, mut items) = ([Self::NULL; N], self.open()?);
        for field in &mut fields {
            let Some(item) = items.try_next()? else { break };
            *field = item;
        }
        Ok(fields)
    }

    /// The descriptor, and the value proper.
    #[inline]
    pub(crate) fn undescribe(self) -> Option<(Self, Self)> {
        let mut input = (self.code == DESCRIBED).then_some(self.bytes)?;
        Some((Self::read(&mut input).ok()?, Self::read(&mut input).ok()?))
    }

    /// The descriptor as one of [`code`], and the value proper.
    #[inline]
    pub(crate) fn described(self) -> Option<(u64, Self)> {
        let (descriptor, value) = self.undescribe()?;
        Some((descriptor.unsigned().or_else(|| code::by_name(descriptor.text()?))?, value))
    }

    pub(crate) fn is_null(self) -> bool {
        self.code == Self::NULL.code
    }

    pub(crate) fn is_map(self) -> bool {
        matches!(self.code, 0xC1 | 0xD1)
    }

    pub(crate) fn is_sequence(self) -> bool {
        matches!(self.code, 0x45 | 0xC0 | 0xD0 | 0xE0 | 0xF0)
    }

    #[inline]
    pub(crate) fn boolean(self) -> Option<bool> {
        match self.code {
            0x41 => Some(true),
            0x42 => Some(false),
            0x56 => Some(self.bytes != [0]),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_true(self) -> bool {
        self.boolean() == Some(true)
    }

    /// An unsigned integer of any width.
    #[inline]
    pub(crate) fn unsigned(self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| big_endian(self.bytes))
    }

    #[inline]
    pub(crate) fn uint(self) -> Option<u32> {
        self.unsigned()?.try_into().ok()
    }

    /// An integer of any width, signed or not.
    pub(crate) fn integer(self) -> Option<i64> {
        if !matches!(self.code, 0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81) {
            return self.unsigned()?.try_into().ok();
        }
        let unused_bits = 64 - 8 * self.bytes.len();
        Some((big_endian(self.bytes) as i64) << unused_bits >> unused_bits)
    }

    /// In milliseconds since the Unix epoch.
    pub(crate) fn timestamp(self) -> Option<i64> {
        (self.code == 0x83).then(|| big_endian(self.bytes) as i64)
    }

    /// The bytes of a binary, string or symbol.
    #[inline]
    pub(crate) fn binary(self) -> Option<&'a [u8]> {
        matches!(self.code >> 4, 0xA | 0xB).then_some(self.bytes)
    }

    /// A string or a symbol.
    pub(crate) fn text(self) -> Option<&'a str> {
        str::from_utf8(self.binary().filter(|_| self.code & 0xF != 0)?).ok()
    }

    /// Whether this symbol, or array of them, has `name`.
    pub(crate) fn has(self, name: &str) -> bool {
        self.items().chain([self]).any(|item| item.text() == Some(name))
    }
}

#[derive(Default)]
struct Items<'a> {
    input: &'a [u8],
    left: usize,
    /// The type code that an array's items share.
    element: Option<u8>,
}

impl<'a> Items<'a> {
    #[inline(always)]
    fn try_next(&mut self) -> Result<Option<Raw<'a>>, Malformed> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        match self.element {
            Some(code) => Raw::read_as(code, &mut self.input).map(Some),
            None => Raw::read(&mut self.input).map(Some),
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Raw<'a>;

    fn next(&mut self) -> Option<Raw<'a>> {
        self.try_next().ok()?
    }
}

#[inline]
fn take<'a>(input: &mut &'a [u8], size: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..size).ok_or(Malformed::Truncated)
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Composite, Encode, Encoded, put_list};

    fn check(mut bytes: &[u8]) -> Result<(), Malformed> {
        Raw::read(&mut bytes)?.check()
    }

    #[test]
    fn nesting_and_counts_are_bounded() {
        let wrap = |inner: Vec<u8>, _| {
            let mut outer = Vec::new();
            put_list(&mut outer, |out| {
                Encoded(&inner).encode(out);
                1
            });
            outer
        };
        assert_eq!(check(&(0..MAX_DEPTH).fold(vec![0x40], wrap)), Ok(()));
        assert_eq!(check(&(0..1000).fold(vec![0x40], wrap)), Err(Malformed::TooDeep));
        assert_eq!(
            check(&[[DESCRIBED; 100_000], [0x40; 100_000]].concat()),
            Err(Malformed::Truncated)
        );
        assert_eq!(check(b"\xF0\0\0\0\x05\xFF\xFF\xFF\xFF\x40"), Err(Malformed::BadCount));
        assert_eq!(check(b"\xC1\x02\x01\x40"), Err(Malformed::BadCount));
        assert_eq!(check(b"\xA1\x01\xFF"), Err(Malformed::NotUtf8));
    }

    #[test]
    fn a_list_reads_back_on_both_sides_of_the_short_form() {
        for length in 240..270 {
            let text = "x".repeat(length);
            let bytes = Composite(code::OPEN, &[&text.as_str(), &300u32]).to_bytes();
            let (descriptor, list) = Raw::read(&mut &bytes[..]).unwrap().described().unwrap();
            let [first, second, absent] = list.fields().unwrap();
            assert_eq!(
                (descriptor, first.text(), second.uint()),
                (code::OPEN, Some(&*text), Some(300))
            );
            assert!(absent.is_null() && list.check().is_ok());
        }
    }
}
