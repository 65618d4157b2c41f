//! What a shard asks of the shell around it.

use topicmesh_log::Job;
use topicmesh_proto::{peer::PeerMessage, v1};

use crate::{ConsumerId, Refusal, Reply};
use topicmesh_log::ReadJob;

#[derive(Debug)]
pub enum Effect {
    /// Run this on the log's `Writer`, and pass the result to [`Shard::written`](crate::Shard::written).
    /// There is one job at a time. A failure must end the process.
    Write(Job),
    /// Run this on another thread, and pass the result to [`Shard::read_done`](crate::Shard::read_done).
    /// A few run at a time, and may end in any order.
    Read(ReadJob),
    /// Send this on the session with a peer, in order. If it cannot be sent, end the session.
    Send {
        ordinal: u32,
        message: PeerMessage,
    },
    /// End the session with a peer. The shard has already forgotten it.
    DropPeer {
        ordinal: u32,
    },
    /// Call the subscription service once, with a deadline of a few seconds, and pass what comes of
    /// it to [`Shard::registry_replied`](crate::Shard::registry_replied).
    Registry {
        call: CallId,
        request: RegistryRequest,
    },
    Client {
        client: ClientId,
        event: ClientEvent,
    },
    /// Close every client's connection in a way that makes it reconnect. The shard has already
    /// forgotten them, and will confirm nothing more that they sent.
    CloseClients {
        reason: &'static str,
    },
    /// Only with [`Config::traces`](crate::Config::traces).
    Trace(Box<crate::trace::Step>),
    /// Close every forwarder's connection. The shard has already forgotten their links.
    CloseLinks,
    /// The log has a record that this release does not know. End the process with this error.
    Halt {
        reason: String,
    },
    /// After [`Shard::stop`](crate::Shard::stop): everything is handed over, and the process may exit.
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClientEvent {
    /// The answer to the request that was made with this tag.
    Reply { tag: u64, result: Result<Reply, Refusal> },
    /// Call [`Shard::next_run`](crate::Shard::next_run) until it gives `None`. Not repeated before then.
    Deliverable(ConsumerId),
    /// The consumer's queue was deleted. Settling what it held does no harm.
    Cancelled(ConsumerId),
    /// The consumer has begun a whole group that it can no longer finish. Close its channel or
    /// link, so that it does not take what comes next for the rest of that group.
    Interrupted(ConsumerId),
    /// The consumer, which may be cancelled, has kept a message past its timeout. Close its channel
    /// or link, so that what it holds goes back.
    TimedOut { consumer: ConsumerId, timeout_ms: u64 },
    /// Whether every queue with a length limit took the publish.
    Verdict { receipt: Receipt, accepted: bool },
}

/// One connection. The shell picks the number, and never uses it again in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// Names a publish. It is confirmed once it is below [`Shard::confirmed`](crate::Shard::confirmed).
/// Receipts may start again after [`Effect::CloseClients`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Published {
    pub receipt: Receipt,
    /// The publish was mandatory and reaches no queue: return it, before its confirm.
    pub unroutable: bool,
    /// It reaches a queue that refuses publishes when full, so its confirm must also wait for a
    /// [`ClientEvent::Verdict`].
    pub awaits_verdict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(crate) u64);

/// The shell fills in the address.
#[derive(Clone, Debug, PartialEq)]
pub enum RegistryRequest {
    SwapViews(v1::SwapViewsRequest),
    Mirror(v1::MirrorRequest),
    Remove(v1::RemoveRequest),
    Report(v1::ReportRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RegistryReply {
    Views(v1::Views),
    /// To any other call.
    Done,
    /// An error or a timeout: the call may or may not have had its effect.
    Failed(String),
}
