//! One AMQP connection: a socket, and the endpoint that makes sense of it.

use std::{mem, net::SocketAddr};

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use topicmesh_engine::{ClientId, Shard};
use topicmesh_session::Endpoint;

use super::{
    loans::{Loans, Returned},
    socket::Socket,
};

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
    /// Takes its wire back from a worker, with what that has read.
    pub fn take_back(&mut self, returned: Returned, shard: &mut Shard, now_ms: u64) {
        let previews = self.socket.take_back(returned);
        let input = previews.input();
        match self.endpoint.client() {
            _ if input.is_empty() => {}
            Some(client) => client.handle_previewed(previews, shard, now_ms),
            None => self.endpoint.handle_input(&input, shard, now_ms),
        }
    }

    /// Drives the endpoint and writes what it says, or has a worker write it. This turn sees to so
    /// many `sockets`. Gives whether it has more to say at once.
    pub fn respond(
        &mut self,
        loans: &mut Loans,
        sockets: usize,
        shard: &mut Shard,
        now_ms: u64,
    ) -> bool {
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
        self.report_progress(now_ms);
        self.drive(shard, now_ms);
        if self.socket.can_flush() {
            if loans.want(self.socket.unsent_bytes(), sockets) && !self.endpoint.is_finished() {
                loans.lend(self.socket.lend(self.id, 0));
            } else {
                self.socket.flush();
            }
        }
        if !self.report_progress(now_ms) {
            return self.socket.is_broken && !self.was_told_of_eof && !self.endpoint.wants_input();
        }
        // The room that this made may let deliveries go on.
        self.drive(shard, now_ms);
        self.socket.can_flush()
    }

    pub fn has_unread_input(&self) -> bool {
        self.socket.can_read() && self.endpoint.wants_input()
    }

    /// Gives whether there was any, and a client to tell.
    fn report_progress(&mut self, now_ms: u64) -> bool {
        let has_sent = mem::take(&mut self.socket.has_sent);
        if has_sent {
            self.flowed_ms = now_ms;
        }
        // What a broken socket has dropped must not make room for more deliveries.
        let Some(client) = self.endpoint.client().filter(|_| !self.socket.is_broken) else {
            return false;
        };
        client.handle_unsent(self.socket.unsent_bytes());
        has_sent
    }

    fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.endpoint.drive(shard, now_ms);
        self.socket.queue(self.endpoint.take_output());
    }
}
