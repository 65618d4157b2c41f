use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A value made from files, and made again when they change.
///
/// The files are looked at on use, at most twice a second, so no task runs while nothing happens.
/// A change that cannot be loaded is logged and leaves the last good value in force.
pub struct Reloading<T> {
    files: Vec<PathBuf>,
    load: Box<dyn Fn() -> anyhow::Result<T> + Send + Sync>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    stamps: Vec<Option<Stamp>>,
    checked: Instant,
}

/// The inode is part of it because Kubernetes updates a mounted Secret by swapping a symlink.
type Stamp = (u64, u64, i64, i64);

impl<T> Reloading<T> {
    /// Fails if the first `load` does.
    pub fn new(
        files: Vec<PathBuf>,
        load: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let state =
            State { stamps: stamps(&files), value: Arc::new(load()?), checked: Instant::now() };
        Ok(Self { files, load: Box::new(load), state: Mutex::new(state) })
    }

    /// The current value. It is the same allocation for as long as the files are unchanged.
    pub fn get(&self) -> Arc<T> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.checked.elapsed() >= CHECK_INTERVAL {
            state.checked = Instant::now();
            let stamps = stamps(&self.files);
            if stamps != state.stamps {
                state.stamps = stamps;
                match (self.load)() {
                    Ok(value) => {
                        tracing::info!(files = ?self.files, "reloaded");
                        state.value = Arc::new(value);
                    }
                    Err(error) => tracing::warn!("keeping the previous contents: {error:#}"),
                }
            }
        }
        state.value.clone()
    }
}

fn stamps(files: &[PathBuf]) -> Vec<Option<Stamp>> {
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    files.iter().map(|path| fs::metadata(path).ok().map(stamp)).collect()
}
