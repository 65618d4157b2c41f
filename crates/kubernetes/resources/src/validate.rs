//! The checks that span fields. On Kubernetes the CEL rules of [`crate::crd`] make them at apply.
//!
//! kube's `cel` feature cannot stand in for these: it fails to evaluate the rule on `maxLag`, and a
//! rule's message lacks the value that was found.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    ByteSize, DurableSubscription, MulticastAddress,
    names::{FORWARDER_USER, GENERATED_USER},
};
use crate::{Limits, memory};

/// How many of the largest message a volume must be able to hold.
const MESSAGES_PER_VOLUME: u64 = 4;

/// A message names the field, the value found, why it cannot work, and the way out.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error(
        "metadata.name is {0:?}, but it is also a Service's name; use up to 52 lower-case letters, \
         digits and dashes, start with a letter, and do not end in -peers"
    )]
    AddressName(String),
    #[error(
        "metadata.name is {0:?}; use up to 253 lower-case letters, digits, dashes and dots, and \
         put any other queue name in spec.queue"
    )]
    SubscriptionName(String),
    #[error(
        "spec.copies is {copies} but spec.shards is {shards}, so no publish could be confirmed; \
         lower copies to {shards} or raise shards to {copies}"
    )]
    TooFewShards { copies: u32, shards: u32 },
    #[error("{field} is {found}, but must be from {min} to {max}")]
    Size { field: &'static str, found: ByteSize, min: ByteSize, max: ByteSize },
    #[error(
        "spec.limits.maxMessageSize is {size}, which needs {field} to be at least {needed}, but that \
         is {found}; raise it, or lower maxMessageSize"
    )]
    MessageTooLarge { size: ByteSize, field: &'static str, needed: ByteSize, found: ByteSize },
    #[error(
        "spec.deadLetters.backoff.initialMs is {initial_ms} but maxMs is {max_ms}; \
         lower initialMs or raise maxMs"
    )]
    Backoff { initial_ms: u32, max_ms: u32 },
    #[error(
        "spec.limits.consumerTimeout is {0}, but must be at least 1s; leave it out for no limit"
    )]
    ConsumerTimeout(kube::core::Duration),
    #[error(
        "spec.retention.maxAge is {0:?}, but must be whole days, hours, minutes and seconds, in that \
         order and above 0, as in 24h or 7d12h"
    )]
    MaxAge(String),
    #[error("spec.tracing.endpoint is {0:?}; write a URL, as in http://collector.monitoring:4318")]
    TracingEndpoint(String),
    #[error("spec.lastValue.keyHeader and retainHeader are both {0:?}; name different headers")]
    SameHeaders(String),
    #[error("spec.users: the name {0:?} is taken; choose another")]
    UserName(String),
    #[error("{field} is {bytes} bytes long, but AMQP allows 255; shorten it")]
    TooLong { field: &'static str, bytes: usize },
}

impl MulticastAddress {
    pub fn validate(&self) -> Result<(), SpecError> {
        let (name, spec) = (self.name(), &self.spec);
        let starts_with_letter = name.starts_with(|c: char| c.is_ascii_lowercase());
        if !is_label(name) || !starts_with_letter || name.len() > 52 || name.ends_with("-peers") {
            return Err(SpecError::AddressName(name.to_owned()));
        }
        if spec.shards > 0 && spec.copies() > spec.shards {
            return Err(SpecError::TooFewShards { copies: spec.copies(), shards: spec.shards });
        }
        check_size("spec.storage.size", spec.storage.size, 64 << 20, 1 << 50)?;
        check_size("spec.limits.maxMessageSize", spec.limits.max_message_size, 1 << 10, 128 << 20)?;
        let size = spec.limits.max_message_size;
        check_room(
            size,
            MESSAGES_PER_VOLUME * size.bytes(),
            "spec.storage.size",
            spec.storage_bytes(),
        )?;
        const MEMORY: &str = "spec.resources.limits.memory";

        if let Some(limit) = spec.memory_limit_bytes() {
            check_size(MEMORY, ByteSize::new(limit), 64 << 20, 1 << 50)?;
            // Nobody has chosen the default, so there the broker refuses the messages that do not fit.
            if size != Limits::default().max_message_size {
                check_room(size, memory::limit_for(size.bytes()), MEMORY, limit)?;
            }
        }
        if let Some(max_lag) = spec.limits.max_lag {
            check_size("spec.limits.maxLag", max_lag, 1 << 20, spec.storage_bytes())?;
        }
        if let Some(timeout) = spec.limits.consumer_timeout
            && timeout < Duration::from_secs(1)
        {
            return Err(SpecError::ConsumerTimeout(timeout));
        }
        if let Some(retention) = &spec.retention {
            if retention.max_age_ms().is_none() {
                return Err(SpecError::MaxAge(retention.max_age.clone().unwrap_or_default()));
            }
            if let Some(size) = retention.max_size {
                check_size("spec.retention.maxSize", size, 1 << 20, 1 << 50)?;
            }
        }
        if let Some(tracing) = spec.tracing.as_ref().filter(|it| !it.has_valid_endpoint()) {
            return Err(SpecError::TracingEndpoint(tracing.endpoint.clone()));
        }
        if let Some(wait) = spec.dead_letters.backoff
            && wait.initial_ms > wait.max_ms
        {
            return Err(SpecError::Backoff { initial_ms: wait.initial_ms, max_ms: wait.max_ms });
        }
        if let Some(cache) = &spec.last_value
            && cache.key_header == cache.retain_header
        {
            return Err(SpecError::SameHeaders(cache.key_header.clone()));
        }
        let mut taken = BTreeSet::from([GENERATED_USER, FORWARDER_USER]);
        match spec.users.iter().find(|user| !taken.insert(&user.name)) {
            Some(user) => Err(SpecError::UserName(user.name.clone())),
            None => Ok(()),
        }
    }
}

impl DurableSubscription {
    pub fn validate(&self) -> Result<(), SpecError> {
        if self.name().len() > 253 || !self.name().split('.').all(is_label) {
            return Err(SpecError::SubscriptionName(self.name().to_owned()));
        }
        check_length("spec.queue", self.queue())?;
        check_length("spec.virtualHost", self.virtual_host())?;
        self.spec.bindings.iter().try_for_each(|binding| {
            check_length("spec.bindings.exchange", binding.exchange.as_deref().unwrap_or(""))?;
            check_length("spec.bindings.routingKey", &binding.routing_key)
        })
    }
}

fn is_label(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn check_size(field: &'static str, found: ByteSize, min: u64, max: u64) -> Result<(), SpecError> {
    if (min..=max).contains(&found.bytes()) {
        return Ok(());
    }
    Err(SpecError::Size { field, found, min: ByteSize::new(min), max: ByteSize::new(max) })
}

fn check_room(
    size: ByteSize,
    needed: u64,
    field: &'static str,
    found: u64,
) -> Result<(), SpecError> {
    if needed <= found {
        return Ok(());
    }
    Err(SpecError::MessageTooLarge {
        size,
        field,
        needed: ByteSize::new(needed),
        found: ByteSize::new(found),
    })
}

/// The schema counts characters, and AMQP counts bytes.
fn check_length(field: &'static str, text: &str) -> Result<(), SpecError> {
    match text.len() {
        ..=255 => Ok(()),
        bytes => Err(SpecError::TooLong { field, bytes }),
    }
}
