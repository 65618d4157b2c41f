//! Drives a workload against a broker, through the history checker.

mod body;
mod client;
mod consumer;
mod publisher;
mod report;
mod run;
mod topology;
mod workload;

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
pub use client::Client;

pub use report::{Latency, Progress, Report};
use run::{Phase, Run, Tally};
use tokio::task::{JoinSet, LocalSet};
pub use workload::{Protocol, QueueType, Workload};

use crate::client::{Connection, Link};

const POLL_PERIOD: Duration = Duration::from_millis(10);

/// A running workload. All its clients share one thread of their own, and its methods block.
/// Dropping it cuts every connection.
pub struct Load {
    run: Arc<Run>,
    clients: Option<JoinHandle<anyhow::Result<()>>>,
}

impl Load {
    /// Runs a workload that has a number of messages or a duration.
    pub fn run(workload: Workload) -> anyhow::Result<Report> {
        Self::start(workload)?.finish()
    }

    /// Declares the queues, connects the clients, and returns as publishing begins.
    pub fn start(workload: Workload) -> anyhow::Result<Self> {
        match workload.protocol {
            Protocol::Amqp091 => Self::start_with::<Connection>(workload),
            Protocol::Amqp10 => Self::start_with::<Link>(workload),
        }
    }

    /// As [`start`](Self::start), with any client.
    pub fn start_with<C: Client>(workload: Workload) -> anyhow::Result<Self> {
        workload.validate()?;
        let run = Arc::new(Run::new(workload));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let shared = run.clone();
        let clients = thread::Builder::new().name("load".to_owned()).spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                tokio::select! {
                    result = drive::<C>(shared.clone()) => result,
                    () = shared.reached(Phase::Over) => Ok(()),
                }
            })
        })?;
        let mut load = Self { run, clients: Some(clients) };
        let workload = &load.run.workload;
        let clients = workload.publishers + workload.subscriptions * workload.consumers;
        load.require("the clients to connect", |tally| tally.steps_prepared == clients)?;

        load.run.started.get_or_init(Instant::now);
        load.run.advance(Phase::Publishing);
        if let Some(rate) = load.run.workload.rate {
            let run = load.run.clone();
            thread::spawn(move || publisher::pace(&run, rate));
        }
        Ok(load)
    }

    pub fn progress(&self) -> Progress {
        self.run.tally().progress.clone()
    }

    /// Waits for a condition, and fails if the load does or if nothing happens any more.
    pub fn wait_until(&mut self, condition: impl Fn(&Progress) -> bool) -> anyhow::Result<()> {
        self.require("progress", |tally| condition(&tally.progress))
    }

    /// Connects the consumers of the held subscriptions.
    pub fn release(&self) {
        self.run.released.send_replace(true);
    }

    /// Ends publishing early. What was sent is still confirmed and delivered.
    pub fn stop_publishing(&self) {
        self.run.advance(Phase::Draining);
    }

    /// Returns [`stop_publishing`](Self::stop_publishing) in a form that another thread can keep.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let run = self.run.clone();
        move || run.advance(Phase::Draining)
    }

    /// Lets publishing end, waits for every confirmed message to arrive, and removes the queues.
    /// Messages that never arrive are no error: they are in the report's verdict.
    pub fn finish(mut self) -> anyhow::Result<Report> {
        let Workload { messages, duration, publishers, .. } = self.run.workload;
        if messages.is_none() && duration.is_none() {
            self.stop_publishing();
        }
        self.require("confirms", |tally| tally.publishers_done == publishers)?;
        self.stop_publishing();
        self.release();
        if self.wait(|tally| tally.history.is_complete())? {
            self.run.advance(Phase::Closing);
            self.require("the clients to close", |tally| tally.closed)?;
        }
        Ok(Report::new(&self.run.tally()))
    }

    fn require(&mut self, what: &str, condition: impl Fn(&Tally) -> bool) -> anyhow::Result<()> {
        if self.wait(condition)? {
            return Ok(());
        }
        let tally = self.run.tally();
        let Progress { sent, confirmed, delivered, .. } = &tally.progress;
        let error = tally.last_error.as_ref().map(|error| format!("; last error: {error}"));
        bail!(
            "nothing happened for {:?} while waiting for {what} \
             ({sent} sent, {confirmed} confirmed, {delivered:?} delivered){}",
            self.run.workload.patience,
            error.unwrap_or_default()
        )
    }

    /// Returns false if patience ran out.
    fn wait(&mut self, condition: impl Fn(&Tally) -> bool) -> anyhow::Result<bool> {
        let (mut last_activity, mut since) = (0, Instant::now());
        loop {
            let ended = self.clients.as_ref().is_none_or(JoinHandle::is_finished);
            let activity = {
                let tally = self.run.tally();
                if condition(&tally) {
                    return Ok(true);
                }
                let progress = &tally.progress;
                let answers = progress.confirmed + progress.nacked + progress.deliveries();
                answers + progress.queues_changed + tally.steps_prepared as u64
            };
            if ended {
                let clients = self.clients.take().context("the load has already failed")?;
                clients.join().map_err(|_| anyhow!("a client panicked"))??;
                bail!("the load has ended");
            }
            if activity != last_activity {
                (last_activity, since) = (activity, Instant::now());
            } else if since.elapsed() > self.run.workload.patience {
                return Ok(false);
            }
            thread::sleep(POLL_PERIOD);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.run.advance(Phase::Over);
        if let Some(clients) = self.clients.take() {
            // Whoever drops a load without finishing it has no use for its errors.
            let _ = clients.join();
        }
    }
}

async fn drive<C: Client>(run: Arc<Run>) -> anyhow::Result<()> {
    let workload = &run.workload;
    if C::HAS_QUEUES {
        topology::declare_all(&run).await?;
    }
    let mut clients = JoinSet::new();
    for subscription in 0..workload.subscriptions {
        for index in 0..workload.consumers {
            let run = run.clone();
            clients.spawn_local(
                async move { consumer::consume::<C>(&run, subscription, index).await },
            );
        }
    }
    for index in 0..workload.publishers {
        let run = run.clone();
        clients.spawn_local(async move { publisher::publish::<C>(&run, index).await });
    }
    if let Some(duration) = workload.duration {
        let run = run.clone();
        tokio::task::spawn_local(async move {
            run.reached(Phase::Publishing).await;
            tokio::time::sleep(duration).await;
            run.advance(Phase::Draining);
        });
    }
    while let Some(result) = clients.join_next().await {
        result??;
    }
    run.reached(Phase::Closing).await;
    if C::HAS_QUEUES && !workload.keep_queues {
        topology::delete_all(&run).await?;
    }
    run.tally().closed = true;
    Ok(())
}
