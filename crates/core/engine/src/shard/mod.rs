//! The shard, and the order of its work in a turn.

mod clients;
mod cluster;
mod consumers;
mod homes;
mod inspect;
mod open;
mod storage;

use std::{collections::VecDeque, mem};

pub use cluster::links::{LinkId, PackError};
pub use open::OpenError;
use topicmesh_log::{Log, Origin, Written};
use topicmesh_proto::v1::Member;

use crate::{
    ClientEvent, ClientId, Config, Counters, Dialect, Effect, Now, clocks::Clocks, router::Routes,
    tables::Tables,
};

/// How often timeouts are looked at. Nothing on a message's way waits for it.
const TICK_MS: u64 = 50;
/// An ack can free a message for a consumer on this shard, and both should happen in one turn.
const ROUNDS_PER_TURN: usize = 4;

/// One shard of an address. Its shell runs it in turns:
///
/// 1. [`set_time`](Self::set_time);
/// 2. any inputs: publishes, requests, packs, peer messages, [`written`](Self::written);
/// 3. [`finish_turn`](Self::finish_turn), which makes one batch of the publishes, and dispatches;
/// 4. [`poll_effect`](Self::poll_effect) until there is none, and whatever the effects ask for.
///
/// The next turn is due with the next input, or at the [`deadline`](Self::deadline). A read from
/// the log that misses its cache blocks the caller. A write never does.
pub struct Shard {
    config: Config,
    now: Now,
    random: fastrand::Rng,
    dialect: Box<dyn Dialect>,
    me: Member,
    origin: Origin,
    log: Log,
    tables: Tables,
    clocks: Clocks,

    life: cluster::life::Life,
    journal: storage::write::Journal,
    confirms: clients::publish::Confirms,
    verdicts: clients::verdicts::Verdicts,
    requests: clients::requests::Requests,
    renewals: clients::renewals::Renewals,
    deleters: clients::deletes::Deleters,
    unused_exchanges: clients::unused_exchanges::UnusedExchanges,
    consumers: consumers::Consumers,
    homes: homes::Homes,
    replays: homes::replay::Replays,
    lapses: homes::lapse::Lapses,
    roll_calls: cluster::roll_call::RollCalls,
    peers: cluster::peers::Peers,
    links: cluster::links::Links,
    registry: cluster::registry::Registry,
    reports: cluster::report::Reports,
    absences: homes::takeover::Absences,
    repair: storage::repair::Repair,
    collector: storage::collect::Collector,
    space: storage::space::Space,

    routes: Routes,
    counters: Counters,
    effects: VecDeque<Effect>,
    last_id: u64,
    tick_ms: u64,
    /// There is work that should not wait for a tick.
    has_work: bool,
}

impl Shard {
    pub fn set_time(&mut self, now: Now) {
        let was_paused = now.steady_ms > self.now.steady_ms + 20 * TICK_MS;
        self.now = now;
        if was_paused {
            // The silence was ours, and says nothing about the peers.
            self.peers.excuse(now);
            self.absences.keep_calm(now);
        }
    }

    pub fn finish_turn(&mut self) {
        self.seal();
        if self.now.steady_ms >= self.tick_ms {
            self.tick_ms = self.now.steady_ms + TICK_MS;
            self.tick();
        }
        self.has_work = false;
        self.repair();
        self.advance_life();
        self.wake_queues();
        let has_more_to_replay = self.replay();
        for _ in 0..ROUNDS_PER_TURN {
            self.peers.pass_barriers(&self.tables.applied);
            self.advance_requests();
            self.send_flows();
            self.serve_asks();
            self.advance_roll_call();
            self.run_queues();
            if !mem::take(&mut self.has_work) {
                break;
            }
        }
        self.has_work = has_more_to_replay
            || self.homes.has_work()
            || self.consumers.has_work()
            || self.roll_calls.has_work();
        self.write_progress();
        self.send_statuses();
        self.effects.extend(self.log.poll_job().map(Effect::Write));
    }

    fn tick(&mut self) {
        self.drop_silent_peers();
        self.wake_stalled_consumers();
        self.choose_relays();
        self.measure_disk();
        self.requests.nudge();
        self.renewals.forget_old(self.now);
        if self.is_serving() {
            self.expire_verdicts();
            self.keep_members();
            self.take_over();
            self.reconcile();
            self.call_for_lapses();
            self.call_for_exchanges();
            self.bound_dead_letters();
            self.check_standing();
        }
        // A shard that is catching up may need the room of what it had before.
        self.collect();
        self.report();
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When the next turn is due if no input comes, in [`Now::steady_ms`].
    pub fn deadline(&self) -> u64 {
        match self.has_work {
            true => self.now.steady_ms,
            false => self.homes.deadline().unwrap_or(u64::MAX).min(self.tick_ms),
        }
    }

    /// The result of an [`Effect::Write`].
    pub fn written(&mut self, written: Written) {
        self.log.written(written);
        self.has_work = true;
        self.update_confirmed();
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    fn tell(&mut self, client: ClientId, event: ClientEvent) {
        self.effects.push_back(Effect::Client { client, event });
    }

    /// For consumers, asks, links, sessions and calls. Never 0.
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
