//! Counts and rates, gathered from the shards that know them.

use std::{collections::BTreeMap, iter::Sum, ops::ControlFlow};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicmesh_admin::Consumer;
use topicmesh_engine::{QueueInfo, Rates, Tally, VhostId};
use topicmesh_session::Action;

use super::{Call, Fault};
use crate::{
    admin::shards::{self, Question},
    host::{Host, scan_queues},
};

/// These keep a question and its answer well within one message between shards.
const QUEUES_PER_QUESTION: usize = 1000;
const TAKERS_PER_QUESTION: usize = 4000;

/// Of one queue, or summed over several.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
    pub consumers: u64,
    pub flow: Flow,
}

/// The total and the rate of what was published, delivered, acked and redelivered.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Flow([(u64, f64); 4]);

/// What one shard's clients do.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub connections: usize,
    pub channels: usize,
    pub flow: Flow,
}

/// A consumer.
#[derive(Serialize, Deserialize)]
pub struct Taker {
    pub queue: String,
    pub user: String,
    pub channel: u16,
    pub tag: String,
    pub no_ack: bool,
    pub exclusive: bool,
    /// That of its queue.
    pub timeout_ms: Option<u64>,
    pub consumer: Consumer,
}

pub struct Queue {
    pub info: QueueInfo,
    /// `None` until they are gathered, and if its home does not answer.
    pub live: Option<Figures>,
}

impl Queue {
    /// Without its home, these are those of its last checkpoint, where nothing counts as unacked.
    pub fn figures(&self) -> Figures {
        let QueueInfo { backlog, delayed, consumers, .. } = self.info;
        self.live.unwrap_or(Figures {
            ready: backlog,
            delayed,
            consumers: consumers.into(),
            ..Figures::default()
        })
    }
}

impl Flow {
    fn new(totals: Tally, rates: Rates) -> Self {
        Self([
            (totals.published, rates.published),
            (totals.delivered, rates.delivered),
            (totals.acked, rates.acked),
            (totals.redelivered, rates.redelivered),
        ])
    }

    /// As `message_stats`.
    pub fn describe(self) -> Value {
        let [published, delivered, acked, redelivered] = self.0;
        let mut stats = json!({});
        for (name, (total, rate)) in [
            ("publish", published),
            ("deliver", delivered),
            ("deliver_get", delivered),
            ("ack", acked),
            ("redeliver", redelivered),
        ] {
            stats[name] = total.into();
            stats[format!("{name}_details")] = json!({"rate": (rate * 10.0).round() / 10.0});
        }
        stats
    }
}

impl Figures {
    /// Adds the counts to a queue, a virtual host or the overview's `queue_totals`.
    pub fn add_counts(self, mut to: Value) -> Value {
        to["messages"] = (self.ready + self.unacked).into();
        to["messages_ready"] = self.ready.into();
        to["messages_delayed"] = self.delayed.into();
        to["messages_unacknowledged"] = self.unacked.into();
        to
    }
}

impl Sum for Flow {
    fn sum<I: Iterator<Item = Self>>(flows: I) -> Self {
        flows.fold(Self::default(), |a, b| {
            Self(std::array::from_fn(|i| (a.0[i].0 + b.0[i].0, a.0[i].1 + b.0[i].1)))
        })
    }
}

impl Sum for Figures {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            ready: a.ready + b.ready,
            unacked: a.unacked + b.unacked,
            delayed: a.delayed + b.delayed,
            consumers: a.consumers + b.consumers,
            flow: [a.flow, b.flow].into_iter().sum(),
        })
    }
}

/// The queues of the call's virtual host that its user may use, and whose names are `wanted`.
pub async fn queues(
    call: &Call,
    mut wanted: impl FnMut(&str) -> bool,
) -> Result<Vec<Queue>, Fault> {
    let mut queues = Vec::new();
    scan_queues(&call.broker().host, call.vhost.id, None, |info| {
        let queue = &info.declaration.name;
        if call.allows(Action::UseQueue { queue }) && wanted(queue) {
            queues.push(Queue { info, live: None });
        }
        ControlFlow::Continue(())
    })
    .await?;
    Ok(queues)
}

/// Asks each queue's home. One that fails to answer is not asked again.
pub async fn gather(call: &Call, queues: &mut [Queue]) {
    let mut by_home = BTreeMap::<u32, Vec<&mut Queue>>::new();
    queues.iter_mut().for_each(|queue| by_home.entry(queue.info.home).or_default().push(queue));
    let asks: Vec<_> =
        by_home.into_iter().map(|(home, queues)| ask_home(call, home, queues)).collect();
    join_all(asks).await;
}

async fn ask_home(call: &Call, home: u32, mut queues: Vec<&mut Queue>) {
    let batches: Vec<_> = queues
        .chunk_by_mut(|a, b| a.info.vhost.id == b.info.vhost.id)
        .flat_map(|same| same.chunks_mut(QUEUES_PER_QUESTION))
        .collect();
    for some in batches {
        let names = some.iter().map(|queue| queue.info.declaration.name.clone()).collect();
        let question = Question::Figures { vhost: some[0].info.vhost.id.0, queues: names };
        let Ok(answers) = shards::ask::<Vec<_>>(call.broker(), home, question).await else {
            return;
        };
        some.iter_mut().zip(answers).for_each(|(queue, live)| queue.live = live);
    }
}

/// The consumers of these queues of the call's virtual host, on the shards that answer.
pub async fn takers(call: &Call, queues: &[Queue]) -> Result<Vec<Taker>, Fault> {
    let consumed: Vec<_> = queues.iter().filter(|it| it.figures().consumers > 0).collect();
    let (mut takers, mut queues) = (Vec::new(), consumed.into_iter().peekable());
    while queues.peek().is_some() {
        let (mut names, mut count) = (Vec::new(), 0);
        while let Some(queue) = queues.next_if(|it| {
            count == 0 || count + it.figures().consumers <= TAKERS_PER_QUESTION as u64
        }) {
            count += queue.figures().consumers;
            names.push(queue.info.declaration.name.clone());
        }
        let answers = shards::ask_all::<Vec<Taker>>(
            call.broker(),
            Question::Takers { vhost: call.vhost.id.0, queues: names },
        )
        .await?;
        takers.extend(answers.into_iter().flat_map(|(_, answer)| answer.unwrap_or_default()));
    }
    takers.sort_by(|a, b| a.queue.cmp(&b.queue));
    Ok(takers)
}

pub fn own_queues(host: &Host, vhost: VhostId, names: &[String]) -> Vec<Option<Figures>> {
    let convert = |it: topicmesh_engine::Figures| Figures {
        ready: it.ready,
        unacked: it.unacked,
        delayed: it.delayed,
        consumers: it.consumers.into(),
        flow: Flow::new(it.totals, it.rates),
    };
    names.iter().map(|name| host.shard.figures(vhost, name).map(convert)).collect()
}

pub fn own_takers(host: &mut Host, vhost: VhostId, names: Vec<String>) -> Vec<Taker> {
    let Host { shard, connections, .. } = host;
    let all =
        names.iter().flat_map(|name| shard.consumers_of(vhost, name).map(move |it| (name, it)));
    let takers = all.filter(|(_, it)| it.is_attached).filter_map(|(queue, it)| {
        let (user, channel, tag) = connections.label(it)?;
        let consumer = connections.describe_consumer(it);
        Some(Taker {
            queue: queue.clone(),
            user,
            channel,
            tag,
            no_ack: it.no_ack,
            exclusive: it.exclusive,
            timeout_ms: match shard.arguments_in_force(vhost, queue).get("x-consumer-timeout") {
                Some(&topicmesh_engine::Value::Integer(ms)) => ms.try_into().ok(),
                _ => None,
            },
            consumer,
        })
    });
    takers.take(TAKERS_PER_QUESTION).collect()
}

pub fn own_load(host: &mut Host) -> Load {
    let (status, channels) = (host.shard.status(), host.connections.count_channels());
    Load {
        connections: host.connections.counts.open,
        channels,
        flow: Flow::new(status.counters.tally(), status.rates),
    }
}
