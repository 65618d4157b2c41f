//! The dead-letter table.

use jiff::Timestamp;

use crate::{Count, Message, Page, replies, requests, route};

route!(Get "/dead-letters": ListDeadLetters => Page<DeadLetter>);
route!(Get "/dead-letters/show": ShowDeadLetter => DeadLetter);
route!(Post "/dead-letters/redrive": Redrive => Count);
route!(Post "/dead-letters/purge": PurgeDeadLetters => Count);

/// Every reason that a row can have.
pub const REASONS: [&str; 8] = [
    "rejected",
    "delivery_limit",
    "expired",
    "maxlen",
    "group_timeout",
    "group_failed",
    "bad_sequence",
    "late_sequence",
];

requests! {
    /// A queue's rows that pass every filter given, by id.
    pub struct ListDeadLetters {
        pub queue: String,
        pub reason: Option<String>,
        pub since: Option<Timestamp>,
        pub until: Option<Timestamp>,
        /// Text to find in the routing key, properties, body or detail.
        pub search: Option<String>,
        /// Includes each row's message, with this much of its body.
        pub body_bytes: Option<usize>,
        pub after: Option<String>,
        pub limit: Option<usize>,
    }

    pub struct ShowDeadLetter {
        pub queue: String,
        pub id: String,
        pub body_bytes: Option<usize>,
    }

    /// Sends rows again, to their queue or to the queue `to`. The rest of a group goes with any
    /// of its rows. Ids that are gone are skipped, so the request can be repeated.
    pub struct Redrive {
        pub queue: String,
        pub ids: Vec<String>,
        pub to: Option<String>,
    }

    /// Drops rows, with the rest of their groups.
    pub struct PurgeDeadLetters {
        pub queue: String,
        pub ids: Vec<String>,
    }
}

replies! {
    pub struct DeadLetter {
        pub id: String,
        pub queue: String,
        /// One of [`REASONS`].
        pub reason: String,
        /// More about the reason, such as a group's missing numbers.
        pub detail: String,
        pub time: Timestamp,
        pub deliveries: u32,
        /// Absent if it was not asked for, or has not reached this shard yet.
        pub message: Option<Message>,
        /// If it failed with a group, whose rows are redriven and purged together.
        pub group: Option<DeadGroup>,
    }

    pub struct DeadGroup {
        /// The id of its first row.
        pub first: String,
        pub rows: u64,
    }
}
