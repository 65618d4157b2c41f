//! Starting from a volume, and saving the tables to it.

use std::{collections::VecDeque, io, sync::Arc};

use prost::Message as _;
use topicmesh_log::{Disk, Limits, Log, Origin, Writer};
use topicmesh_proto::{records::Volume, v1::Member};

use super::{Shard, cluster::life::Life, storage::repair::Repair};
use crate::{Config, Dialect, Now, clocks::Clocks, tables::Tables};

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

impl Shard {
    /// Recovers the log and writes a snapshot, which blocks. `entropy` must be new on each start.
    pub fn open(
        config: Config,
        disk: Arc<dyn Disk>,
        dialect: Box<dyn Dialect>,
        entropy: u64,
        now: Now,
    ) -> Result<Self, OpenError> {
        let mut random = fastrand::Rng::with_seed(entropy);
        let limits =
            Limits { segment_bytes: config.segment_bytes(), cache_bytes: config.cache_bytes() };
        let (log, saved) = Log::open(disk.clone(), limits)?;
        let volume = match saved {
            Some(saved) => Volume::decode(saved).map_err(|_| OpenError::Malformed)?,
            None => Volume { id: random.u64(1..), ordinal: config.ordinal, ..Volume::default() },
        };
        if volume.ordinal != config.ordinal {
            return Err(OpenError::OtherShard { found: volume.ordinal, wanted: config.ordinal });
        }
        let tables = Tables::restore(&config.name, volume.tables.unwrap_or_default());
        let mut shard = Self {
            me: Member { ordinal: volume.ordinal, volume: volume.id },
            // Led by the time, so that ids sort roughly by age.
            origin: Origin((now.wall_ms() / 1000) << 32 | u64::from(random.u32(1..))),
            log,
            tables: tables.map_err(|_| OpenError::Malformed)?,
            clocks: Clocks::restore(&volume.lags),
            life: Life::new(now, volume.rebuilding),
            journal: Default::default(),
            confirms: Default::default(),
            verdicts: Default::default(),
            requests: Default::default(),
            renewals: Default::default(),
            deleters: Default::default(),
            unused_exchanges: Default::default(),
            consumers: Default::default(),
            homes: Default::default(),
            replays: Default::default(),
            lapses: Default::default(),
            roll_calls: Default::default(),
            peers: Default::default(),
            links: Default::default(),
            registry: Default::default(),
            absences: Default::default(),
            repair: Repair::new(volume.rebuilding),
            collector: Default::default(),
            space: Default::default(),
            reports: Default::default(),
            routes: Default::default(),
            counters: Default::default(),
            effects: VecDeque::new(),
            last_id: 0,
            tick_ms: 0,
            has_work: true,
            config,
            now,
            random,
            dialect,
        };
        shard.absorb_all();
        shard.snapshot();
        let job = shard.log.poll_job().expect("a snapshot is waiting");
        shard.log.written(Writer::new(disk).run(job)?);
        Ok(shard)
    }

    pub(super) fn snapshot(&mut self) {
        let volume = Volume {
            id: self.me.volume,
            ordinal: self.me.ordinal,
            tables: Some(self.tables.save()),
            rebuilding: self.repair.is_copying,
            lags: self.clocks.save(),
        };
        self.log.snapshot(volume.encode_to_vec().into());
    }
}
