use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::run::Tally;
use crate::Verdict;

/// Counts so far.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Progress {
    pub sent: u64,
    pub confirmed: u64,
    pub nacked: u64,
    /// By subscription, repeats included.
    pub delivered: Vec<u64>,
    /// Errors after which a client tried the next endpoint.
    pub reconnects: u64,
    /// Queues declared, and at the end deleted.
    pub queues_changed: u64,
}

impl Progress {
    pub fn deliveries(&self) -> u64 {
        self.delivered.iter().sum()
    }
}

/// The outcome of a run.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub sent: u64,
    pub confirmed: u64,
    pub nacked: u64,
    pub deliveries: u64,
    pub reconnects: u64,
    /// From the first publish to the last confirm or delivery.
    pub seconds: f64,
    pub confirms_per_second: f64,
    pub deliveries_per_second: f64,
    pub confirm_latency: Latency,
    /// Leaves out subscriptions that were held.
    pub delivery_latency: Latency,
    pub verdict: Verdict,
}

impl Report {
    pub(super) fn new(tally: &Tally) -> Self {
        let Progress { sent, confirmed, nacked, reconnects, .. } = tally.progress;
        let deliveries = tally.progress.deliveries();
        let seconds = |micros: u64| micros.max(1) as f64 / 1e6;
        let total = seconds(tally.last_confirm_micros.max(tally.last_delivery_micros));
        Self {
            sent,
            confirmed,
            nacked,
            deliveries,
            reconnects,
            seconds: total,
            confirms_per_second: confirmed as f64 / seconds(tally.last_confirm_micros),
            deliveries_per_second: deliveries as f64 / total,
            confirm_latency: Latency::new(&tally.confirm_micros),
            delivery_latency: Latency::new(&tally.delivery_micros),
            verdict: tally.history.verdict(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sent, confirmed, nacked, deliveries, reconnects, seconds, .. } = self;
        let (confirm_rate, delivery_rate) = (self.confirms_per_second, self.deliveries_per_second);
        writeln!(
            f,
            "sent       {sent} in {seconds:.2} s ({nacked} nacked, {reconnects} reconnects)"
        )?;
        writeln!(f, "confirmed  {confirmed}, {confirm_rate:.0}/s, {}", self.confirm_latency)?;
        writeln!(f, "delivered  {deliveries}, {delivery_rate:.0}/s, {}", self.delivery_latency)?;
        write!(f, "checked    {}", self.verdict)
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

impl Latency {
    fn new(micros: &Histogram<u64>) -> Self {
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        Self { p50_ms: at(0.5), p99_ms: at(0.99), p999_ms: at(0.999), max_ms: at(1.0) }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_ms, p99_ms, p999_ms, max_ms } = self;
        write!(
            f,
            "p50 {p50_ms:.2} ms, p99 {p99_ms:.2} ms, p99.9 {p999_ms:.2} ms, max {max_ms:.2} ms"
        )
    }
}
