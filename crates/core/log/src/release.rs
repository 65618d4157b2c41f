//! Giving a removed file's blocks back a few at a time.
//!
//! Freeing a whole segment at once keeps a volume that discards from every fsync for tens of
//! milliseconds, and shards remove their segments at the same moment.

use std::{fs::File, io, os::unix::fs::MetadataExt, sync::Arc, thread, time::Duration};

const STEP_BYTES: u64 = 2 << 20;
const PAUSE: Duration = Duration::from_millis(2);
const MAX_FILES: usize = 4;

/// Each file that is being released has a clone of the `Arc`.
#[derive(Debug, Default)]
pub(crate) struct Releases(Arc<()>);

impl Releases {
    /// Closes a file that has been removed. Where its room may soon be needed, that is free on return.
    pub fn close(&self, file: Arc<File>, free_bytes: u64) -> io::Result<()> {
        let metadata = file.metadata()?;
        let size_bytes = metadata.len();
        // A hard link would be emptied too, and so would the file under a backup that has locked
        // it.
        if metadata.nlink() > 0
            || size_bytes <= STEP_BYTES
            || free_bytes < 16 * MAX_FILES as u64 * size_bytes
            || Arc::strong_count(&self.0) > MAX_FILES
            || file.try_lock().is_err()
        {
            return Ok(());
        }
        let under_way = self.0.clone();
        let release = move || {
            let _under_way = under_way;
            (0..size_bytes.div_ceil(STEP_BYTES)).rev().try_for_each(|steps| {
                thread::sleep(PAUSE);
                file.set_len(steps * STEP_BYTES)
            })
        };
        // Whatever goes wrong, the file is closed, which frees the rest.
        let _ = thread::Builder::new().name("log-release".into()).spawn(release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_file_with_no_name_on_a_roomy_volume_is_shrunk_in_the_background() {
        let (dir, releases) = (tempfile::tempdir().unwrap(), Releases::default());
        let size_after = |is_removed: bool, free_bytes| {
            let path = dir.path().join("segment");
            let file = Arc::new(File::create(&path).unwrap());
            file.set_len(3 * STEP_BYTES).unwrap();
            if is_removed {
                fs::remove_file(path).unwrap();
            }
            releases.close(file.clone(), free_bytes).unwrap();
            while Arc::strong_count(&file) > 1 {
                thread::yield_now();
            }
            file.metadata().unwrap().len()
        };
        assert_eq!(size_after(true, u64::MAX), 0);
        assert_eq!(size_after(false, u64::MAX), 3 * STEP_BYTES);
        assert_eq!(size_after(true, 10 * STEP_BYTES), 3 * STEP_BYTES);
    }
}
