//! What waits for the disk: opening the log, and running its writes and reads.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use tokio::sync::oneshot;
use topicmesh_engine::{Config, Dialect, Shard};
use topicmesh_log::{
    Directory, Disk, Job, Writer,
    backup::{Image, Label},
};

use crate::{clock::Clock, host::Handle, random};
use std::collections::BTreeMap;
use topicmesh_log::{ReadId, ReadJob};

/// A broker that was just killed holds its directory until the system has finished with it.
const LOCK_GRACE: Duration = Duration::from_secs(2);

pub async fn open(
    dir: &Path,
    config: Config,
    dialect: Box<dyn Dialect>,
    clock: Clock,
) -> anyhow::Result<(Shard, Arc<dyn Disk>)> {
    let dir = dir.to_owned();
    let open = move || {
        let started = Instant::now();
        let disk: Arc<dyn Disk> = Arc::new(lock(&dir)?);
        let entropy = u64::from_le_bytes(random());
        let shard = Shard::open(config, disk.clone(), dialect, entropy, clock.now())
            .with_context(|| format!("cannot open the log in {}", dir.display()))?;
        tracing::info!(took_ms = started.elapsed().as_millis() as u64, "opened the log");
        Ok((shard, disk))
    };
    tokio::task::spawn_blocking(open).await?
}

fn lock(dir: &Path) -> anyhow::Result<Directory> {
    let started = Instant::now();
    loop {
        match Directory::open(dir) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if started.elapsed() > LOCK_GRACE {
                    bail!("another broker uses {}; stop it, or change --data-dir", dir.display());
                }
                thread::sleep(LOCK_GRACE / 100);
            }
            result => return result.with_context(|| format!("cannot open {}", dir.display())),
        }
    }
}

/// For the thread that writes the log.
type Work = Box<dyn FnOnce(&mut Writer, &Handle) + Send>;

/// Runs the log's jobs on other threads, and reports each to the host.
pub struct DiskWork {
    writes: mpsc::Sender<Work>,
    host: Handle,
    /// How long each running job has taken; the write is under `None`. That is counted in the host's
    /// upkeeps, to leave out pauses of this process.
    running_ms: BTreeMap<Option<ReadId>, u64>,
}

impl DiskWork {
    pub fn start(disk: Arc<dyn Disk>, host: Handle) -> anyhow::Result<Self> {
        let ((writes, queue), reports) = (mpsc::channel::<Work>(), host.clone());
        let work = move || {
            let mut writer = Writer::new(disk);
            queue.into_iter().for_each(|work| work(&mut writer, &reports));
        };
        thread::Builder::new().name("log-writer".into()).spawn(work)?;
        Ok(Self { writes, host, running_ms: BTreeMap::new() })
    }

    /// The shard has one job out at a time, which bounds the queue.
    pub fn write(&mut self, job: Job) {
        self.running_ms.insert(None, 0);
        self.send(Box::new(|writer, host| {
            let started = Instant::now();
            let (result, took) = (writer.run(job), started.elapsed());
            host.tell_blocking(move |host| host.written(result, took));
        }));
    }

    /// Of the log as it is after the job that is running.
    pub fn take_image(&self, dir: PathBuf, label: Label) -> oneshot::Receiver<io::Result<Image>> {
        let (reply, image) = oneshot::channel();
        self.send(Box::new(move |writer, _| drop(reply.send(Image::take(&dir, writer, label)))));
        image
    }

    fn send(&self, work: Work) {
        self.writes.send(work).expect("the writer lives as long as its queue");
    }

    /// The shard has only a few out at a time.
    pub fn read(&mut self, job: ReadJob) {
        self.running_ms.insert(Some(job.id()), 0);
        let host = self.host.clone();
        tokio::task::spawn_blocking(move || {
            let done = job.run();
            host.tell_blocking(move |host| host.read_done(done));
        });
    }

    pub fn finish(&mut self, read: Option<ReadId>) {
        self.running_ms.remove(&read);
    }

    pub fn pass(&mut self, elapsed_ms: u64) {
        self.running_ms.values_mut().for_each(|running_ms| *running_ms += elapsed_ms);
    }

    /// How long the oldest job has run.
    pub fn longest_ms(&self) -> u64 {
        self.running_ms.values().copied().max().unwrap_or(0)
    }
}
