//! Queues, their backlogs and their message groups.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Count, Message, Page, replies, requests, route};

route!(Get "/subscriptions": ListSubscriptions => Page<Subscription>);
route!(Get "/subscriptions/show": ShowSubscription => SubscriptionDetail);
route!(Get "/subscriptions/consumers": ListConsumers => Vec<Consumer>);
route!(Get "/subscriptions/peek": Peek => Vec<Message>);
route!(Get "/subscriptions/messages": ListMessages => Page<String>);
route!(Post "/subscriptions/move": MoveMessages => Moved);
route!(Post "/subscriptions/purge": PurgeSubscription => Count);
route!(Post "/subscriptions/delete": DeleteSubscription => Count);
route!(Get "/subscriptions/delayed": ListDelayed => Vec<Delayed>);
route!(Get "/subscriptions/forecast": ForecastRewind => Forecast);
route!(Post "/subscriptions/rewind": RewindSubscription => Rewound);
route!(Get "/groups": ListGroups => Page<Group>);
route!(Post "/groups/fail": FailGroup => Count);

requests! {
    /// The queues that the user may administer.
    pub struct ListSubscriptions {
        /// Text that the name must contain, in any case.
        pub search: Option<String>,
        pub having: Option<Having>,
        #[serde(default)]
        pub sort: Sort,
        pub after: Option<String>,
        pub limit: Option<usize>,
    }

    pub struct ShowSubscription {
        pub queue: String,
    }

    /// Who takes from a queue, on the shards that answer. Those that hold the most come first.
    pub struct ListConsumers {
        pub queue: String,
        pub limit: Option<usize>,
    }

    /// The oldest messages of a backlog, which stay where they are.
    pub struct Peek {
        pub queue: String,
        pub limit: Option<usize>,
        pub body_bytes: Option<usize>,
    }

    /// The ids of a queue's messages that pass every filter given.
    pub struct ListMessages {
        pub queue: String,
        /// That of the latest entry in `x-death`.
        pub reason: Option<String>,
        /// These two go by when a message came to the queue.
        pub since: Option<Timestamp>,
        pub until: Option<Timestamp>,
        /// Text to find in the routing key, properties or body.
        pub search: Option<String>,
        pub after: Option<String>,
        pub limit: Option<usize>,
    }

    /// Moves messages to the queue `to`, or else each to the queue that its `x-death` names last.
    /// Ids that are gone, or that a consumer holds, are skipped, so the request can be repeated.
    pub struct MoveMessages {
        pub queue: String,
        pub ids: Vec<String>,
        pub to: Option<String>,
    }

    /// The messages that are not due yet, the next first.
    pub struct ListDelayed {
        pub queue: String,
        pub limit: Option<usize>,
        pub body_bytes: Option<usize>,
    }

    /// How many messages a rewind would bring.
    pub struct ForecastRewind {
        pub queue: String,
        pub to: String,
    }

    /// Gives a queue the retained messages again that its bindings match.
    pub struct RewindSubscription {
        pub queue: String,
        /// `first`, a time, or an age such as `2h`.
        pub to: String,
    }

    /// Dead-letters one group of a `complete` queue.
    pub struct FailGroup {
        pub queue: String,
        pub id: String,
    }

    pub struct PurgeSubscription {
        pub queue: String,
        /// Drops the messages that are not due yet, in place of those that are ready.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub delayed: bool,
    }

    pub struct DeleteSubscription {
        pub queue: String,
    }

    /// A queue's open groups.
    pub struct ListGroups {
        pub queue: String,
        pub after: Option<String>,
        pub limit: Option<usize>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Having {
    DeadLetters,
    Groups,
}

/// Sorting by a count gives the largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sort {
    #[default]
    Name,
    Backlog,
    DeadLetters,
}

replies! {
    pub struct Subscription {
        #[serde(default)]
        pub vhost: String,
        pub name: String,
        pub durable: bool,
        pub exclusive: bool,
        pub auto_delete: bool,
        pub arguments: BTreeMap<String, Value>,
        /// The name of the one that applies.
        pub policy: Option<String>,
        pub home: u32,
        pub epoch: u64,
        /// Messages that are due and not yet acknowledged, whether or not a consumer has them.
        pub backlog: u64,
        /// Messages that are not due yet.
        #[serde(default)]
        pub delayed: u64,
        pub consumers: u32,
        pub dead_letters: u64,
        /// When the oldest message of the backlog was published, or became due.
        pub oldest: Option<Timestamp>,
    }

    pub struct SubscriptionDetail {
        #[serde(flatten)]
        pub subscription: Subscription,
        pub bindings: Vec<Binding>,
        /// What its policy defines.
        #[serde(default)]
        pub policy_definition: BTreeMap<String, Value>,
        /// Those of that which only tune RabbitMQ.
        #[serde(default)]
        pub keys_without_effect: Vec<String>,
        /// Its own arguments, with what its policy adds or tightens.
        #[serde(default)]
        pub in_force: BTreeMap<String, Value>,
        /// Whether the address retains messages, and the user may rewind it.
        #[serde(default)]
        pub may_rewind: bool,
        /// Why it may be behind, in plain words.
        pub notes: Vec<String>,
    }

    pub struct Delayed {
        pub due: Timestamp,
        #[serde(flatten)]
        pub message: Message,
    }

    pub struct Forecast {
        pub count: u64,
        /// Otherwise there are more, which there was no time to count.
        pub exact: bool,
        /// The time that `to` stands for, so that the rewind can be to the same.
        pub to: Timestamp,
    }

    pub struct Rewound {
        pub to: Timestamp,
    }

    pub struct Moved {
        pub count: u64,
        /// How many stay because no `to` was given, and their `x-death` names no other queue.
        pub unaddressed: u64,
    }

    pub struct Consumer {
        pub shard: u32,
        /// The id of its [`Connection`](crate::Connection). A tail has none.
        pub connection: Option<String>,
        pub remote: Option<String>,
        /// The connection's name, or else its client library's.
        pub name: Option<String>,
        pub unacked: u64,
        /// It is sent no more while this many are unacknowledged. 0 is no limit.
        pub prefetch: u32,
        /// The size of a whole group that its prefetch keeps it from getting all of.
        pub stuck_in_group: Option<u64>,
    }

    pub struct Binding {
        pub exchange: String,
        pub key: String,
        pub arguments: BTreeMap<String, Value>,
    }

    pub struct Group {
        pub queue: String,
        pub id: String,
        pub age_ms: u64,
        pub pieces: u64,
        /// Known once the group is closed.
        pub size: Option<u64>,
        /// The missing sequence numbers, as in `2, 5-7`.
        pub gaps: String,
    }
}
