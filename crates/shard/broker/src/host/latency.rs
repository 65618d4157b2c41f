//! How long the disk and confirms take.

use std::{collections::VecDeque, time::Instant};

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use topicmesh_engine::{Receipt, Shard};

const MAX_SAMPLES: usize = 1024;

pub struct Latency {
    pub fsync: Histogram,
    /// One sample for each turn that had publishes, so that it costs nothing per message.
    pub confirm: Histogram,
    /// The receipt after each such turn's last.
    unconfirmed: VecDeque<(Receipt, Instant)>,
    issued: Receipt,
}

impl Latency {
    pub(super) fn new() -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.000_125, 2.0, 18));
        Self {
            fsync: histogram(),
            confirm: histogram(),
            unconfirmed: VecDeque::new(),
            issued: Receipt::default(),
        }
    }

    pub(super) fn follow_confirms(&mut self, shard: &Shard, turn_started: Instant) {
        let (issued, confirmed) = (shard.issued(), shard.confirmed());
        while let Some((_, since)) = self.unconfirmed.pop_front_if(|(end, _)| *end <= confirmed) {
            self.confirm.observe(since.elapsed().as_secs_f64());
        }
        if issued > self.issued.max(confirmed) && self.unconfirmed.len() < MAX_SAMPLES {
            self.unconfirmed.push_back((issued, turn_started));
        }
        self.issued = issued;
    }

    pub(super) fn forget_publishes(&mut self, shard: &Shard) {
        self.unconfirmed.clear();
        self.issued = shard.issued();
    }
}
