//! The names of queues and consumers that the broker chooses.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// What the name of a queue for replies starts with. Whoever is given the name may send to it.
pub const REPLY_QUEUE_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// Makes up names that no other connection has.
pub struct Names {
    stem: String,
    count: u64,
}

impl Names {
    pub const QUEUE_PREFIX: &str = "amq.gen-";

    pub fn new(entropy: u128) -> Self {
        Self::with_stem(URL_SAFE_NO_PAD.encode(entropy.to_le_bytes()))
    }

    /// Every generated name with `stem` after its prefix counts as ours, so the stem must be random.
    pub fn with_stem(stem: String) -> Self {
        Self { stem, count: 0 }
    }

    pub fn next(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}-{}", self.stem, self.count)
    }

    pub(super) fn is_own(&self, queue: &str) -> bool {
        let rest =
            queue.strip_prefix(Self::QUEUE_PREFIX).or(queue.strip_prefix(REPLY_QUEUE_PREFIX));
        rest.is_some_and(|rest| rest.starts_with(&self.stem))
    }
}
