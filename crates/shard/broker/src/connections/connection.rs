//! One AMQP connection: a socket, and the endpoint that makes sense of it.

use std::net::SocketAddr;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use topicmesh_engine::{ClientId, Shard};
use topicmesh_session::Endpoint;

use super::socket::Socket;

pub struct Connection {
    pub id: ClientId,
    pub remote: SocketAddr,
    pub opened: Timestamp,
    pub endpoint: Box<dyn Endpoint>,
    pub socket: Socket,
    /// Counts toward `limits.maxConnections`.
    pub is_admitted: bool,
    /// Checks its password.
    pub login: Option<AbortOnDropHandle<()>>,
    /// When the socket last took output, or had none waiting.
    pub flowed_ms: u64,
    /// Its entry among the timers, which may be earlier than its deadline.
    pub timer_ms: Option<u64>,
    /// It is on the list of connections to drive.
    pub is_due: bool,
    /// It is on a list of connections that wait for the shard.
    pub is_parked: bool,
    pub was_told_of_eof: bool,
}

impl Connection {
    /// Hands the endpoint one buffer of input at most, so that every connection gets its share of a turn.
    pub fn receive(&mut self, buffer: &mut [u8], shard: &mut Shard, now_ms: u64) {
        if self.endpoint.wants_input() {
            let bytes = self.socket.read(buffer);
            if !bytes.is_empty() {
                self.endpoint.handle_input(bytes, shard, now_ms);
            }
        }
    }

    /// Drives the endpoint and writes what it says. Gives whether it has more to say at once.
    pub fn respond(&mut self, shard: &mut Shard, now_ms: u64) -> bool {
        // A client that is not being read, and cannot be written to, would never be seen to leave.
        let is_gone =
            self.socket.has_ended || self.socket.is_broken && !self.endpoint.wants_input();
        if is_gone && !self.was_told_of_eof {
            self.was_told_of_eof = true;
            self.endpoint.handle_eof(shard, now_ms);
        }
        if self.socket.unsent_bytes() == 0 {
            self.flowed_ms = now_ms;
        }
        self.drive(shard, now_ms);
        let sent = self.socket.flush();
        if sent == 0 {
            return self.socket.is_broken && !self.was_told_of_eof && !self.endpoint.wants_input();
        }
        self.flowed_ms = now_ms;
        let Some(client) = self.endpoint.client() else { return false };
        client.handle_sent(sent);
        // The room that this made may let deliveries go on.
        let was_drained = self.socket.unsent_bytes() == 0;
        self.drive(shard, now_ms);
        was_drained && self.socket.unsent_bytes() > 0
    }

    pub fn has_unread_input(&self) -> bool {
        self.socket.may_have_input && !self.socket.has_ended && self.endpoint.wants_input()
    }

    fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.endpoint.drive(shard, now_ms);
        while let Some(piece) = self.endpoint.poll_output() {
            self.socket.queue(piece);
        }
    }
}
