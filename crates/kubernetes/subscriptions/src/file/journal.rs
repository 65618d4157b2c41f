//! The store's file: a version line, then checksummed changes, each fsynced as it is appended.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use prost::Message;
use topicmesh_proto::v1::{Subscription, Views};

use super::version1;

const HEADER: &[u8] = b"topicmesh registry 2\n";
/// Keeps a small file from being rewritten all the time.
const SLACK_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(message, optional, tag = "1")]
    pub views: Option<Views>,
    #[prost(message, optional, tag = "2")]
    pub put: Option<Subscription>,
    /// The name of a subscription to remove.
    #[prost(string, optional, tag = "3")]
    pub delete: Option<String>,
    /// Its virtual host.
    #[prost(string, tag = "4")]
    pub virtual_host: String,
}

pub struct Journal {
    path: PathBuf,
    file: File,
    bytes_left: usize,
}

impl Journal {
    /// The changes in the file, if there is one. A torn last change was never answered, and is
    /// left out.
    pub fn read(path: &Path) -> anyhow::Result<Vec<Change>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        if bytes.starts_with(HEADER) {
            read_changes(path, &bytes, HEADER.len())
        } else if bytes.starts_with(version1::HEADER) {
            let old = read_changes::<version1::Change>(path, &bytes, version1::HEADER.len())?;
            Ok(old.into_iter().map(Change::from).collect())
        } else {
            bail!(
                "{} is not a registry file of version 1 or 2; use the build that wrote it",
                path.display()
            )
        }
    }

    /// Replaces the file, atomically, with one that holds `state`.
    pub fn create(path: &Path, state: impl Iterator<Item = Change>) -> io::Result<Self> {
        let mut bytes = HEADER.to_vec();
        state.for_each(|change| bytes.extend(encode(&change)));
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(dir)?;
        let draft = path.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(dir)?.sync_all()?;
        Ok(Self { path: path.to_owned(), file, bytes_left: bytes.len() + SLACK_BYTES })
    }

    /// Makes `change` durable. `state` is all that came before it, for when the file has doubled.
    pub fn append(
        &mut self,
        change: &Change,
        state: impl Iterator<Item = Change>,
    ) -> io::Result<()> {
        if self.bytes_left == 0 {
            *self = Self::create(&self.path, state)?;
        }
        let bytes = encode(change);
        self.bytes_left = self.bytes_left.saturating_sub(bytes.len());
        self.file.write_all(&bytes)?;
        self.file.sync_data()
    }
}

/// The checksum covers the length too, so that zeros are not a valid change.
fn encode(change: &Change) -> Vec<u8> {
    let length = u32::try_from(change.encoded_len()).expect("gRPC bounds a request's size");
    let checked = [&length.to_le_bytes()[..], &change.encode_to_vec()].concat();
    [&crc32fast::hash(&checked).to_le_bytes()[..], &checked].concat()
}

fn read_changes<C: Message + Default>(
    path: &Path,
    file: &[u8],
    start: usize,
) -> anyhow::Result<Vec<C>> {
    let (mut changes, mut rest) = (Vec::new(), &file[start..]);
    while let Some((body, after)) = unframe(rest) {
        // Decoding passes over unknown fields, and the rewrite at the start would then lose them.
        let Some(change) = C::decode(body).ok().filter(|c| c.encoded_len() == body.len()) else {
            bail!(
                "{} has a change at byte {} that this release does not know; use the build that \
                 wrote it",
                path.display(),
                file.len() - rest.len()
            )
        };
        changes.push(change);
        rest = after;
    }
    // Going on from an older state could bring back a view that was replaced.
    if (1..rest.len()).any(|skip| unframe(&rest[skip..]).is_some()) {
        bail!(
            "{} is damaged at byte {}; remove it, and the shards will put back what it held",
            path.display(),
            file.len() - rest.len()
        );
    }
    Ok(changes)
}

/// The body of the first change, if its checksum holds, and what follows it.
fn unframe(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let (checked, rest) = rest.split_at_checked(4 + length)?;
    (crc32fast::hash(checked) == u32::from_le_bytes(*checksum)).then_some((&checked[4..], rest))
}
