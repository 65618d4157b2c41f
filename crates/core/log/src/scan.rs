//! Walks the bytes of a segment, and finds its way back after damage.

use bytes::Bytes;

use crate::{
    Batch, BatchBuilder, Header, Origin,
    batch::{HEADER_BYTES, MAGIC},
    index::Place,
};

/// The origin of marks and notes, which no broker uses.
const MARKS: Origin = Origin(0);

/// An empty batch that is written after each sync, and so proves that all before it was synced.
/// That is how recovery tells damage from a torn tail. It names its own place, so that a copy of it
/// inside a message proves nothing.
pub(crate) fn mark(place: Place) -> Bytes {
    BatchBuilder::default().finish(mark_header(place)).bytes().clone()
}

fn mark_header(place: Place) -> Header {
    Header {
        origin: MARKS,
        first: place.at,
        end: place.at,
        clock: place.segment,
        ..Header::default()
    }
}

/// A batch of one record, which like a mark names its own place.
pub(crate) fn note(place: Place, note: &[u8]) -> Bytes {
    let mut builder = BatchBuilder::default();
    builder.push(|out| out.extend_from_slice(note));
    builder.finish(note_header(place)).bytes().clone()
}

fn note_header(place: Place) -> Header {
    Header { end: place.at + 1, ..mark_header(place) }
}

pub(crate) enum Found<'a> {
    Mark,
    /// `None` if it is damaged.
    Note(Option<Bytes>),
    /// A sound header, and the bytes of its batch, which are yet to be verified.
    Batch(Header, &'a [u8]),
    /// Bytes up to the next sound header.
    Rubble(&'a [u8]),
}

/// What lies in `bytes`, which were read from `start`.
pub(crate) fn scan(bytes: &[u8], start: Place) -> impl Iterator<Item = (Place, Found<'_>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(at..).filter(|rest| !rest.is_empty())?;
        let place = Place { at: start.at + at as u64, ..start };
        let (found, length) = match Header::parse(rest) {
            Some((header, _)) if header == mark_header(place) => (Found::Mark, HEADER_BYTES),
            Some((header, length)) if header == note_header(place) => {
                let batch = rest.get(..length).and_then(verify).filter(|batch| !batch.is_empty());
                (Found::Note(batch.map(|batch| Bytes::copy_from_slice(batch.record(0)))), length)
            }
            Some((header, length)) if header.origin != MARKS => {
                (Found::Batch(header, &rest[..length.min(rest.len())]), length)
            }
            _ => {
                let length = memchr::memmem::find_iter(rest, &MAGIC)
                    .find(|&next| next > 0 && Header::parse(&rest[next..]).is_some())
                    .unwrap_or(rest.len());
                (Found::Rubble(&rest[..length]), length)
            }
        };
        at += length;
        Some((place, found))
    })
}

/// Verifies a batch, and copies it so that it does not keep the whole read alive.
pub(crate) fn verify(bytes: &[u8]) -> Option<Batch> {
    Batch::take(&mut Bytes::copy_from_slice(bytes)).ok()
}
