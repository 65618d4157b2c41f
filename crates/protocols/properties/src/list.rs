//! A message's properties, read in place: flags, then the values that they announce.

use std::ops::{Index, IndexMut};

use bytes::BufMut;

use crate::{Malformed, Put, RawField, RawTable, Reader};

/// In the order of the wire. The obsolete cluster id comes last.
#[derive(Clone, Copy, Debug)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
}

#[derive(Clone, Copy)]
enum Shape {
    Short,
    Long,
    Fixed(usize),
}

const COUNT: usize = 14;
const SHAPES: [Shape; COUNT] = {
    let mut shapes = [Shape::Short; COUNT];
    shapes[Property::Headers as usize] = Shape::Long;
    shapes[Property::DeliveryMode as usize] = Shape::Fixed(1);
    shapes[Property::Priority as usize] = Shape::Fixed(1);
    shapes[Property::Timestamp as usize] = Shape::Fixed(8);
    shapes
};

/// Each property's bytes, without any length before them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PropertyList<'a>([Option<&'a [u8]>; COUNT]);

impl<'a> PropertyList<'a> {
    /// The headers are only delimited, not checked.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let mut flags = reader.u16()?;
        let mut list = Self::default();
        while flags != 0 {
            let index = flags.leading_zeros() as usize;
            flags &= !(0x8000 >> index);
            let value = match SHAPES.get(index).ok_or(Malformed::UnknownProperty)? {
                Shape::Short => reader.short()?,
                Shape::Long => reader.long()?,
                Shape::Fixed(length) => reader.take(*length)?,
            };
            list.0[index] = Some(value);
        }
        if reader.0.is_empty() { Ok(list) } else { Err(Malformed::TrailingBytes) }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let present =
            || self.0.iter().enumerate().filter_map(|(index, value)| Some((index, (*value)?)));
        out.put_u16(present().fold(0, |flags, (index, _)| flags | 0x8000 >> index));
        for (index, value) in present() {
            match SHAPES[index] {
                Shape::Short => out.put_short(value),
                Shape::Long => out.put_long(value),
                Shape::Fixed(_) => out.extend_from_slice(value),
            }
        }
    }

    /// Encodes it with this header, in place of any of that name.
    pub fn with_header(&self, name: &str, field: RawField<'_>) -> Vec<u8> {
        let (mut headers, mut out) = (Vec::new(), Vec::new());
        self.headers().copy_entries(&mut headers, |other| other != name.as_bytes());
        headers.put_entry(name, field);
        let mut list = PropertyList(self.0);
        list[Property::Headers] = Some(&headers);
        list.encode(&mut out);
        out
    }

    /// Empty if there are none.
    #[inline]
    pub fn headers(&self) -> RawTable<'a> {
        RawTable(self[Property::Headers].unwrap_or_default())
    }
}

impl<'a> Index<Property> for PropertyList<'a> {
    type Output = Option<&'a [u8]>;

    #[inline]
    fn index(&self, property: Property) -> &Self::Output {
        &self.0[property as usize]
    }
}

impl IndexMut<Property> for PropertyList<'_> {
    fn index_mut(&mut self, property: Property) -> &mut Self::Output {
        &mut self.0[property as usize]
    }
}
