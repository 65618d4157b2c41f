//! The snapshot file: the index, the caller's tables, and where replay starts.
//!
//! It is eight bytes of magic, a version and a checksum of four little-endian bytes each, and a
//! protobuf [`Snapshot`]. It is the one thing that no peer can repair, so there are two copies.

use std::{collections::BTreeMap, io};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::{Disk, OpenError, index::Extent};

pub(crate) const NAMES: [&str; 2] = ["snapshot.a", "snapshot.b"];
const TEMPORARY: &str = "snapshot.tmp";
const MAGIC: &[u8; 8] = b"topicmsh";
/// Version 1 differs only in that it has no note, and in what its tables are.
const VERSION: u32 = 2;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Snapshot {
    /// Counts the snapshots of this log.
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(uint64, tag = "2")]
    pub replay_segment: u64,
    #[prost(uint64, tag = "3")]
    pub replay_at: u64,
    /// The size of each segment.
    #[prost(btree_map = "uint64, uint64", tag = "4")]
    pub segments: BTreeMap<u64, u64>,
    #[prost(message, repeated, tag = "5")]
    pub extents: Vec<Extent>,
    /// Extents with no place.
    #[prost(message, repeated, tag = "6")]
    pub missing: Vec<Extent>,
    #[prost(btree_map = "fixed64, uint64", tag = "7")]
    pub ends: BTreeMap<u64, u64>,
    #[prost(btree_map = "fixed64, uint64", tag = "8")]
    pub collected: BTreeMap<u64, u64>,
    #[prost(bytes = "bytes", tag = "9")]
    pub tables: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    pub note: Bytes,
}

impl Snapshot {
    pub fn to_file(&self) -> Bytes {
        debug_assert!(self.makes_sense(), "{self:?} would not be read back");
        let mut file = Vec::with_capacity(16 + self.encoded_len());
        file.put_slice(MAGIC);
        file.put_u32_le(VERSION);
        file.put_u32_le(0);
        self.encode(&mut file).expect("a vector has room");
        let checksum = checksum(VERSION, &file[16..]);
        file[12..16].copy_from_slice(&checksum.to_le_bytes());
        file.into()
    }

    /// `None` if it is damaged.
    fn from_file(mut file: Bytes) -> Result<Option<Self>, OpenError> {
        if file.len() < 16 || file.split_to(8) != MAGIC[..] {
            return Ok(None);
        }
        let (version, stated) = (file.get_u32_le(), file.get_u32_le());
        if stated != checksum(version, &file) {
            Ok(None)
        } else if version > VERSION {
            Err(OpenError::LaterVersion { version })
        } else {
            Ok(Self::decode(file).ok().filter(Self::makes_sense))
        }
    }

    /// What the rest of the log takes for granted about its index.
    fn makes_sense(&self) -> bool {
        /// Far beyond any real offset or size, and far from overflow.
        const LIMIT: u64 = 1 << 56;
        let mut ranges: Vec<_> = self.extents.iter().chain(&self.missing).collect();
        ranges.sort_unstable_by_key(|range| range.key());
        let is_within_origin = |range: &&Extent| {
            range.first < range.end && Some(&range.end) <= self.ends.get(&range.origin)
        };
        let has_a_place = |extent: &Extent| {
            extent.start_at < extent.end_at
                && extent.end_at <= u32::MAX.into()
                && extent.records.max(extent.size_bytes) <= extent.end_at - extent.start_at
        };
        let numbers = [&self.sequence, &self.replay_segment, &self.replay_at].into_iter();
        ranges.iter().all(is_within_origin)
            && ranges
                .windows(2)
                .all(|pair| pair[0].origin < pair[1].origin || pair[0].end <= pair[1].first)
            && self.extents.iter().all(has_a_place)
            && self.segments.values().all(|&size_bytes| size_bytes <= u32::MAX.into())
            && numbers.chain(self.ends.values()).all(|&number| number < LIMIT)
    }
}

fn checksum(version: u32, contents: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(contents);
    hasher.finalize()
}

pub(crate) fn write(disk: &dyn Disk, contents: &Bytes) -> io::Result<()> {
    for name in NAMES {
        disk.create(TEMPORARY, 0)?;
        disk.write(TEMPORARY, 0, std::slice::from_ref(contents))?;
        disk.sync(TEMPORARY)?;
        disk.rename(TEMPORARY, name)?;
    }
    disk.sync_names()
}

/// The later of the sound copies; `None` if the directory has no copy at all.
pub(crate) fn read(disk: &dyn Disk, names: &[String]) -> Result<Option<Snapshot>, OpenError> {
    let (mut sound, mut failure) = (Vec::new(), None);
    for name in NAMES.into_iter().filter(|name| names.iter().any(|listed| listed == name)) {
        let file = disk.size(name).and_then(|size_bytes| disk.read(name, 0, size_bytes as usize));
        match file.map_err(OpenError::Io).and_then(|file| Snapshot::from_file(file.into())) {
            Ok(Some(snapshot)) => sound.push(snapshot),
            Err(error) => {
                tracing::error!(name, %error, "a copy of the snapshot cannot be used");
                failure = Some(error);
            }
            Ok(None) => {
                tracing::error!(name, "a copy of the snapshot is damaged");
                // Until the second copy has been written once, the log has taken nothing.
                let has_begun = names.iter().any(|name| name == NAMES[1]);
                failure = failure.or(has_begun.then_some(OpenError::NoSnapshot));
            }
        }
    }
    match (sound.into_iter().max_by_key(|snapshot| snapshot.sequence), failure) {
        (None, Some(failure)) => Err(failure),
        (latest, _) => Ok(latest),
    }
}
