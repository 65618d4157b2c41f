//! The two things that wait for the disk: opening the log, and writing to it.

use std::{
    io,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use topicmesh_engine::{Config, Dialect, Shard};
use topicmesh_log::{Directory, Disk, Job};

use crate::{clock::Clock, host::Handle, random};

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

/// The thread that runs the log's jobs, and reports each to the host.
pub struct Writer {
    jobs: mpsc::Sender<Job>,
}

impl Writer {
    pub fn start(disk: Arc<dyn Disk>, host: Handle) -> anyhow::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let work = move || {
            let mut writer = topicmesh_log::Writer::new(disk);
            for job in queue {
                let started = Instant::now();
                let result = writer.run(job);
                let took = started.elapsed();
                host.tell_blocking(move |host| host.written(result, took));
            }
        };
        thread::Builder::new().name("log-writer".into()).spawn(work)?;
        Ok(Self { jobs })
    }

    /// The shard has one job out at a time, which bounds the queue.
    pub fn run(&self, job: Job) {
        self.jobs.send(job).expect("the writer lives as long as its queue");
    }
}
