//! A disk with a page cache, which keeps only the promises that a real one makes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    sync::{Mutex, MutexGuard},
};

use bytes::Bytes;
use fastrand::Rng;
use topicmesh_log::Disk;

use crate::{Bug, checks::ids_in};

const SECTOR_BYTES: usize = 512;
const EIO: i32 = 5;

#[derive(Debug)]
pub struct FakeDisk(Mutex<State>);

#[derive(Clone, Debug, Default)]
struct State {
    files: BTreeMap<u64, File>,
    names: Names,
    /// The directory as it was after each change since the last sync, starting with that sync.
    name_history: Vec<Names>,
    last_inode: u64,
    capacity_bytes: u64,
    /// Taken by something other than the log.
    foreign_bytes: u64,
    /// How many more changes succeed.
    fuse: Option<u32>,
    fails_next_sync: bool,
    /// Files whose names end like this cannot be read.
    unreadable: Option<&'static str>,
    bug: Option<Bug>,
    /// Every message that has ever been fsynced here.
    synced_ids: BTreeSet<u64>,
    writes: u64,
    /// Once the page cache has been dropped: the sectors that are in it again, by inode.
    warm: Option<BTreeSet<(u64, usize)>>,
    is_in_background: bool,
    misses: Misses,
}

/// What has had to come from the medium, since the page cache was dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Misses {
    pub bytes: u64,
    /// The reads that held up the shard itself.
    pub blocking_reads: u64,
}

/// How many files a power loss left with a part of what was written, and with zeros in place of some.
#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    pub torn: u64,
    pub zeroed: u64,
}

type Names = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

impl FakeDisk {
    pub fn new(capacity_bytes: u64) -> Self {
        Self(Mutex::new(State {
            capacity_bytes,
            name_history: vec![Names::new()],
            ..State::default()
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the run")
    }

    /// Has every change after the next `changes` fail, as if the process had died there.
    pub fn set_fuse(&self, changes: Option<u32>) {
        self.state().fuse = changes;
    }

    /// Each unsynced sector is written or not, and some of the changes of names are kept.
    pub fn lose_power(&self, random: &mut Rng) -> Losses {
        let mut losses = Losses::default();
        let state = &mut *self.state();
        state.names = state.name_history.swap_remove(random.usize(..state.name_history.len()));
        state.name_history = vec![state.names.clone()];
        let kept = [0.0, 0.5, 0.9][random.usize(..3)];
        for file in state.files.values_mut() {
            if random.bool() {
                file.durable.resize(file.cached.len(), 0);
            }
            let mut has_kept_some = false;
            for range in file.dirty.drain(..) {
                for sector in (range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES))
                    .filter(|_| random.f32() < kept)
                {
                    let end = range.end.min((sector + 1) * SECTOR_BYTES).min(file.durable.len());
                    let part = range.start.max(sector * SECTOR_BYTES).min(end)..end;
                    has_kept_some |= !part.is_empty();
                    file.durable[part.clone()].copy_from_slice(&file.cached[part]);
                }
            }
            if file.durable != file.cached {
                let mut bytes = file.cached.iter().zip(&file.durable);
                losses.torn += u64::from(has_kept_some);
                losses.zeroed +=
                    u64::from(bytes.any(|(&written, &left)| written != 0 && left == 0));
            }
            file.cached.clone_from(&file.durable);
        }
        state.drop_orphans();
        losses
    }

    /// Flips a bit of what is written in a segment, or in the first copy of the snapshot.
    pub fn flip_bit(&self, random: &mut Rng) {
        let state = &mut *self.state();
        let inodes: Vec<_> = state
            .names
            .iter()
            .filter(|(name, _)| *name != "snapshot.b")
            .map(|(_, inode)| inode)
            .collect();
        let Some(file) = random.choice(inodes).and_then(|inode| state.files.get_mut(inode)) else {
            return;
        };
        let Some(last) = file.durable.iter().rposition(|&byte| byte != 0) else { return };
        let (at, bit) = (random.usize(..=last), 1 << random.u8(..8));
        file.durable[at] ^= bit;
        file.cached[at] ^= bit;
    }

    /// Flips a bit of these bytes, wherever they are written but in the snapshot's second copy.
    pub fn damage(&self, bytes: &[u8]) {
        let state = &mut *self.state();
        let spared = state.names.get("snapshot.b");
        for (_, file) in state.files.iter_mut().filter(|(inode, _)| Some(*inode) != spared) {
            if let Some(at) = memchr::memmem::find(&file.durable, bytes) {
                file.durable[at] ^= 1;
                file.cached[at] ^= 1;
            }
        }
    }

    /// As Linux does, the failed sync forgets that the pages are dirty, and leaves them readable.
    pub fn fail_next_sync(&self) {
        self.state().fails_next_sync = true;
    }

    /// Until [`heal`](Self::heal), reading a file whose name ends like this gives `EIO`.
    pub fn fail_reads(&self, suffix: &'static str) {
        self.state().unreadable = Some(suffix);
    }

    /// Leaves only this much free, or with `None` gives the room back.
    pub fn crowd(&self, free_bytes: Option<u64>) {
        let mut state = self.state();
        state.foreign_bytes = 0;
        state.foreign_bytes =
            free_bytes.map_or(0, |free_bytes| state.free_bytes().saturating_sub(free_bytes));
    }

    pub fn heal(&self) {
        let mut state = self.state();
        (state.fuse, state.fails_next_sync, state.foreign_bytes) = (None, false, 0);
        state.unreadable = None;
    }

    pub(crate) fn plant(&self, bug: Option<Bug>) {
        self.state().bug = bug;
    }

    /// What a snapshot of the volume would have.
    pub(crate) fn backup(&self, random: &mut Rng) -> Self {
        let backup = Self(Mutex::new(self.state().clone()));
        backup.lose_power(random);
        backup
    }

    pub(crate) fn has_synced(&self, id: u64) -> bool {
        self.state().synced_ids.contains(&id)
    }

    /// Forgets what has been read or written, and counts [`misses`](Self::misses) from now on.
    pub fn drop_page_cache(&self) {
        let mut state = self.state();
        (state.warm, state.misses) = (Some(BTreeSet::new()), Misses::default());
    }

    pub fn misses(&self) -> Misses {
        self.state().misses
    }

    pub(crate) fn in_background<T>(&self, work: impl FnOnce() -> T) -> T {
        self.state().is_in_background = true;
        let result = work();
        self.state().is_in_background = false;
        result
    }

    pub fn writes(&self) -> u64 {
        self.state().writes
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }
}

impl State {
    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.files[inode].cached.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.used_bytes() + self.foreign_bytes)
    }

    fn file(&mut self, name: &str) -> io::Result<&mut File> {
        self.names
            .get(name)
            .and_then(|inode| self.files.get_mut(inode))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn change(&mut self, new_bytes: u64) -> io::Result<()> {
        if self.fuse == Some(0) {
            return Err(io::Error::other("the process has died"));
        } else if new_bytes > 0 && new_bytes > self.free_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.fuse = self.fuse.map(|changes| changes - 1);
        self.writes += 1;
        Ok(())
    }

    fn rename(&mut self, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        let inode = from
            .map_or(Some(self.last_inode), |from| self.names.remove(from))
            .ok_or(io::ErrorKind::NotFound)?;
        self.names.extend(to.map(|to| (to.to_owned(), inode)));
        self.name_history.push(self.names.clone());
        Ok(())
    }

    /// Gives how many of these bytes were not in the page cache.
    fn warm(&mut self, name: &str, range: Range<usize>) -> u64 {
        let (Some(warm), Some(&inode)) = (&mut self.warm, self.names.get(name)) else { return 0 };
        let sectors = range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES);
        (sectors.filter(|&sector| warm.insert((inode, sector))).count() * SECTOR_BYTES) as u64
    }

    fn drop_orphans(&mut self) {
        let named: BTreeSet<_> = self.names.values().collect();
        self.files.retain(|inode, _| named.contains(inode));
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.state().file(name)?.cached.len() as u64)
    }

    fn read_into(&self, name: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        if state.unreadable.is_some_and(|suffix| name.ends_with(suffix)) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let missed_bytes = state.warm(name, at as usize..at as usize + buffer.len());
        state.misses.bytes += missed_bytes;
        state.misses.blocking_reads += u64::from(missed_bytes > 0 && !state.is_in_background);
        let rest = state.file(name)?.cached.get(at as usize..).unwrap_or_default();
        let length = buffer.len().min(rest.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn create(&self, name: &str, size_bytes: u64) -> io::Result<()> {
        let state = &mut *self.state();
        state.change(size_bytes)?;
        state.last_inode += 1;
        state.files.insert(
            state.last_inode,
            File { cached: vec![0; size_bytes as usize], ..File::default() },
        );
        state.rename(None, Some(name))
    }

    fn write(&self, name: &str, at: u64, parts: &[Bytes]) -> io::Result<()> {
        let (mut state, mut at) = (self.state(), at as usize);
        for part in parts {
            let (end, size) = (at + part.len(), state.file(name)?.cached.len());
            state.change(end.saturating_sub(size) as u64)?;
            let file = state.file(name)?;
            file.cached.resize(end.max(size), 0);
            file.cached[at..end].copy_from_slice(part);
            file.dirty.push(at..end);
            state.warm(name, at..end);
            at = end;
        }
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        let state = &mut *self.state();
        state.change(0)?;
        let (fails, mut ids) = (std::mem::take(&mut state.fails_next_sync), Vec::new());
        let lags = state.bug == Some(Bug::ConfirmBeforeFsync) && name.ends_with(".log");
        let file = state.file(name)?;
        let mut dirty = std::mem::take(&mut file.dirty);
        file.dirty.extend(dirty.pop_if(|_| lags));
        if fails {
            return Err(io::Error::other("the sync failed"));
        }
        file.durable.resize(file.cached.len(), 0);
        for range in dirty {
            file.durable[range.clone()].copy_from_slice(&file.cached[range.clone()]);
            ids.extend(ids_in(&file.cached[range]));
        }
        state.synced_ids.extend(ids);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        state.change(0)?;
        state.rename(Some(from), Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.change(0)?;
        state.rename(Some(name), None)?;
        let segments: Vec<_> =
            state.names.keys().filter(|name| name.ends_with(".log")).cloned().collect();
        match &segments[..] {
            [oldest, _, _, ..] if state.bug == Some(Bug::CollectTooEarly) => {
                state.rename(Some(oldest), None)
            }
            _ => Ok(()),
        }
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.state();
        state.change(0)?;
        state.name_history = vec![state.names.clone()];
        state.drop_orphans();
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state().free_bytes())
    }
}
