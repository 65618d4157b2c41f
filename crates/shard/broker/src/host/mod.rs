//! The task that owns the shard, and runs it in turns.

mod alarm;
mod callers;
mod guarded;
mod handle;
mod latency;

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use tokio::{sync::mpsc, task::coop, time::sleep_until};
use topicmesh_admin::HALTED;
use topicmesh_engine::{ClientId, Effect, Phase, Shard};
use topicmesh_log::Written;

use self::{alarm::Alarm, guarded::Misses};
use self::{callers::Callers, handle::Errand};
pub use self::{
    callers::{Caller, Until},
    guarded::GuardedShard,
    handle::{Handle, Unavailable, scan_all_queues, scan_queues, with_ages},
    latency::Latency,
};
use crate::{
    Broker, accept::Arrival, accounts::Account, clock::Clock, connections::Connections,
    peers::Sessions, registry, storage::DiskWork, traces::Tracer,
};
use topicmesh_log::ReadDone;

const UPKEEP_MS: u64 = 500;
/// The shard hands over in about three seconds. Whatever keeps it longer, a crash is safe too.
const STOP_MS: u64 = 9000;
/// How long clients then get to finish their handshakes, and to read why they were closed.
const FAREWELL_MS: u64 = 5000;
/// A disk that takes this long over one job makes the shard unready, and then counts as failed, so
/// that the other shards take over.
const SLOW_DISK_MS: u64 = 10_000;
const STUCK_DISK_MS: u64 = 30_000;

pub struct Host {
    pub shard: GuardedShard,
    pub connections: Connections,
    pub sessions: Sessions,
    pub latency: Latency,
    /// The time of this turn.
    pub now_ms: u64,
    callers: Callers,
    pub disk: DiskWork,
    pub tracer: Option<Tracer>,
    broker: Arc<Broker>,
    clock: Clock,
    upkeep_ms: u64,
    logged_block: bool,
    logged_halt: Option<String>,
    state: State,
}

enum State {
    Running,
    /// It serves, but is unready, so that load balancers turn away before it stops.
    Leaving,
    Stopping {
        until_ms: u64,
    },
    Failed(anyhow::Error),
}

impl Host {
    pub fn new(
        shard: Shard,
        connections: Connections,
        disk: DiskWork,
        broker: Arc<Broker>,
        clock: Clock,
        tracer: Option<Tracer>,
    ) -> Self {
        Self {
            shard: GuardedShard(shard, Misses::default()),
            connections,
            sessions: Sessions::default(),
            latency: Latency::new(),
            now_ms: 0,
            callers: Callers::default(),
            disk,
            tracer,
            broker,
            clock,
            upkeep_ms: 0,
            logged_block: false,
            logged_halt: None,
            state: State::Running,
        }
    }

    /// Returns once the shard has stopped, or cannot go on.
    pub async fn run(self, errands: mpsc::Receiver<Errand>) -> anyhow::Result<()> {
        self.broker.host.open();
        // tokio would make sockets look empty after 128 operations. We yield after each turn.
        coop::unconstrained(self.take_turns(errands)).await
    }

    async fn take_turns(mut self, mut queue: mpsc::Receiver<Errand>) -> anyhow::Result<()> {
        let mut timer = pin!(sleep_until(self.clock.instant(0)));
        let (mut timer_ms, mut errands, woken) = (0, Vec::new(), self.connections.woken());
        let mut alarm = Alarm::new()?;
        loop {
            let started = Instant::now();
            self.turn(started, &mut errands);
            let end_ms = match self.state {
                State::Running | State::Leaving => u64::MAX,

                State::Stopping { until_ms } => until_ms,
                State::Failed(error) => return Err(error),
            };
            if end_ms <= self.now_ms {
                return Ok(());
            }
            let deadlines = [self.shard.deadline(), self.connections.deadline(&self.shard), end_ms];
            let deadline_ms = deadlines.into_iter().fold(self.upkeep_ms, u64::min);
            let is_busy = deadline_ms <= self.now_ms || !queue.is_empty();
            if is_busy {
                // Lets tokio poll the sockets, and run the other tasks.
                tokio::task::yield_now().await;
            } else if deadline_ms < timer_ms || timer.is_elapsed() {
                // A timer that is early only costs an empty turn, so it is not moved for each one.
                timer_ms = deadline_ms;
                timer.as_mut().reset(self.clock.instant(timer_ms));
            }
            if let Some(wait_us) = self.shard.wait_us().filter(|_| !is_busy) {
                alarm.ring_by(started + Duration::from_micros(wait_us + 1))?;
            }
            poll_fn(|cx| {
                let is_asked = queue.poll_recv_many(cx, &mut errands, Handle::CAPACITY).is_ready();
                let is_due = alarm.poll_ring(cx).is_ready()
                    || is_busy
                    || is_asked
                    || woken.poll_any(cx).is_ready()
                    || timer.as_mut().poll(cx).is_ready();
                if is_due { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    /// Whatever arrives during one turn shares the next one's batch, so load makes batches grow.
    fn turn(&mut self, started: Instant, errands: &mut Vec<Errand>) {
        let now = self.clock.now();
        self.now_ms = now.steady_ms;
        self.shard.0.set_time(now);
        errands.drain(..).for_each(|errand| errand(self));
        if self.upkeep_ms <= self.now_ms {
            self.upkeep_ms = self.now_ms + UPKEEP_MS;
            self.connections.upkeep(&mut self.shard.0, self.now_ms);
            self.callers.forget_departed(&mut self.shard.0);
            self.watch_disk();
            self.log_halt();
        }
        // A client that the errands have closed must not be read first.
        self.apply_effects();
        self.connections.receive(&mut self.shard.0, self.now_ms);
        self.shard.0.finish_turn();
        self.apply_effects();
        self.connections.respond(&mut self.shard.0, self.now_ms);
        self.apply_effects();
        self.callers.release_waits(&self.shard);
        self.latency.follow_confirms(&self.shard, started);
        self.tracer.iter_mut().for_each(|tracer| tracer.follow_confirms(&self.shard));
        self.log_blocking();
    }

    pub fn apply_effects(&mut self) {
        while let Some(effect) = self.shard.0.poll_effect() {
            let (shard, now_ms) = (&mut self.shard.0, self.now_ms);
            match effect {
                Effect::Write(job) => self.disk.write(job),
                Effect::Read(job) => self.disk.read(job),
                Effect::Send { ordinal, message } => self.sessions.send(ordinal, message, shard),
                Effect::DropPeer { ordinal } => self.sessions.end(ordinal),
                Effect::Registry { call, request } => {
                    tokio::spawn(registry::call(self.broker.clone(), call, request));
                }
                Effect::Client { client, event } => {
                    if let Some(event) = self.connections.handle_event(client, event, shard) {
                        self.callers.handle_event(client, event);
                    }
                }
                Effect::CloseClients { reason } => {
                    self.connections.close_clients(reason, shard, now_ms);
                    self.callers = Callers::default();
                    self.latency.forget_publishes(shard);
                    self.tracer.iter_mut().for_each(Tracer::forget_publishes);
                }
                Effect::CloseLinks => self.connections.close_forwarders(shard, now_ms),
                Effect::Halt { reason } => self.state = State::Failed(anyhow!(reason)),
                Effect::Stopped => {
                    self.broker.stopped.cancel();
                    self.end_by(now_ms + FAREWELL_MS);
                }
                Effect::Trace(step) => self.tracer.iter_mut().for_each(|it| it.note(&step)),
            }
        }
    }

    /// Has all that the shard holds written down. Gives what to wait for, unless it lacks
    /// something.
    pub fn save(&mut self) -> Option<Until> {
        self.shard.0.save().map(Until::Synced)
    }

    pub fn admit(&mut self, arrival: Arrival) {
        self.connections.admit(arrival, &mut self.shard.0, self.now_ms);
    }

    /// `account` is the one whose password the client gave, if any.
    pub fn answer_login(&mut self, id: ClientId, account: Option<Arc<Account>>) {
        self.connections.answer_login(id, account, &mut self.shard.0, self.now_ms);
    }

    /// Gives how many clients have this number.
    pub fn close_client(&mut self, number: u64, reason: &str) -> u64 {
        self.connections.close_client(number, reason, &mut self.shard.0, self.now_ms)
    }

    pub fn written(&mut self, result: io::Result<Written>, took: Duration) {
        self.disk.finish(None);
        self.latency.fsync.observe(took.as_secs_f64());
        match result {
            Ok(written) => self.shard.0.written(written),
            Err(error) => self.fail_disk(error),
        }
    }

    pub fn read_done(&mut self, done: ReadDone) {
        self.disk.finish(Some(done.id()));
        self.shard.0.read_done(done);
    }

    fn watch_disk(&mut self) {
        self.disk.pass(UPKEEP_MS);
        if self.disk.longest_ms() >= STUCK_DISK_MS {
            self.fail_disk(format!("the disk has not answered for {} s", STUCK_DISK_MS / 1000));
        }
    }

    fn fail_disk(&mut self, cause: impl Display) {
        let remedy = "nothing unwritten was confirmed; check the volume, and restart";
        self.state = State::Failed(anyhow!("cannot write the log: {cause}; {remedy}"));
    }

    pub fn leave(&mut self) {
        if let State::Running = self.state {
            self.state = State::Leaving;
        }
    }

    /// For when the shard has stopped, and no client is left.
    pub fn exit(&mut self) {
        self.end_by(0);
    }

    fn end_by(&mut self, time_ms: u64) {
        if let State::Stopping { until_ms } = &mut self.state {
            *until_ms = time_ms.min(*until_ms);
        }
    }

    pub fn stop(&mut self) {
        if let State::Running | State::Leaving = self.state {
            self.state = State::Stopping { until_ms: self.now_ms + STOP_MS };
            self.shard.0.stop();
        }
    }

    /// Why clients should not be sent here, if there is a reason.
    pub fn unreadiness(&self) -> Option<String> {
        let waited_ms = self.disk.longest_ms();
        if waited_ms >= SLOW_DISK_MS {
            return Some(format!("has waited {} s for its disk", waited_ms / 1000));
        }
        if let State::Leaving = self.state {
            return Some("is about to stop".into());
        }
        let phase = Some(self.shard.phase()).filter(|&phase| phase != Phase::Serving)?;
        let status = self.shard.status();
        Some(match (status.halted, status.waiting_for) {
            (Some(why), _) if !status.is_foreign => format!("{HALTED}{why}"),
            (_, Some(what)) => format!("is {}, and waits for {what}", phase.name()),
            (_, None) => format!("is {}", phase.name()),
        })
    }

    fn log_halt(&mut self) {
        let is_serving = self.shard.phase() == Phase::Serving;
        let halt = if is_serving { None } else { self.shard.status().halted };
        if let Some(why) = halt.as_ref().filter(|_| halt != self.logged_halt) {
            tracing::error!("this shard cannot go on by itself: {why}");
        }
        self.logged_halt = halt;
    }

    fn log_blocking(&mut self) {
        let blocked = self.shard.blocked();
        if std::mem::replace(&mut self.logged_block, blocked.is_some()) != blocked.is_some() {
            match blocked {
                Some(reason) => tracing::warn!(%reason, "publishers are blocked"),
                None => tracing::info!("publishers are no longer blocked"),
            }
        }
    }
}
