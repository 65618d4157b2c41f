//! Writing values. A Rust type stands for the AMQP type of the same width, and `()` for null.

use bytes::BufMut;

use super::Raw;

pub(crate) trait Encode {
    fn encode(&self, out: &mut Vec<u8>);

    fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}

pub(crate) struct Symbol<'a>(pub(crate) &'a str);
/// An array of symbols.
pub(crate) struct Symbols<'a>(pub(crate) &'a [&'a str]);
/// An array of strings.
pub(crate) struct Texts<'a>(pub(crate) &'a [&'a str]);
pub(crate) struct Binary<'a>(pub(crate) &'a [u8]);
/// In milliseconds since the Unix epoch.
pub(crate) struct Timestamp(pub(crate) i64);
/// One value that is encoded already.
pub(crate) struct Encoded<'a>(pub(crate) &'a [u8]);
pub(crate) struct Described<T>(pub(crate) u64, pub(crate) T);
/// A described list.
pub(crate) struct Composite<'a>(pub(crate) u64, pub(crate) &'a [&'a dyn Encode]);
/// A map whose keys are symbols.
pub(crate) struct Map<'a>(pub(crate) &'a [(&'a str, &'a dyn Encode)]);

/// `write` adds the items, and gives their number.
#[inline]
pub(crate) fn put_list(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    put_compound(out, 0xC0, write);
}

/// `write` adds keys and values, and gives the number of pairs.
#[inline]
pub(crate) fn put_map(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    put_compound(out, 0xC1, |out| 2 * write(out));
}

/// Starts in the short form, which nearly everything fits, and widens it if it must.
#[inline]
fn put_compound(out: &mut Vec<u8>, code: u8, write: impl FnOnce(&mut Vec<u8>) -> usize) {
    let start = out.len();
    out.extend_from_slice(&[code, 0, 0]);
    let count = write(out);
    let content_bytes = out.len() - start - 3;
    if let Ok(size) = u8::try_from(content_bytes + 1) {
        out[start + 1..start + 3].copy_from_slice(&[size, count as u8]);
    } else {
        let wide = [content_bytes + 4, count].map(|number| (number as u32).to_be_bytes());
        out[start] = code | 0x10;
        out.splice(start + 1..start + 3, wide.into_iter().flatten());
    }
}

/// The type code and size of a binary, string or symbol.
#[inline]
fn put_size(out: &mut Vec<u8>, code: u8, size: usize) {
    match u8::try_from(size) {
        Ok(size) => out.extend_from_slice(&[code, size]),
        Err(_) => {
            out.push(code | 0x10);
            out.put_u32(u32::try_from(size).expect("messages are far smaller than 4 GiB"));
        }
    }
}

impl Binary<'_> {
    /// Writes all but the bytes themselves, for a caller that would rather not copy them.
    pub(crate) fn encode_size(&self, out: &mut Vec<u8>) {
        put_size(out, 0xA0, self.0.len());
    }
}

impl Encode for Binary<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.encode_size(out);
        out.extend_from_slice(self.0);
    }
}

impl Encode for str {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        put_size(out, 0xA1, self.len());
        out.extend_from_slice(self.as_bytes());
    }
}

impl Encode for Symbol<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        put_size(out, 0xA3, self.0.len());
        out.extend_from_slice(self.0.as_bytes());
    }
}

impl Encode for Symbols<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_short_texts(out, 0xA3, self.0);
    }
}

impl Encode for Texts<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_short_texts(out, 0xA1, self.0);
    }
}

fn put_short_texts(out: &mut Vec<u8>, code: u8, texts: &[&str]) {
    put_compound(out, 0xE0, |out| {
        out.push(code);
        for text in texts {
            out.push(u8::try_from(text.len()).expect("our own names are short"));
            out.extend_from_slice(text.as_bytes());
        }
        texts.len()
    });
}

impl Encode for Raw<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.code);
        match self.code >> 4 {
            0xA | 0xC | 0xE => out.push(self.bytes.len() as u8),
            0xB | 0xD | 0xF => out.put_u32(self.bytes.len() as u32),
            _ => {}
        }
        out.extend_from_slice(self.bytes);
    }
}

impl Encode for Encoded<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

impl<T: Encode> Encode for Described<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(0x00);
        self.0.encode(out);
        self.1.encode(out);
    }
}

impl Encode for Composite<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        Described(self.0, self.1).encode(out);
    }
}

impl Encode for [&dyn Encode] {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        if self.is_empty() {
            return out.push(0x45);
        }
        put_list(out, |out| {
            self.iter().for_each(|item| item.encode(out));
            self.len()
        });
    }
}

impl Encode for Map<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_map(out, |out| {
            for (key, value) in self.0 {
                Symbol(key).encode(out);
                value.encode(out);
            }
            self.0.len()
        });
    }
}

impl Encode for Timestamp {
    fn encode(&self, out: &mut Vec<u8>) {
        Raw { code: 0x83, bytes: &self.0.to_be_bytes() }.encode(out);
    }
}

impl Encode for u64 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match u8::try_from(*self) {
            Ok(small) => out.extend_from_slice(&[0x53, small]),
            Err(_) => Raw { code: 0x80, bytes: &self.to_be_bytes() }.encode(out),
        }
    }
}

impl Encode for u32 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self.to_be_bytes() {
            [0, 0, 0, 0] => out.push(0x43),
            [0, 0, 0, small] => out.extend_from_slice(&[0x52, small]),
            [a, b, c, d] => out.extend_from_slice(&[0x70, a, b, c, d]),
        }
    }
}

impl Encode for u16 {
    fn encode(&self, out: &mut Vec<u8>) {
        Raw { code: 0x60, bytes: &self.to_be_bytes() }.encode(out);
    }
}

impl Encode for u8 {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[0x50, *self]);
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(if *self { 0x41 } else { 0x42 });
    }
}

impl Encode for () {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(Raw::NULL.code);
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => ().encode(out),
        }
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        (**self).encode(out);
    }
}
