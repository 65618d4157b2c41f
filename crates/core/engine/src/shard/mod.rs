//! The shard: its parts, and the order of their work in a turn.
//!
//! It decides nothing itself. Each input goes to one part, and what that has to tell the others is
//! handed on before anything else happens.

mod catalog;
mod clients;
mod events;
mod inspect;
mod peers;
mod phases;

use std::sync::Arc;

use topicmesh_log::{Disk, Written};

use crate::{
    Config, Dialect, Effect, Now, OpenError,
    base::Base,
    cluster::{Cluster, InForce},
    consumers::Consumers,
    homes::{Awaited, Homes},
    intake::Intake,
    life::Life,
    migration,
    outbox::Outbox,
    publishers::Publishers,
    recovery::Recovery,
    requests::{Parts, Requests},
    store::{InUse, Store},
    subscriptions::{Remarks, Subscriptions},
    topology::Topology,
    trace::{Publishes, Step},
    views::Views,
};
use topicmesh_log::ReadDone;

/// How often timeouts are looked at. Nothing on a message's way waits for it.
const TICK_MS: u64 = 50;
/// A wall clock that has moved by more than this against the steady one has been set.
const CLOCK_STEP_MS: u64 = 50;
/// A turn goes on until nothing is woken, which takes a few rounds. Time stands still meanwhile, so
/// past this many the rest waits for the next turn, where timeouts can end it.
const MAX_ROUNDS: usize = 64;

/// One shard of an address. Its shell runs it in turns:
///
/// 1. [`set_time`](Self::set_time);
/// 2. any inputs: publishes, requests, packs, peer messages, [`written`](Self::written);
/// 3. [`finish_turn`](Self::finish_turn), which makes one batch of the publishes, and dispatches;
/// 4. [`poll_effect`](Self::poll_effect) until there is none, and whatever the effects ask for.
///
/// The next turn is due with the next input, at the [`deadline`](Self::deadline), or after
/// [`wait_us`](Self::wait_us). Neither a write nor a read holds up the caller: what is not in memory
/// is waited for by those who need it.
pub struct Shard {
    base: Base,
    intake: Intake,
    recovery: Recovery,
    views: Views,
    topology: Topology,
    subscriptions: Subscriptions,
    homes: Homes,
    consumers: Consumers,
    publishers: Publishers,
    requests: Requests,
    life: Life,
    tick_ms: u64,
    /// The wall clock less the steady one, as the queues' timers take it to be.
    wall_offset_ms: i64,
    /// An input has come since the last turn, or that turn was cut short.
    is_turn_due: bool,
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
        let (config, random) = (Arc::new(config), fastrand::Rng::with_seed(entropy));
        let (mut store, stance) = Store::open(config.clone(), disk.clone(), dialect, random, now)?;
        migration::find_members(&mut store);
        let cluster = Cluster::new(config.clone(), &mut store, stance, now);
        let outbox = Outbox::new(config.ordinal, config.traces);
        let mut shard = Self {
            base: Base { config, now, outbox, store, cluster },
            intake: Intake::default(),
            recovery: Recovery::default(),
            views: Views::default(),
            topology: Topology::default(),
            subscriptions: Subscriptions::default(),
            homes: Homes::default(),
            consumers: Consumers::default(),
            publishers: Publishers::default(),
            requests: Requests::default(),
            life: Life::default(),
            tick_ms: 0,
            wall_offset_ms: 0,
            is_turn_due: true,
        };
        shard.life.begin_phase(now);
        shard.hand_on();
        if let Some(record) = shard.base.store.unknown_record() {
            return Err(OpenError::Unknown(record));
        }
        shard.base.store.snapshot_now(disk)?;
        Ok(shard)
    }

    pub fn config(&self) -> &Config {
        &self.base.config
    }

    pub fn set_time(&mut self, now: Now) {
        let was_paused = now.steady_ms > self.base.now.steady_ms + 20 * TICK_MS;
        let offset_ms = now.wall_ms().wrapping_sub(now.steady_ms) as i64;
        if offset_ms.abs_diff(self.wall_offset_ms) > CLOCK_STEP_MS {
            self.wall_offset_ms = offset_ms;
            self.homes.follow_clock();
        }
        self.base.now = now;
        self.base.store.set_time(now);
        self.base.cluster.set_time(now, was_paused);
    }

    /// The result of an [`Effect::Write`].
    pub fn written(&mut self, written: Written) {
        self.base.store.written(written);
        self.base.cluster.follow_disk(&mut self.base.store);
        self.homes.signal(Awaited::Room);
        self.homes.signal(Awaited::Copies);
        self.end_input();
    }

    /// For a backup: saves the tables, and gives the count for [`is_saved`](Self::is_saved). `None`
    /// while a part of the log is missing.
    pub fn save(&mut self) -> Option<u64> {
        self.seal();
        self.is_turn_due = true;
        self.base.store.is_whole().then(|| self.base.store.snapshot())
    }

    pub fn is_saved(&self, count: u64) -> bool {
        count <= self.base.store.log().synced()
    }

    /// The result of an [`Effect::Read`].
    pub fn read_done(&mut self, done: ReadDone) {
        let read = done.id();
        self.base.store.finish_read(done);
        self.homes.follow_read(read);
        self.consumers.follow_read(read, &mut self.base.outbox);
        self.end_input();
    }

    pub fn finish_turn(&mut self) {
        self.seal();
        let is_tick = self.base.now.steady_ms >= self.tick_ms;
        self.admit();
        if is_tick {
            self.tick_ms = self.base.now.steady_ms + TICK_MS;
            self.tick();
        }
        self.repair();
        self.base.cluster.peers_mut().pass_barriers(&self.base.store.tables().applied);
        self.advance_life();
        self.intake.pull(is_tick, &mut self.base);
        self.views.advance(is_tick, &mut self.base);
        self.topology.lead(false, &mut self.base);
        self.hand_on();
        self.base.store.set_slowest_peer_ms(self.base.cluster.peers().slowest_ms());
        self.homes.begin_turn(&mut self.base);
        self.hand_on();
        self.homes.replay(&mut self.base);
        let is_settled = (0..MAX_ROUNDS).any(|_| !self.run_round());
        self.homes.write_checkpoints(&mut self.base);
        self.hand_on();
        for batch in self.base.store.sealed.drain(..) {
            self.base.outbox.trace(|| Step::Published(Publishes(batch)));
        }
        self.send_statuses();
        if let Some(job) = self.base.store.poll_job() {
            self.base.outbox.push(Effect::Write(job));
        }
        self.is_turn_due = !is_settled;
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.base.outbox.poll_effect().or_else(|| self.base.store.poll_read().map(Effect::Read))
    }

    /// When the next turn is due if no input comes, in [`Now::steady_ms`].
    pub fn deadline(&self) -> u64 {
        let has_work = self.is_turn_due
            || self.base.outbox.has_local_mail()
            || self.homes.has_work()
            || self.consumers.has_work();
        match has_work {
            true => self.base.now.steady_ms,
            false => self.homes.deadline().unwrap_or(u64::MAX).min(self.tick_ms),
        }
    }

    /// How soon a turn is due for a pack or an fsync that [waits for more](crate::Pace).
    pub fn wait_us(&self) -> Option<u64> {
        let Base { store, cluster, .. } = &self.base;
        store.sync_wait_us().into_iter().chain(cluster.pack_wait_us(store)).min()
    }

    /// Makes a batch of the publishes so far, and routes it.
    fn seal(&mut self) {
        self.base.store.seal();
        self.hand_on();
    }

    /// Takes requests, acks and deliveries as far as they go, in the order in which one leads to the
    /// next. Gives whether that has woken a request or an ask that was waiting.
    fn run_round(&mut self) -> bool {
        self.base.cluster.peers_mut().pass_barriers(&self.base.store.tables().applied);
        self.topology.settle(&mut self.base);
        self.hand_on();
        self.requests.begin_round();
        self.advance_requests();
        self.consumers.send_flows(&mut self.base.read_only());
        self.hand_on();
        self.homes.serve_waiting_asks(&mut self.base);
        self.hand_on();
        self.homes.advance_lapses(&mut self.base);
        self.hand_on();
        for id in self.homes.take_due() {
            self.homes.run(id, &mut self.base);
            self.hand_on();
        }
        self.requests.is_woken() || self.homes.has_woken_asks()
    }

    fn advance_requests(&mut self) {
        while self.requests.step(&mut Parts {
            consumers: &mut self.consumers,
            listing: self.subscriptions.listing(),
            base: &mut self.base,
        }) {
            self.hand_on();
        }
    }

    fn tick(&mut self) {
        let base = &mut self.base;
        base.cluster.end_silent_sessions(self.recovery.busy_session(base.now), &mut base.outbox);
        base.cluster.check_peers_disks();
        if let Some(job) = base.store.watch_disk() {
            base.outbox.push(Effect::Write(job));
        }
        let settled = base.tables().settled;
        base.cluster.raise_in_force(InForce { spread: settled, settled });
        base.outbox.note_rates(base.now);
        self.requests.tick(base);
        self.hand_on();
        self.consumers.wake_stalled(&mut self.base.outbox);
        self.consumers.time_out(self.base.now, &mut self.base.outbox);
        if self.base.config.checks_invariants {
            self.consumers.check_invariants();
        }
        if self.base.cluster.is_serving() {
            self.tick_serving();
        }
        // A shard that is catching up may need the room of what it had before.
        self.collect();
        let is_surplus = !self.base.cluster.membership().has_place(self.base.config.ordinal);
        let draining = self.life.waiting_for().filter(|_| is_surplus).unwrap_or_default().into();
        let halted = self.halted().unwrap_or_default();
        self.subscriptions.report(Remarks { draining, halted }, &mut self.base);
    }

    fn tick_serving(&mut self) {
        let base = &mut self.base;
        self.publishers.expire_verdicts(base);

        if self.subscriptions.begin_round(base) {
            self.topology.lead(true, base);
            self.subscriptions.reconcile(base);
        }
        self.hand_on();
        self.subscriptions.make_calls(&mut self.base);
        self.homes.begin_lapses(&mut self.base);
        self.homes.signal(Awaited::Room);
        self.homes.signal(Awaited::Copies);
        self.homes.bound_ids(&self.base);
        let yielded_bytes = self.base.store.bound_retention(self.base.cluster.is_leading());
        self.base.outbox.count().retention_yielded_bytes += yielded_bytes;
        self.publishers.bound_dead_letters(&mut self.base);
        self.hand_on();
        if let Some(phase) = self.life.must_stop_serving(&self.recovery, &self.base) {
            self.enter(phase);
        }
    }

    /// Tells the store what the other parts still need of the log.
    fn collect(&mut self) {
        let stable = self.base.store.is_plan_due().then(|| self.recovery.stable(&mut self.base));
        let Base { store, cluster, .. } = &mut self.base;
        if let Some(stable) = stable {
            store.plan_sweep(&InUse {
                stable,
                written: cluster.progress(store).written_by_all(),
                is_one_away: cluster.membership().empty_places().next().is_some(),
                may_be_listed: &|id| self.subscriptions.listing().may_have(id, cluster.registry()),
                pending: self.homes.unsaved().collect(),
            });
        }
        let basis = store.sweep_awaits();
        store.collect(basis.is_some_and(|basis| cluster.progress(store).is_committed(basis)));
    }

    fn send_statuses(&mut self) {
        let only_stores = self.homes.is_empty() && self.consumers.is_empty();
        self.base.cluster.send_statuses(only_stores, &self.base.store, &mut self.base.outbox);
    }
}
