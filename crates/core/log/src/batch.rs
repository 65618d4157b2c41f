//! The unit of storage and of forwarding, the same on disk and on the wire.
//!
//! All numbers are little-endian, and checksums are CRC-32 (IEEE).
//!
//! | bytes | field |
//! |---|---|
//! | 3 | magic, of which the last byte is the format's version |
//! | 1 | flags, which belong to the caller |
//! | 4 | checksum of the rest of the header, and of the four bytes above |
//! | 4, 4 | checksum and length of the body |
//! | 8, 8, 8 | origin, first offset, end offset |
//! | 8, 8 | logical clock, wall time in milliseconds |
//! | in version 2 | 4 bytes of length, and a preface that belongs to the caller; both count as body |
//! | body | per record: 4 bytes of length, 4 of distance from the first offset, the record |

use std::{fmt, ops::Range};

use bytes::{Buf, BufMut, Bytes};

pub(crate) const MAGIC: [u8; 2] = [0xF7, 0x6D];
/// The versions of a batch without a preface, and with one.
const PLAIN: u8 = 1;
const PREFACED: u8 = 2;
pub(crate) const HEADER_BYTES: usize = 56;
const RECORD_PREFIX_BYTES: usize = 8;

/// A sequence of records that one run of one broker appends to.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin(pub u64);

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub origin: Origin,
    /// The batch stands for `first..end`, though compaction may have taken records out of it.
    pub first: u64,
    pub end: u64,
    pub clock: u64,
    pub time_ms: u64,
    pub flags: u8,
}

/// Records whose checksum has been verified.
pub struct Batch {
    header: Header,
    bytes: Bytes,
    /// Where each record's prefix starts in `bytes`.
    records: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a batch's header is damaged, or from a later version of topicmesh")]
    Header,
    #[error("a batch's records are damaged or cut short")]
    Body,
}

impl Header {
    /// Verifies the header at the start of `bytes`, and gives it with the batch's whole length.
    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let head = bytes.get(..HEADER_BYTES)?;
        if !(head[..2] == MAGIC && matches!(head[2], PLAIN | PREFACED))
            || head[4..8] != header_checksum(head).to_le_bytes()
        {
            return None;
        }
        let mut fields = &head[12..];
        let body_bytes = fields.get_u32_le() as usize;
        let header = Self {
            origin: Origin(fields.get_u64_le()),
            first: fields.get_u64_le(),
            end: fields.get_u64_le(),
            clock: fields.get_u64_le(),
            time_ms: fields.get_u64_le(),
            flags: head[3],
        };
        (header.first <= header.end).then_some((header, HEADER_BYTES + body_bytes))
    }

    pub fn range(&self) -> Range<u64> {
        self.first..self.end
    }
}

fn header_checksum(head: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&head[..4]);
    hasher.update(&head[8..HEADER_BYTES]);
    hasher.finalize()
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.get(at..at + 4)?.try_into().ok()?))
}

impl Batch {
    /// Verifies the batch at the front of `bytes`, and splits it off.
    pub fn take(bytes: &mut Bytes) -> Result<Self, BatchError> {
        let (header, length) = Header::parse(bytes).ok_or(BatchError::Header)?;
        let whole = bytes.get(..length).ok_or(BatchError::Body)?;
        if u32_at(whole, 8) != Some(crc32fast::hash(&whole[HEADER_BYTES..])) {
            return Err(BatchError::Body);
        }
        let records = find_records(&header, whole).ok_or(BatchError::Body)?;
        Ok(Self { header, bytes: bytes.split_to(length), records })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Empty if it has none.
    #[inline]
    pub fn preface(&self) -> &[u8] {
        &self.bytes[find_preface(&self.bytes).expect("found when it was verified")]
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    #[inline]
    pub fn record(&self, index: usize) -> &[u8] {
        let end = self.records.get(index + 1).map_or(self.bytes.len(), |&next| next as usize);
        &self.bytes[self.records[index] as usize + RECORD_PREFIX_BYTES..end]
    }

    #[inline]
    pub fn offset(&self, index: usize) -> u64 {
        self.offset_at(self.records[index])
    }

    /// The index of the first record at or after `offset`; `len()` if there is none.
    #[inline]
    pub fn seek(&self, offset: u64) -> usize {
        if self.is_whole() {
            offset.saturating_sub(self.header.first).min(self.len() as u64) as usize
        } else {
            self.records.partition_point(|&at| self.offset_at(at) < offset)
        }
    }

    pub fn index_of(&self, offset: u64) -> Option<usize> {
        let index = self.seek(offset);
        (index < self.len() && self.offset(index) == offset).then_some(index)
    }

    /// Whether it has a record for every offset that it stands for.
    pub fn is_whole(&self) -> bool {
        self.len() as u64 == self.header.end - self.header.first
    }

    /// The same batch with only the records that `keep` names.
    pub(crate) fn filter(&self, keep: impl Fn(u64) -> bool) -> Self {
        let mut builder = BatchBuilder::default();
        for index in (0..self.len()).filter(|&index| keep(self.offset(index))) {
            let distance = (self.offset(index) - self.header.first) as u32;
            builder.push_at(distance, |out| out.put_slice(self.record(index)));
        }
        builder.finish_with(self.header, self.preface())
    }

    /// The size of the largest record, with its share of the header and the preface. It reads no
    /// record, since every append asks.
    pub(crate) fn largest_share(&self) -> u64 {
        let (Some(&first), Some(&last)) = (self.records.first(), self.records.last()) else {
            return 0;
        };
        let sizes = self.records.windows(2).map(|pair| pair[1] - pair[0]);
        let largest = sizes.fold(self.bytes.len() as u32 - last, u32::max);
        u64::from(largest) + u64::from(first).div_ceil(self.len() as u64)
    }

    /// What holding the batch costs.
    pub(crate) fn memory_bytes(&self) -> u64 {
        const BOOKKEEPING_BYTES: usize = 256;
        (self.bytes.len() + 4 * self.records.len() + BOOKKEEPING_BYTES) as u64
    }

    fn offset_at(&self, at: u32) -> u64 {
        let distance = u32_at(&self.bytes, at as usize + 4).expect("found when it was verified");
        self.header.first + u64::from(distance)
    }
}

/// The records start where it ends.
fn find_preface(bytes: &[u8]) -> Option<Range<usize>> {
    if bytes[2] == PLAIN {
        return Some(HEADER_BYTES..HEADER_BYTES);
    }
    let start = HEADER_BYTES + 4;
    Some(start..start + u32_at(bytes, HEADER_BYTES)? as usize)
}

fn find_records(header: &Header, bytes: &[u8]) -> Option<Vec<u32>> {
    let (mut records, mut at, mut lowest) = (Vec::new(), find_preface(bytes)?.end, 0);
    while at < bytes.len() {
        let distance = u64::from(u32_at(bytes, at + 4)?);
        if distance < lowest || distance >= header.end - header.first {
            return None;
        }
        records.push(u32::try_from(at).ok()?);
        at += RECORD_PREFIX_BYTES + u32_at(bytes, at)? as usize;
        lowest = distance + 1;
    }
    (at == bytes.len()).then_some(records)
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({:?}, {:?})", self.header.origin, self.header.range())
    }
}

/// Gathers records. Its buffer is kept from one batch to the next.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    body: Vec<u8>,
    records: Vec<u32>,
}

impl BatchBuilder {
    /// Adds the record that `write` appends to the buffer.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.push_at(self.records.len() as u32, write);
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.body.len()
    }

    /// Makes a batch of the records so far, and starts again.
    pub fn finish(&mut self, header: Header) -> Batch {
        self.finish_with(header, &[])
    }

    /// As [`finish`](Self::finish), with a preface that stays with the batch however it is compacted.
    pub fn finish_with(&mut self, header: Header, preface: &[u8]) -> Batch {
        const KEPT_BYTES: usize = 1 << 20;
        assert!(self.len() as u64 <= header.end - header.first, "{header:?} is too narrow");
        let lead_bytes = if preface.is_empty() { 0 } else { 4 + preface.len() };
        let body_bytes = lead_bytes + self.body.len();
        // A large body becomes the batch where it is, since a copy would double its memory.
        let is_large = self.body.len() > KEPT_BYTES;
        let mut bytes = Vec::with_capacity(HEADER_BYTES + if is_large { 0 } else { body_bytes });
        bytes.put_slice(&MAGIC);
        bytes.put_u8(if preface.is_empty() { PLAIN } else { PREFACED });
        bytes.put_u8(header.flags);
        bytes.put_u64_le(0);
        bytes.put_u32_le(u32::try_from(body_bytes).expect("a batch is far below 4 GiB"));
        for field in [header.origin.0, header.first, header.end, header.clock, header.time_ms] {
            bytes.put_u64_le(field);
        }
        if !preface.is_empty() {
            bytes.put_u32_le(preface.len() as u32);
            bytes.put_slice(preface);
        }
        if is_large {
            self.body.reserve_exact(bytes.len());
            self.body.splice(..0, bytes);
            bytes = std::mem::take(&mut self.body);
        } else {
            bytes.put_slice(&self.body);
        }

        let checksum = crc32fast::hash(&bytes[HEADER_BYTES..]);
        bytes[8..12].copy_from_slice(&checksum.to_le_bytes());
        let checksum = header_checksum(&bytes);
        bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
        let records = self.records.iter().map(|at| at + lead_bytes as u32).collect();
        let batch = Batch { header, bytes: bytes.into(), records };
        self.records.clear();
        self.body.clear();
        self.body.shrink_to(KEPT_BYTES);
        batch
    }

    fn push_at(&mut self, distance: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let at = self.body.len();
        self.records.push((HEADER_BYTES + at) as u32);
        self.body.put_u32_le(0);
        self.body.put_u32_le(distance);
        write(&mut self.body);
        let length = (self.body.len() - at - RECORD_PREFIX_BYTES) as u32;
        self.body[at..at + 4].copy_from_slice(&length.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Batch {
        let mut builder = BatchBuilder::default();
        for record in [&b"one"[..], b"", b"three"] {
            builder.push(|out| out.put_slice(record));
        }
        let header = Header { origin: Origin(7), first: 10, end: 13, ..Header::default() };
        builder.finish_with(header, b"preface")
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let good = sample().bytes().to_vec();
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(Batch::take(&mut bad.into()).is_err(), "bit {bit}");
        }
        for length in 0..good.len() {
            assert!(Batch::take(&mut good[..length].to_vec().into()).is_err(), "length {length}");
        }
    }

    #[test]
    fn a_compacted_batch_keeps_its_range_its_preface_and_its_offsets() {
        let compacted = sample().filter(|offset| offset == 12);
        let batch = Batch::take(&mut compacted.bytes().clone()).unwrap();
        assert_eq!(batch.header().range(), 10..13);
        assert_eq!([10, 11, 12].map(|offset| batch.index_of(offset)), [None, None, Some(0)]);
        assert_eq!((batch.preface(), batch.record(0)), (&b"preface"[..], &b"three"[..]));
    }
}
