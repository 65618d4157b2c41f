//! What the clients of one run share.

use std::{
    sync::{Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use tokio::sync::{Notify, Semaphore, watch};

use super::{Progress, Workload, body::Body, client::Client};
use crate::{Endpoint, History, client::Error};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
const RECONNECT_HEARTBEAT_SECONDS: u16 = 3;
const RECONNECT_LOGIN_DEADLINE: Duration = Duration::from_secs(10);
/// Stays under any listener's backlog.
const CONCURRENT_LOGINS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Preparing,
    Publishing,
    Draining,
    Closing,
    Over,
}

pub(super) struct Run {
    pub(super) workload: Workload,
    pub(super) body: Body,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) released: watch::Sender<bool>,
    /// By publisher, rung when its next message is due.
    pub(super) due: Vec<Notify>,
    pub(super) started: OnceLock<Instant>,
    logins: Semaphore,
    tally: Mutex<Tally>,
}

/// Locked once for each read from a socket, not for each message.
pub(super) struct Tally {
    pub(super) history: History,
    pub(super) progress: Progress,
    pub(super) delivery_micros: Histogram<u64>,
    pub(super) confirm_micros: Histogram<u64>,
    pub(super) last_confirm_micros: u64,
    pub(super) last_delivery_micros: u64,
    /// Starts at random, so that another run's messages show as unexpected.
    pub(super) next_publisher: u32,
    pub(super) steps_prepared: usize,
    pub(super) closed: bool,
    pub(super) publishers_done: usize,
    /// The latest error that a client got over by reconnecting.
    pub(super) last_error: Option<String>,
}

impl Run {
    pub(super) fn new(workload: Workload) -> Self {
        const DAY_MICROS: u64 = 86_400_000_000;
        let histogram = || Histogram::new_with_max(DAY_MICROS, 3).expect("the bounds are valid");
        let mut history = History::default();
        let delivered = (0..workload.subscriptions).map(|_| history.subscribe()).map(|_| 0);
        let tally = Tally {
            progress: Progress { delivered: delivered.collect(), ..Progress::default() },
            history,
            delivery_micros: histogram(),
            confirm_micros: histogram(),
            last_confirm_micros: 0,
            last_delivery_micros: 0,
            next_publisher: fastrand::u32(..1_000_000) * 1000,
            steps_prepared: 0,
            closed: false,
            publishers_done: 0,
            last_error: None,
        };
        Self {
            body: Body::new(workload.size_bytes),
            phase: watch::Sender::new(Phase::Preparing),
            released: watch::Sender::new(false),
            due: (0..workload.publishers).map(|_| Notify::new()).collect(),
            started: OnceLock::new(),
            logins: Semaphore::new(CONCURRENT_LOGINS),
            tally: Mutex::new(tally),
            workload,
        }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no client has panicked")
    }

    /// Time since publishing began.
    pub(super) fn now_micros(&self) -> u64 {
        self.started.get().map_or(0, |started| started.elapsed().as_micros() as u64)
    }

    pub(super) fn advance(&self, next: Phase) {
        self.phase.send_modify(|phase| *phase = next.max(*phase));
    }

    pub(super) fn has_reached(&self, phase: Phase) -> bool {
        *self.phase.borrow() >= phase
    }

    pub(super) async fn reached(&self, phase: Phase) {
        // Cannot fail, since we hold the sender.
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    /// Runs a client's session on endpoint `first`, and after errors on the following ones if the
    /// workload reconnects.
    pub(super) async fn with_connection<C: Client>(
        &self,
        endpoints: &[Endpoint],
        first: usize,
        mut session: impl AsyncFnMut(C) -> Result<(), Error>,
    ) -> anyhow::Result<()> {
        for endpoint in endpoints.iter().cycle().skip(first % endpoints.len()) {
            let result = async { session(self.open(endpoint).await?).await };
            let Err(error) = result.await else { break };
            anyhow::ensure!(self.workload.reconnect, "{endpoint}: {error}");
            {
                let mut tally = self.tally();
                tally.progress.reconnects += 1;
                tally.last_error = Some(format!("{endpoint}: {error}"));
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
        Ok(())
    }

    async fn open<C: Client>(&self, endpoint: &Endpoint) -> Result<C, Error> {
        let _permit = self.logins.acquire().await;
        let (heartbeat, deadline) = match self.workload.reconnect {
            true => (RECONNECT_HEARTBEAT_SECONDS, RECONNECT_LOGIN_DEADLINE),
            false => (0, self.workload.patience),
        };
        let opened = tokio::time::timeout(deadline, C::open(endpoint, heartbeat)).await;
        opened.map_err(|_| Error::Silent)?
    }
}
