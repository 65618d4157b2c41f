//! The open sessions, whichever side dialled them.

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use topicmesh_engine::Shard;
use topicmesh_proto::peer::PeerMessage;

use crate::host::{Handle, Host};

/// One turn can send a few messages for each queue and consumer, so this is well above their limits.
/// A peer that has stopped reading goes silent, and is dropped long before it gets this far behind.
const MAX_QUEUED: usize = 1 << 20;

#[derive(Default)]
pub struct Sessions {
    open: BTreeMap<u32, Session>,
    count: u64,
}

struct Session {
    /// Tells it from earlier sessions with the same peer, whose messages may still be on their way.
    number: u64,
    outbox: mpsc::Sender<PeerMessage>,
    /// Dropping it stops the session's reader.
    _alive: oneshot::Sender<()>,
}

impl Sessions {
    pub fn send(&mut self, ordinal: u32, message: PeerMessage, shard: &mut Shard) {
        let Some(session) = self.open.get(&ordinal) else { return };
        if session.outbox.try_send(message).is_err() {
            self.end(ordinal);
            shard.peer_disconnected(ordinal);
        }
    }

    pub fn end(&mut self, ordinal: u32) {
        self.open.remove(&ordinal);
    }

    fn is_current(&self, ordinal: u32, number: u64) -> bool {
        self.open.get(&ordinal).is_some_and(|session| session.number == number)
    }
}

/// The queue of a session's outgoing messages, and the stream that gRPC sends from it.
pub fn outbox() -> (mpsc::Sender<PeerMessage>, ReceiverStream<PeerMessage>) {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED);
    (sender, receiver.into())
}

/// Runs a session until either side ends it. It must not be cancelled.
pub async fn converse(
    host: Handle,
    ordinal: u32,
    outbox: mpsc::Sender<PeerMessage>,
    mut inbox: Streaming<PeerMessage>,
) {
    let (alive, mut ended) = oneshot::channel();
    let begin = move |host: &mut Host| {
        // What the shard has said so far was meant for the old session.
        host.apply_effects();
        host.sessions.count += 1;
        let number = host.sessions.count;
        host.sessions.open.insert(ordinal, Session { number, outbox, _alive: alive });
        host.shard.peer_connected(ordinal);
        number
    };
    let Ok(number) = host.ask(begin).await else { return };
    tracing::debug!(peer = ordinal, "a session has begun");
    let reason = loop {
        let message = tokio::select! {
            biased;
            // The host has ended it, and the shard knows.
            _ = &mut ended => return,
            message = inbox.message() => message,
        };
        match message {
            Ok(Some(message)) => {
                let pass_on = move |host: &mut Host| {
                    if host.sessions.is_current(ordinal, number) {
                        host.shard.peer_message(ordinal, message);
                    }
                };
                host.tell(pass_on).await;
            }
            Ok(None) => break "the peer ended it".to_owned(),
            Err(status) => break status.message().to_owned(),
        }
    };
    tracing::info!(peer = ordinal, reason, "the session with a peer has ended");
    let end = move |host: &mut Host| {
        if host.sessions.is_current(ordinal, number) {
            host.sessions.end(ordinal);
            host.shard.peer_disconnected(ordinal);
        }
    };
    host.tell(end).await;
}
