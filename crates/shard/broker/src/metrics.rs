//! The broker's metrics. They are read from the shard when asked for, so counting costs nothing.

use std::{cmp::Reverse, sync::atomic::AtomicU64, time::SystemTime};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use topicmesh_engine::{Counters, PeerInfo, QueueInfo, Status, VhostId};

use crate::{
    Broker,
    admin::copies_in_force,
    connections::Counts,
    host::{Host, Unavailable, scan_all_queues, with_ages},
};

/// How many queues get series of their own on each shard: those with the largest backlogs.
const MAX_LABELLED_QUEUES: usize = 200;

pub async fn render(broker: &Broker) -> Result<String, Unavailable> {
    let read = |host: &mut Host| {
        let latencies = (host.latency.fsync.clone(), host.latency.confirm.clone());
        (
            host.connections.loans.count,
            host.shard.status(),
            host.connections.counts,
            host.unreadiness().is_none(),
            latencies,
        )
    };
    let (loans, status, counts, is_ready, (fsync, confirm)) = broker.host.ask(read).await?;
    let mut page = Page(Registry::with_prefix("topicmesh_broker"));
    page.gauge("ready", "Whether the shard serves clients", is_ready.into());
    page.0.register("fsync_seconds", "Time to write and sync one group commit", fsync);
    page.0.register("confirm_seconds", "Time from a batch of publishes to its confirm", confirm);
    page.gauge(
        "workers",
        "Threads that read and write sockets beside the engine's",
        broker.pool.threads() as u64,
    );
    page.counter("worker_rounds", "Times that one of them has served a socket", loans);
    if let Some(dropped) = broker.host.ask(|host| Some(host.tracer.as_ref()?.dropped.get())).await?
    {
        page.counter(
            "dropped_spans",
            "Spans that found no room, or that the collector did not take",
            dropped,
        );
    }
    page.totals(&status.counters);
    page.state(&status, broker);
    page.view(&status, broker);
    page.connections(counts, broker);
    page.peers(&status.peers);
    page.queues(broker).await?;

    let mut body = String::new();
    text::encode(&mut body, &page.0).expect("writing to a string cannot fail");
    Ok(body)
}

struct Page(Registry);

type Labels = Vec<(&'static str, String)>;

impl Page {
    fn totals(&mut self, totals: &Counters) {
        self.counter("published", "Messages published through this shard", totals.published);
        self.counter("published_bytes", "Their size", totals.published_bytes);
        self.counter("delivered", "Messages delivered through this shard", totals.delivered);
        self.counter("acked", "Messages acknowledged", totals.acked);
        self.counter("redelivered", "Deliveries flagged as redelivered", totals.redelivered);
        self.counter("dead_lettered", "Messages dead-lettered", totals.dead_lettered);
        self.counter(
            "dropped",
            "Messages dropped by a TTL or length limit",
            totals.dropped_by_policy,
        );
        self.counter(
            "dropped_dead_letters",
            "Dead letters that gave way, at maxRows, to a filling disk or with a temporary queue",
            totals.dropped_dead_letters,
        );
        self.counter(
            "repeated_pieces",
            "Pieces that their group already had",
            totals.repeated_pieces,
        );
        self.counter("came_due", "Delayed messages that became due", totals.came_due);
        self.counter(
            "deduplicated",
            "Messages whose id their queue had already taken",
            totals.deduplicated,
        );
        self.counter(
            "forgotten_ids",
            "Ids forgotten before their window ended, for want of memory",
            totals.forgotten_ids,
        );
        self.counter("conflated", "Unsent values that a later one replaced", totals.conflated);
        self.counter("replayed", "Retained messages given to a queue", totals.replayed);
        self.counter(
            "retention_yielded_bytes",
            "Retained messages let go early, to keep the disk from filling",
            totals.retention_yielded_bytes,
        );
        self.counter("forwarded_bytes", "Log sent to other shards", totals.forwarded_bytes);
        self.counter("takeovers", "Queues taken over from another home", totals.takeovers);
        self.counter(
            "evictions",
            "Times that log stopped being kept for an absent shard, at maxLag",
            totals.evictions,
        );
        self.counter("view_changes", "Changes of view that this shard saw", totals.view_changes);
        self.counter(
            "republished",
            "Unconfirmed messages published again after a return to the view",
            totals.republished,
        );
        self.counter("rebuilds", "Times that the log was copied from a peer", totals.rebuilds);
        self.counter("damaged_batches", "Damaged stretches found in the log", totals.damaged);
        self.counter("lost_records", "Damaged records that no member had", totals.lost_records);
    }

    fn state(&mut self, status: &Status, broker: &Broker) {
        let config = &broker.limits.engine;
        let (is_blocked, is_connected) = (status.blocked.is_some(), broker.registry.is_connected());
        self.gauge("publishers_blocked", "Whether publishers must wait", is_blocked.into());
        self.gauge(
            "registry_connected",
            "Whether the subscription service answers",
            is_connected.into(),
        );
        self.gauge("disk_used_bytes", "Size of the log", status.disk_used_bytes);
        self.gauge("disk_limit_bytes", "The most that the log may occupy", config.storage_bytes);
        self.gauge("memory_budget_bytes", "For the log's cache and writes", config.memory_bytes);
        self.gauge("missing_records", "Records being fetched from a peer", status.missing_records);
        self.gauge("queues", "Queues in the address", status.queues as u64);
        self.gauge("bindings", "Bindings in the address", status.bindings as u64);
        self.gauge("dead_letters", "Dead letters in the address", status.dead_letters);
        self.gauge("last_values", "Keys in the last-value cache", status.last_values);
        self.gauge(
            "retained_bytes",
            "Log that is kept for replay",
            status.retained_bytes.unwrap_or(0),
        );
        self.gauge("id_bytes", "Memory for the ids of deduplicating queues", status.id_bytes);
        self.gauge(
            "shortened_windows",
            "Deduplicating queues that have forgotten ids early",
            status.shortened_windows as u64,
        );
        let help = "Queues that have no DurableSubscription yet; only the leader counts them";
        self.gauge("unregistered_queues", help, status.unmirrored_queues as u64);

        let left = broker.identity.certificates().map(|(purpose, tls)| {
            let left = tls.expires().duration_since(SystemTime::now()).unwrap_or_default();
            (vec![("certificate", purpose.to_owned())], left.as_secs() as f64)
        });
        self.gauges("certificate_seconds_left", "Time until expiry", left);
    }

    fn view(&mut self, status: &Status, broker: &Broker) {
        let view = status.view.as_ref();
        let copies = copies_in_force(view, broker);
        let leads = view.is_some_and(|view| view.leader == broker.identity.ordinal);
        self.gauge("copies", "Shards that store a message before its confirm", copies.into());
        self.gauge("view_epoch", "Of the latest view known", view.map_or(0, |view| view.epoch));
        self.gauge(
            "view_members",
            "Shards in it",
            view.map_or(0, |view| view.members.len() as u64),
        );
        self.gauge("leader", "Whether this shard leads it", leads.into());
        let help = "Whether the shard cannot go on without an administrator";
        self.gauge("halted", help, status.halted.is_some().into());
    }

    fn connections(&mut self, counts: Counts, broker: &Broker) {
        self.gauge("connections", "Client connections", counts.open as u64);
        self.gauge(
            "unsent_bytes",
            "Output that clients have yet to read",
            counts.unsent_bytes as u64,
        );
        self.counter("connections_opened", "Client connections accepted", counts.opened);
        self.counter("connections_refused", "Refused at the limit, or unready", counts.refused);
        self.counter(
            "connections_closed_by_broker",
            "For a fault, or on request",
            counts.closed_by_broker,
        );
        self.counter(
            "logins_refused",
            "Wrong names or passwords",
            broker.accounts.refused_logins(),
        );
    }

    fn peers(&mut self, peers: &[PeerInfo]) {
        let mut add = |name, help, value: fn(&PeerInfo) -> f64| {
            let series =
                peers.iter().map(|peer| (vec![("peer", peer.ordinal.to_string())], value(peer)));
            self.gauges(name, help, series);
        };
        add("peer_in_sync", "Whether the peer answers in time", |peer| peer.in_sync.into());
        add("peer_linked", "Whether the forwarder reaches the peer", |peer| peer.linked.into());
        add("peer_lag_bytes", "Log that the peer lacks", |peer| peer.lag_bytes as f64);
        add("peer_clock_skew_seconds", "Its clock less ours", |peer| {
            peer.clock_skew_ms as f64 / 1e3
        });
    }

    /// Only a queue's home reports it, so that sums over shards are right.
    async fn queues(&mut self, broker: &Broker) -> Result<(), Unavailable> {
        let (mut backlog, mut delayed, mut largest) = (0, 0, Vec::new());
        let keep_largest = |queues: &mut Vec<QueueInfo>| {
            queues.sort_by_key(|queue| Reverse((queue.backlog, queue.dead_letters, queue.delayed)));
            queues.truncate(MAX_LABELLED_QUEUES);
        };
        scan_all_queues(&broker.host, |queue| {
            if queue.home == broker.identity.ordinal {
                backlog += queue.backlog;
                delayed += queue.delayed;
                // Exclusive queues come and go, and each would leave series behind.
                largest.extend(Some(queue).filter(|queue| !queue.declaration.exclusive));
            }
            if largest.len() >= 4 * MAX_LABELLED_QUEUES {
                keep_largest(&mut largest);
            }
        })
        .await?;
        keep_largest(&mut largest);
        let largest = with_ages(&broker.host, largest).await?;

        self.gauge("backlog", "Unacknowledged messages of the queues homed here", backlog);
        self.gauge("delayed", "Their messages that are not due yet", delayed);
        let mut add = |name, help, value: fn(&QueueInfo) -> f64| {
            let series = largest.iter().map(|queue| (labels(queue), value(queue)));
            self.gauges(name, help, series);
        };
        add("subscription_backlog", "Unacknowledged messages", |queue| queue.backlog as f64);
        add("subscription_oldest_seconds", "Age of the oldest of them", age_s);
        add("subscription_delayed", "Messages that are not due yet", |queue| queue.delayed as f64);
        add("subscription_consumers", "Consumers on all shards", |queue| queue.consumers.into());
        add("subscription_dead_letters", "Dead letters", |queue| queue.dead_letters as f64);
        Ok(())
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl Iterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}

/// A queue of `/` has no label for its virtual host.
fn labels(queue: &QueueInfo) -> Labels {
    let vhost = (queue.vhost.id != VhostId::ROOT).then(|| ("vhost", queue.vhost.name.to_string()));
    [("queue", queue.declaration.name.clone())].into_iter().chain(vhost).collect()
}

fn age_s(queue: &QueueInfo) -> f64 {
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    queue.oldest_ms.map_or(0.0, |oldest_ms| now_ms.saturating_sub(oldest_ms) as f64 / 1e3)
}
