//! Opening a log: the snapshot, then the segments that were written after it.

use std::{io, sync::Arc};

use bytes::Bytes;

use crate::{
    Batch, Disk, Limits, Log, Origin,
    index::Place,
    log::Segment,
    scan::{self, Found},
    snapshot::{self, Snapshot},
    writer::{parse_segment_name, segment_name},
};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the log: {0}")]
    Io(#[from] io::Error),
    #[error(
        "the log's snapshot is missing or damaged in both copies; nothing was changed. Restore the \
         directory from a backup, or move it aside to have this shard copy the others"
    )]
    NoSnapshot,
    #[error(
        "the log has format {version}, which is from a later topicmesh; nothing was changed. Run \
         the release that wrote it"
    )]
    LaterVersion { version: u32 },
}

impl Log {
    /// Gives the log, and the tables of its last snapshot unless it is new. Changes no file.
    ///
    /// The caller must take a [`snapshot`](Self::snapshot), and run that job, before it appends or
    /// tells anybody what the log holds.
    pub fn open(disk: Arc<dyn Disk>, limits: Limits) -> Result<(Self, Option<Bytes>), OpenError> {
        let names = disk.list()?;
        let mut on_disk: Vec<u64> =
            names.iter().filter_map(|name| parse_segment_name(name)).collect();
        on_disk.sort_unstable();
        let snapshot = snapshot::read(&*disk, &names)?;
        let mut log = Self::empty(disk, limits);
        let Some(snapshot) = snapshot else {
            return if on_disk.is_empty() { Ok((log, None)) } else { Err(OpenError::NoSnapshot) };
        };
        log.restore(&snapshot);

        let mut unproven = Vec::new();
        for &segment in &on_disk {
            if segment >= snapshot.replay_segment {
                let at = if segment == snapshot.replay_segment { snapshot.replay_at } else { 0 };
                unproven.extend(log.replay(Place { segment, at }, &snapshot)?);
            } else if !log.segments.contains_key(&segment) {
                log.unreferenced.push(segment);
            }
        }

        log.remove_leftovers();

        // An old segment may end in a torn write, so none is appended to.
        let last = on_disk.last().copied().unwrap_or(0).max(snapshot.replay_segment);
        log.head = Place { segment: last.saturating_add(1), at: 0 };
        log.synced_head = log.head;
        log.synced_ends = log.index.ends.clone();
        // After a failed sync the page cache can show what the disk does not have, so what no mark
        // vouches for is written again.
        for batch in unproven {
            if log.wants(batch.header()) && is_enough(&batch, &snapshot) {
                log.append(Arc::new(batch));
            }
        }
        Ok((log, Some(snapshot.tables)))
    }

    fn restore(&mut self, snapshot: &Snapshot) {
        let by_origin = |(&origin, &offset): (&u64, &u64)| (Origin(origin), offset);
        let segment = |(&id, &size_bytes): (&u64, &u64)| (id, Segment::new(size_bytes));
        (self.snapshot_sequence, self.note) = (snapshot.sequence, snapshot.note.clone());
        self.segments = snapshot.segments.iter().map(segment).collect();
        snapshot.extents.iter().for_each(|&extent| self.index.put(extent));
        self.index.missing = snapshot.missing.iter().map(|hole| (hole.key(), hole.end)).collect();
        self.index.ends = snapshot.ends.iter().map(by_origin).collect();
        self.index.collected = snapshot.collected.iter().map(by_origin).collect();
    }

    /// Indexes a segment up to its last mark, and returns the sound batches after that.
    fn replay(&mut self, start: Place, snapshot: &Snapshot) -> io::Result<Vec<Batch>> {
        let name = segment_name(start.segment);
        let size_bytes = self.disk.size(&name)?;
        self.segments.insert(start.segment, Segment::new(size_bytes));
        let bytes =
            self.disk.read(&name, start.at, size_bytes.saturating_sub(start.at) as usize)?;

        let mut group = Vec::new();
        for (place, found) in scan::scan(&bytes, start) {
            match found {
                Found::Mark => group
                    .drain(..)
                    .for_each(|(place, found)| self.replay_synced(place, found, snapshot)),
                _ => group.push((place, found)),
            }
        }

        // Nothing after a torn write was synced, and what looks like a batch there may be the
        // body of a message.
        let mut unproven = Vec::new();
        for (place, found) in group {
            match found {
                Found::Batch(_, bytes) if let Some(batch) = scan::verify(bytes) => {
                    unproven.push(batch)
                }
                Found::Note(Some(note)) => self.note = note,
                Found::Rubble(bytes) if is_zeros(bytes) => break,
                _ => {
                    tracing::warn!(
                        segment = name,
                        at = place.at,
                        "dropping a write that was cut short"
                    );
                    break;
                }
            }
        }
        Ok(unproven)
    }

    fn replay_synced(&mut self, place: Place, found: Found<'_>, snapshot: &Snapshot) {
        if let Found::Note(Some(note)) = found {
            return self.note = note;
        }
        self.may_lack_ends |= matches!(found, Found::Rubble(_));
        if let Found::Batch(header, bytes) = found {
            self.index.expect(header.origin, header.first);
            match scan::verify(bytes) {
                // Otherwise compaction moved it, and the snapshot still knows its old place.
                Some(batch) if self.wants(&header) && is_enough(&batch, snapshot) => {
                    return self.index.insert(&batch, place);
                }
                Some(_) => return self.index.expect(header.origin, header.end),
                None => self.index.expect(header.origin, header.end),
            }
        }
        tracing::error!(
            segment = segment_name(place.segment),
            at = place.at,
            "the log is damaged; fetching what was there from a peer"
        );
        self.damaged += 1;
    }
}

/// A batch that compaction has thinned lacks records that built the tables. So it can stand in for
/// the original, which may be damaged or have lost its mark, only if the snapshot has those tables.
fn is_enough(batch: &Batch, snapshot: &Snapshot) -> bool {
    let header = batch.header();
    batch.is_whole() || snapshot.ends.get(&header.origin.0).is_some_and(|&end| header.end <= end)
}

fn is_zeros(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| chunk == &ZEROS[..chunk.len()])
}
