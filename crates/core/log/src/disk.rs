//! The file operations that the log needs, so that a simulation can stand in for a disk.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{self, IoSlice},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;

use crate::release::Releases;

/// A flat directory. Contents are durable after [`sync`](Disk::sync), names after
/// [`sync_names`](Disk::sync_names).
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn size(&self, name: &str) -> io::Result<u64>;
    /// Gives how much of the buffer it has filled, which is less than all only at the end of the file.
    fn read_into(&self, name: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Makes a file of zeros, in place of any that has the name.
    fn create(&self, name: &str, size_bytes: u64) -> io::Result<()>;
    fn write(&self, name: &str, at: u64, parts: &[Bytes]) -> io::Result<()>;
    fn sync(&self, name: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;

    fn read(&self, name: &str, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let filled = self.read_into(name, at, &mut bytes)?;
        bytes.truncate(filled);
        Ok(bytes)
    }
}

/// A directory of the real file system, locked against other processes.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    handle: File,
    open_files: Mutex<BTreeMap<String, Arc<File>>>,
    releases: Releases,
}

const MAX_OPEN_FILES: usize = 64;

impl Directory {
    /// Creates the directory if need be. Fails with `WouldBlock` if another process has it.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let new: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        fs::create_dir_all(&path)?;
        for parent in new.iter().filter_map(|directory| directory.parent()) {
            File::open(parent)?.sync_all()?;
        }
        let handle = File::open(&path)?;
        handle.try_lock()?;
        Ok(Self { path, handle, open_files: Mutex::default(), releases: Releases::default() })
    }

    fn open_files(&self) -> MutexGuard<'_, BTreeMap<String, Arc<File>>> {
        self.open_files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn file(&self, name: &str) -> io::Result<Arc<File>> {
        let mut open_files = self.open_files();
        if let Some(file) = open_files.get(name) {
            return Ok(file.clone());
        }
        let file = Arc::new(OpenOptions::new().read(true).write(true).open(self.path.join(name))?);
        if open_files.len() == MAX_OPEN_FILES {
            // Segments sort by age, so the one being written, whose errors only its own handle is
            // sure to report, is never the one to go.
            open_files.pop_first();
        }
        open_files.insert(name.to_owned(), file.clone());
        Ok(file)
    }

    fn close(&self, name: &str) {
        // Closing a removed file frees its blocks, which is too slow to do under the lock.
        let file = self.open_files().remove(name);
        drop(file);
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.metadata()?.len())
    }

    fn read_into(&self, name: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let (file, mut filled) = (self.file(name)?, 0);
        while filled < buffer.len() {
            match file.read_at(&mut buffer[filled..], at + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn create(&self, name: &str, size_bytes: u64) -> io::Result<()> {
        self.close(name);
        let file = File::create(self.path.join(name))?;
        if size_bytes == 0 {
            return Ok(());
        }
        match rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size_bytes) {
            Err(rustix::io::Errno::OPNOTSUPP) => file.set_len(size_bytes),
            result => Ok(result?),
        }
    }

    fn write(&self, name: &str, mut at: u64, parts: &[Bytes]) -> io::Result<()> {
        let file = self.file(name)?;
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pwritev(&file, rest, at))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => {
                    at += count as u64;
                    IoSlice::advance_slices(&mut rest, count);
                }
            }
        }
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.file(name)?.sync_data()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.close(from);
        self.close(to);
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let (open, path) = (self.open_files().remove(name), self.path.join(name));
        // Without a descriptor to spare, its blocks are freed at once.
        let file = open.or_else(|| OpenOptions::new().write(true).open(&path).ok().map(Arc::new));
        fs::remove_file(path)?;
        file.map_or(Ok(()), |file| self.releases.close(file, self.free_bytes()?))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }
}
