//! Starting from a volume, and saving the tables to it.

use std::{io, sync::Arc};

use prost::Message as _;
use topicmesh_log::{Disk, Limits, Log, Origin, Writer};
use topicmesh_proto::{
    records::{Stance, Volume},
    v1::Member,
    version1,
};

use super::{Clocks, Journal, Reader, Store};
use crate::{Config, Dialect, Now, Position, position::Vector, tables::Tables};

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
    #[error(
        "record {0} is not one that this release knows, and nothing after it was applied; run the \
         release that wrote it"
    )]
    Unknown(Position),
}

impl Store {
    /// Recovers the log and the last snapshot. What the log holds beyond that is applied as the
    /// events are polled. Also gives what the shard had agreed to about views.
    pub fn open(
        config: Arc<Config>,
        disk: Arc<dyn Disk>,
        dialect: Box<dyn Dialect>,
        mut random: fastrand::Rng,
        now: Now,
    ) -> Result<(Self, Stance), OpenError> {
        let limits =
            Limits { segment_bytes: config.segment_bytes(), cache_bytes: config.cache_bytes() };
        let (mut log, saved) = Log::open(disk, limits)?;
        let mut volume = match saved {
            Some(saved) => Volume::decode(saved).map_err(|_| OpenError::Malformed)?,
            None => Volume { id: random.u64(1..), ordinal: config.ordinal, ..Volume::default() },
        };
        let mut stance = Stance::decode(log.note().clone()).map_err(|_| OpenError::Malformed)?;
        if config.is_restored {
            // It has the records and nothing else of the member that it was, so an address is
            // founded on it.
            (volume.id, volume.ordinal, volume.claim) = (random.u64(1..), config.ordinal, 0);
            stance = Stance { lineage: stance.lineage, ..Stance::default() };
        } else if volume.ordinal != config.ordinal {
            return Err(OpenError::OtherShard { found: volume.ordinal, wanted: config.ordinal });
        }
        stance.doubtful |= log.may_lack_ends();
        if ![0, config.claim].contains(&volume.claim) && config.claim != 0 {
            tracing::warn!("this volume is under a new claim, so it joins as a new member");
            (volume.id, stance.is_member, stance.promise) = (random.u64(1..), false, None);
        }
        log.set_note_for_snapshot(stance.encode_to_vec().into());
        let is_old = volume.tables.is_none() && !log.ends().is_empty();
        let old_tables = is_old.then(|| version1::Tables::decode(volume.old_tables).map(Box::new));
        let old_tables = old_tables.transpose().map_err(|_| OpenError::Malformed)?;
        let mut tables = Tables::restore(&config.name, volume.tables.unwrap_or_default())
            .map_err(|_| OpenError::Malformed)?;
        old_tables.iter().for_each(|old| tables.applied = Vector::from_proto(&old.applied));
        let origin = new_origin(now, &mut random);
        let mut store = Self {
            claim: if config.claim == 0 { volume.claim } else { config.claim },
            config,
            dialect,
            now,
            me: Member { ordinal: volume.ordinal, volume: volume.id },
            origin,
            random,
            log: Reader::new(log),
            clocks: Clocks::restore(&volume.lags, tables.applied.clone(), now),
            tables,
            old_tables,
            pace: Default::default(),
            is_converting: false,
            journal: Journal::new(origin),
            routing: Default::default(),
            backlog: Default::default(),
            events: Default::default(),
            confirms: Default::default(),
            space: Default::default(),
            collector: Default::default(),
            retention: Default::default(),
            is_serving: false,
            sealed: Vec::new(),
            is_copying: volume.rebuilding && !is_old,
            own_era: volume.own_era,
            fallback: volume.fallback,
        };
        store.apply_all_origins();
        store.check_disk();
        Ok((store, stance))
    }

    /// The first record that this release does not know, if it has met one.
    pub fn unknown_record(&self) -> Option<Position> {
        self.backlog.unknown
    }

    /// Leaves an origin that a view has closed.
    pub fn begin_origin(&mut self) {
        self.seal();
        self.origin = new_origin(self.now, &mut self.random);
        (self.journal, self.confirms) = (Journal::new(self.origin), Default::default());
    }

    /// Has the tables saved. They are on disk once the log has synced as far as the result.
    pub fn snapshot(&mut self) -> u64 {
        let volume = Volume {
            id: self.me.volume,
            ordinal: self.me.ordinal,
            claim: self.claim,
            tables: self.old_tables.is_none().then(|| self.tables.save()),
            old_tables: self.old_tables.iter().flat_map(|old| old.encode_to_vec()).collect(),
            rebuilding: self.is_copying,
            own_era: self.own_era,
            fallback: self.fallback.clone(),
            lags: self.clocks.save(),
        };
        self.log.inner.snapshot(volume.encode_to_vec().into());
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

/// Led by the time, so that origins sort roughly by age.
fn new_origin(now: Now, random: &mut fastrand::Rng) -> Origin {
    Origin((now.wall_ms() / 1000) << 32 | u64::from(random.u32(1..)))
}
