//! The snapshot file: the index, the caller's tables, and where replay starts.
//!
//! It is eight bytes of magic, a version and a checksum of four little-endian bytes each, and a
//! protobuf [`Snapshot`]. It is the one thing that no peer can repair, so there are two copies.

use std::{collections::BTreeMap, io};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::{Disk, OpenError, index::Extent};

const NAMES: [&str; 2] = ["snapshot.a", "snapshot.b"];
const TEMPORARY: &str = "snapshot.tmp";
const MAGIC: &[u8; 8] = b"topicmsh";
const VERSION: u32 = 1;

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
}

impl Snapshot {
    pub fn to_file(&self) -> Bytes {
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
        } else if version != VERSION {
            Err(OpenError::LaterVersion { version })
        } else {
            Ok(Self::decode(file).ok())
        }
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
    let (mut sound, mut damaged) = (Vec::new(), false);
    for name in NAMES.into_iter().filter(|name| names.iter().any(|listed| listed == name)) {
        match Snapshot::from_file(disk.read(name, 0, disk.size(name)? as usize)?.into())? {
            Some(snapshot) => sound.push(snapshot),
            None => {
                tracing::error!(name, "a copy of the snapshot is damaged");
                damaged = true;
            }
        }
    }
    match sound.into_iter().max_by_key(|snapshot| snapshot.sequence) {
        None if damaged => Err(OpenError::NoSnapshot),
        latest => Ok(latest),
    }
}
