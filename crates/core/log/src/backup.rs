//! A log as it was at one moment, in one stream.
//!
//! The stream is a line with the format's name and version, a line of JSON that lists the files,
//! their bytes in that order, and a checksum of all this in four little-endian bytes.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{
    Writer, snapshot,
    writer::{parse_segment_name, segment_name},
};

const NAME: &str = "topicmesh-backup";
const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 256 << 10;

/// What a backup says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub address: String,
    pub time_ms: u64,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    label: Label,
    files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    size_bytes: u64,
    /// The rest is zeros, and is not in the stream.
    used_bytes: u64,
}

/// The log's files, held open, so that it may go on and remove them.
pub struct Image {
    head: Vec<u8>,
    files: Vec<(File, u64)>,
}

impl Image {
    /// The writer must be between two jobs. From then on it only appends, or replaces whole files.
    pub fn take(dir: &Path, writer: &Writer, label: Label) -> io::Result<Self> {
        let (mut entries, mut files) = (Vec::new(), Vec::new());
        let names =
            fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        // The oldest segments come first, since the log is likely to want their room first.
        names.sort();
        for name in names.into_iter().filter(|name| is_ours(name)) {
            let file = File::open(dir.join(&name))?;
            // Keeps `Releases` from emptying it.
            file.lock_shared()?;
            let size_bytes = file.metadata()?.len();
            let end = writer.end.filter(|end| segment_name(end.segment) == name);
            let used_bytes = end.map_or(size_bytes, |end| end.at);
            entries.push(Entry { name, size_bytes, used_bytes });
            files.push((file, used_bytes));
        }
        let contents = serde_json::to_string(&Contents { label, files: entries })?;
        Ok(Self { head: format!("{NAME} {VERSION}\n{contents}\n").into_bytes(), files })
    }

    /// Of the stream.
    pub fn size_bytes(&self) -> u64 {
        self.head.len() as u64 + self.files.iter().map(|(_, used)| used).sum::<u64>() + 4
    }

    /// Lets go of each file once it is sent.
    pub fn stream(self, mut send: impl FnMut(Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.head);
        send(self.head)?;
        for (mut file, used_bytes) in self.files {
            for at in (0..used_bytes).step_by(CHUNK_BYTES) {
                let mut chunk = vec![0; CHUNK_BYTES.min((used_bytes - at) as usize)];
                file.read_exact(&mut chunk)?;
                checksum.update(&chunk);
                send(chunk)?;
            }
        }
        send(checksum.finalize().to_le_bytes().into())
    }
}

/// A backup whose start has been read.
pub struct Backup<R> {
    contents: Contents,
    input: BufReader<R>,
    checksum: crc32fast::Hasher,
}

impl<R: Read> Backup<R> {
    pub fn open(input: R) -> io::Result<Self> {
        let (mut input, mut checksum) =
            (BufReader::with_capacity(CHUNK_BYTES, input), crc32fast::Hasher::new());
        let mut line = |most_bytes| {
            let mut line = Vec::new();
            (&mut input).take(most_bytes).read_until(b'\n', &mut line)?;
            checksum.update(&line);
            io::Result::Ok(line)
        };
        let first = line(64)?;
        let version =
            String::from_utf8_lossy(&first).strip_prefix(NAME).map(|it| it.trim().parse::<u32>());
        match version {
            Some(Ok(VERSION)) => {}
            Some(Ok(later)) => {
                return Err(invalid(format!(
                    "it has format {later}; use the topicmesh that wrote it"
                )));
            }
            _ => {
                return Err(invalid(
                    "it is not a file that `topicmesh backup` wrote; unpack it if it is compressed",
                ));
            }
        }
        let contents: Contents =
            serde_json::from_slice(&line(MAX_LINE_BYTES)?).map_err(|_| damaged())?;
        let makes_sense =
            |entry: &Entry| is_ours(&entry.name) && entry.used_bytes <= entry.size_bytes;
        if !contents.files.iter().all(makes_sense) {
            return Err(damaged());
        }
        Ok(Self { contents, input, checksum })
    }

    pub fn label(&self) -> &Label {
        &self.contents.label
    }

    /// Checks the rest. With a directory, it also writes the files there, and syncs them.
    pub fn read_out(mut self, dir: Option<&Path>) -> io::Result<()> {
        for Entry { name, size_bytes, used_bytes } in &self.contents.files {
            let mut file = dir.map(|dir| File::create_new(dir.join(name))).transpose()?;
            let mut left_bytes = *used_bytes;
            while left_bytes > 0 {
                let chunk = self.input.fill_buf()?;
                let count = left_bytes.min(chunk.len() as u64) as usize;
                if count == 0 {
                    return Err(damaged());
                }
                self.checksum.update(&chunk[..count]);
                file.iter_mut().try_for_each(|file| file.write_all(&chunk[..count]))?;
                self.input.consume(count);
                left_bytes -= count as u64;
            }
            file.iter()
                .try_for_each(|file| file.set_len(*size_bytes).and_then(|()| file.sync_all()))?;
        }
        let mut rest = Vec::new();
        self.input.take(5).read_to_end(&mut rest)?;
        if rest == self.checksum.finalize().to_le_bytes() { Ok(()) } else { Err(damaged()) }
    }
}

fn is_ours(name: &str) -> bool {
    parse_segment_name(name).is_some() || snapshot::NAMES.contains(&name)
}

fn damaged() -> io::Error {
    invalid("it is cut short or damaged; use another copy")
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}
