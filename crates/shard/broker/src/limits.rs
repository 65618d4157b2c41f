//! The address's spec and the container's memory, as settings for each layer.

use std::{sync::Arc, time::Duration};

use topicmesh_engine::{
    Backoff, Config, DeadLetterConfig, LastValueConfig, Pace, RetentionConfig, WhenFull,
};
use topicmesh_resources::KeyFrom;
use topicmesh_resources::MissingKey;
use topicmesh_session::{Budget, LastValueHeaders, Settings};

use crate::memory::Shares;
use crate::{Args, protocol::TRANSLATE};

const MEMORY_LIMIT: &str = "resources.limits.memory";

/// A delivery on another shard waits for the first of these, and only confirms for the second.
const PACE: Pace = Pace { pack_us: 400, sync_us: 4000, bytes: 64 << 10 };

pub struct Limits {
    pub engine: Config,
    pub protocol: Arc<Settings>,
    pub max_connections: usize,
    /// The setting that `max_connections` comes from.
    pub max_connections_setting: &'static str,
    /// Over all clients. Past it, those that have stopped reading are disconnected.
    pub max_unsent_bytes: usize,
}

impl Limits {
    pub fn new(args: &Args) -> Self {
        let spec = &args.address.spec;
        let shares = Shares::new(args.memory_limit, spec.max_message_bytes());
        let (engine, client_bytes) = (engine_config(args, shares), shares.client_bytes as usize);
        let (max_message_bytes, max_message_setting) = least([
            (spec.max_message_bytes(), "limits.maxMessageSize"),
            (shares.message_bytes, MEMORY_LIMIT),
            (engine.largest_write_bytes(), "storage.size"),
        ]);
        let (max_connections, max_connections_setting) = least([
            (spec.limits.max_connections.into(), "limits.maxConnections"),
            (shares.connections, MEMORY_LIMIT),
        ]);
        let protocol = Settings {
            max_message_bytes,
            max_message_setting,
            last_value: spec.last_value.as_ref().map(|last_value| LastValueHeaders {
                key: (last_value.key_from != Some(KeyFrom::RoutingKey))
                    .then(|| last_value.key_header.clone()),
                retain: last_value.retain_header.clone(),
                reject_missing_key: last_value.missing_key == MissingKey::Reject,
            }),
            budget: Budget::new(client_bytes, shares.transaction_bytes as usize),
            translate: TRANSLATE,
            ..Settings::new(args.address.name())
        };
        Self {
            engine,
            protocol: Arc::new(protocol),
            max_connections,
            max_connections_setting,
            max_unsent_bytes: client_bytes,
        }
    }
}

/// The lowest of several limits, with the name of its setting.
fn least<const N: usize>(limits: [(u64, &'static str); N]) -> (usize, &'static str) {
    let (limit, setting) = limits.into_iter().min_by_key(|it| it.0).expect("there are some");
    (limit as usize, setting)
}

fn engine_config(args: &Args, shares: Shares) -> Config {
    let (spec, defaults) = (&args.address.spec, Config::new(args.address.name()));
    let dead_letters = &spec.dead_letters;
    Config {
        ordinal: args.ordinal,
        copies: spec.copies(),
        storage_bytes: spec.storage_bytes(),
        memory_bytes: shares.log_bytes,
        max_lag_bytes: spec.max_lag_bytes(),
        table_bytes: shares.table_bytes,
        // Last values must leave room for the queues of those who want them.
        key_bytes: shares.table_bytes / 8 * 7,
        max_queues: spec.limits.max_queues as usize,
        max_bindings: spec.limits.max_bindings as usize,
        consumer_timeout_ms: (spec.limits.consumer_timeout)
            .map(|timeout| Duration::from(timeout).as_millis() as u64),
        dead_letters: DeadLetterConfig {
            delivery_limit: Some(dead_letters.delivery_limit).filter(|&limit| limit > 0),
            max_rows: (shares.table_bytes / 4 / Config::DEAD_LETTER_BYTES)
                .min(dead_letters.max_rows.into()),
            when_full: match dead_letters.when_full {
                None => WhenFull::DropRejected,
                Some(topicmesh_resources::WhenFull::BlockPublishers) => WhenFull::BlockPublishers,
                Some(topicmesh_resources::WhenFull::DropOldest) => WhenFull::DropOldest,
            },
            backoff: dead_letters.backoff.map_or_else(Backoff::default, |backoff| Backoff {
                free_returns: 0,
                initial_ms: backoff.initial_ms.into(),
                max_ms: backoff.max_ms.into(),
            }),
        },
        last_value: spec.last_value.as_ref().map(|last_value| LastValueConfig {
            flush_on_start: last_value.flush_on_start,
            allow_durable: last_value.allow_durable,
        }),
        retention: spec.retention.as_ref().map(|retention| RetentionConfig {
            max_age_ms: retention.max_age_ms().expect("the spec has been validated"),
            max_bytes: retention.max_bytes(),
        }),
        pace: PACE,
        ..defaults
    }
}
