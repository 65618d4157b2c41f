use std::fmt;

use serde::Serialize;

use super::MessageId;

/// What went wrong in a [`History`](super::History), by kind.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// Confirmed, and never delivered.
    pub lost: Faults,
    /// Delivered twice without the `redelivered` flag.
    pub duplicated: Faults,
    /// Delivered without that flag after a later message of the same publisher.
    pub reordered: Faults,
    /// Never sent, or damaged.
    pub unexpected: Faults,
    /// Delivered again with the flag, which is correct after a failure.
    pub redelivered: Faults,
}

impl Verdict {
    /// The promise while nothing fails: each message once, in order.
    pub fn is_exactly_once(&self) -> bool {
        self.is_at_least_once() && self.redelivered.count == 0
    }

    /// The promise when clients or shards fail: the same, except for repeats that are flagged.
    pub fn is_at_least_once(&self) -> bool {
        self.is_lossless() && self.duplicated.count == 0 && self.reordered.count == 0
    }

    /// The promise in a partition: nothing is lost, and nothing is made up.
    pub fn is_lossless(&self) -> bool {
        self.lost.count == 0 && self.unexpected.count == 0
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lost, duplicated, reordered, unexpected, redelivered } = self;
        write!(
            f,
            "lost {lost}, duplicated {duplicated}, reordered {reordered}, \
             unexpected {unexpected}, redelivered {redelivered}"
        )
    }
}

/// How often one kind of fault happened, and where to start looking.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first: Option<Example>,
}

impl Faults {
    pub(super) fn add(&mut self, count: u64, example: Example) {
        self.count += count;
        self.first.get_or_insert(example);
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.count)?;
        let Some(Example { subscription, message }) = self.first else { return Ok(()) };
        match message {
            Some(MessageId { publisher, sequence }) => {
                write!(f, " (first: message {sequence} of publisher {publisher}")?;
            }
            None => write!(f, " (first: a garbled body")?,
        }
        write!(f, " on subscription {subscription})")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Example {
    pub subscription: usize,
    /// Absent if the body was garbled.
    pub message: Option<MessageId>,
}
