//! Starting from a volume, and saving the tables to it.

use std::{io, sync::Arc};

use prost::Message as _;
use topicmesh_log::{Disk, Limits, Log, Origin, Writer};
use topicmesh_proto::{records::Volume, v1::Member};

use super::{Clocks, Journal, Reader, Store};
use crate::{Config, Dialect, Now, tables::Tables};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Log(#[from] topicmesh_log::OpenError),
    #[error(
        "cannot write to the data directory: {0}; check that its volume is writable and has room"
    )]
    Write(#[from] io::Error),
    #[error(
        "the log's snapshot makes no sense; nothing was changed. Restore the directory from a \
         backup, or move it aside to have this shard copy the others"
    )]
    Malformed,
    #[error("this directory holds shard {found}, not shard {wanted}; give each shard its own")]
    OtherShard { found: u32, wanted: u32 },
}

impl Store {
    /// Recovers the log and the last snapshot. What the log holds beyond that is applied as the
    /// events are polled.
    pub fn open(
        config: Arc<Config>,
        disk: Arc<dyn Disk>,
        dialect: Box<dyn Dialect>,
        random: &mut fastrand::Rng,
        now: Now,
    ) -> Result<Self, OpenError> {
        let limits =
            Limits { segment_bytes: config.segment_bytes(), cache_bytes: config.cache_bytes() };
        let (log, saved) = Log::open(disk, limits)?;
        let volume = match saved {
            Some(saved) => Volume::decode(saved).map_err(|_| OpenError::Malformed)?,
            None => Volume { id: random.u64(1..), ordinal: config.ordinal, ..Volume::default() },
        };
        if volume.ordinal != config.ordinal {
            return Err(OpenError::OtherShard { found: volume.ordinal, wanted: config.ordinal });
        }
        let tables = Tables::restore(&config.name, volume.tables.unwrap_or_default());
        // Led by the time, so that origins sort roughly by age.
        let origin = Origin((now.wall_ms() / 1000) << 32 | u64::from(random.u32(1..)));
        let mut store = Self {
            config,
            dialect,
            now,
            me: Member { ordinal: volume.ordinal, volume: volume.id },
            origin,
            log: Reader(log),
            tables: tables.map_err(|_| OpenError::Malformed)?,
            clocks: Clocks::restore(&volume.lags),
            journal: Journal::new(origin),
            routing: Default::default(),
            backlog: Default::default(),
            events: Default::default(),
            confirms: Default::default(),
            space: Default::default(),
            collector: Default::default(),
            is_serving: false,
            is_copying: volume.rebuilding,
        };
        store.apply_all_origins();
        Ok(store)
    }

    /// Has the tables saved. They are on disk once the log has synced as far as the result.
    pub fn snapshot(&mut self) -> u64 {
        let volume = Volume {
            id: self.me.volume,
            ordinal: self.me.ordinal,
            tables: Some(self.tables.save()),
            rebuilding: self.is_copying,
            lags: self.clocks.save(),
        };
        self.log.0.snapshot(volume.encode_to_vec().into());
        self.log.appended()
    }

    /// Saves the tables, and blocks until they are on disk.
    pub fn snapshot_now(&mut self, disk: Arc<dyn Disk>) -> io::Result<()> {
        self.snapshot();
        let job = self.poll_job().expect("a snapshot is waiting");
        self.written(Writer::new(disk).run(job)?);
        Ok(())
    }
}
