//! The address's spec and the container's memory, as settings for each layer.

use std::{sync::Arc, time::Duration};

use topicmesh_engine::{Backoff, Config, DeadLetterConfig, LastValueConfig, WhenFull};
use topicmesh_resources::MissingKey;
use topicmesh_session::{Budget, LastValueHeaders, Settings};

use crate::{Args, protocol::TRANSLATE};

/// The log's cache, half-received messages, open transactions and unsent output each get this
/// share of the memory limit. The rest is for the tables, the connections and the page cache.
const SHARES: u64 = 8;
const MIN_SHARE_BYTES: u64 = 8 << 20;
/// A container without a limit is told its node's memory, which is not all ours.
const MAX_SHARE_BYTES: u64 = 512 << 20;
const UNLIMITED_CLIENT_BYTES: u64 = 256 << 20;

pub struct Limits {
    pub engine: Config,
    pub protocol: Arc<Settings>,
    pub max_connections: usize,
    /// Over all clients. Past it, those that have stopped reading are disconnected.
    pub max_unsent_bytes: usize,
}

impl Limits {
    pub fn new(args: &Args) -> Self {
        let spec = &args.address.spec;
        let share = |limit: u64| (limit / SHARES).clamp(MIN_SHARE_BYTES, MAX_SHARE_BYTES);
        let share = args.memory_limit.map(share);
        let client_bytes = share.unwrap_or(UNLIMITED_CLIENT_BYTES) as usize;
        let protocol = Settings {
            max_message_bytes: spec.max_message_bytes() as usize,
            last_value: spec.last_value.as_ref().map(|last_value| LastValueHeaders {
                key: last_value.key_header.clone(),
                retain: last_value.retain_header.clone(),
                reject_missing_key: last_value.missing_key == MissingKey::Reject,
            }),
            budget: Budget::new(client_bytes),
            translate: TRANSLATE,
            ..Settings::new(args.address.name())
        };
        Self {
            engine: engine_config(args, share),
            protocol: Arc::new(protocol),
            max_connections: spec.limits.max_connections as usize,
            max_unsent_bytes: client_bytes,
        }
    }
}

fn engine_config(args: &Args, memory_bytes: Option<u64>) -> Config {
    let (spec, defaults) = (&args.address.spec, Config::new(args.address.name()));
    let dead_letters = &spec.dead_letters;
    Config {
        ordinal: args.ordinal,
        copies: spec.copies(),
        storage_bytes: spec.storage_bytes(),
        memory_bytes: memory_bytes.unwrap_or(defaults.memory_bytes),
        max_lag_bytes: spec.max_lag_bytes(),
        key_bytes: args.memory_limit.map_or(defaults.key_bytes, |limit| limit / 2),
        max_queues: spec.limits.max_queues as usize,
        max_bindings: spec.limits.max_bindings as usize,
        consumer_timeout_ms: (spec.limits.consumer_timeout)
            .map(|timeout| Duration::from(timeout).as_millis() as u64),
        dead_letters: DeadLetterConfig {
            delivery_limit: Some(dead_letters.delivery_limit).filter(|&limit| limit > 0),
            max_rows: dead_letters.max_rows.into(),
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
        ..defaults
    }
}
