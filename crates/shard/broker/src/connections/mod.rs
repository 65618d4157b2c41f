//! Every AMQP connection of the shard, and their part in a turn.

mod admission;
mod agenda;
mod connection;
mod describe;
mod loans;
mod socket;
mod table;
mod upkeep;
mod wake;
mod wire;

use std::{mem, sync::Arc};

use topicmesh_engine::{ClientEvent, ClientId, Phase, Shard};

use self::{
    agenda::Agenda,
    connection::Connection,
    loans::{Loan, Loans},
    table::Table,
    wake::Woken,
};
use crate::{Broker, accounts::Roster};

/// The most that one connection is read in a turn. It fits the processor's cache.
const READ_BYTES: usize = 256 << 10;
/// Input that waits for room or for a login stays with its connection, and there may be thousands.
const CAUTIOUS_READ_BYTES: usize = 8 << 10;

pub struct Connections {
    broker: Arc<Broker>,
    table: Table,
    forwarders: Vec<ClientId>,
    agenda: Agenda,
    woken: Woken,
    pub loans: Loans,
    /// The users whose rights the connections have.
    roster: Arc<Roster>,
    pub counts: Counts,
    /// Shared by all connections, so that an idle one has no buffer.
    buffer: Vec<u8>,
    /// Kept for its capacity.
    scratch: Vec<ClientId>,
}

/// Of clients, not forwarders.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub open: usize,
    pub opened: u64,
    pub refused: u64,
    /// Closed by us, for a fault or on request.
    pub closed_by_broker: u64,
    /// As of the last upkeep.
    pub unsent_bytes: usize,
}

impl Connections {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self {
            loans: Loans::new(broker.pool.threads()),
            roster: broker.accounts.roster(),
            broker,
            table: Table::default(),
            forwarders: Vec::new(),
            agenda: Agenda::default(),
            woken: Woken::default(),
            counts: Counts::default(),
            buffer: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// An id for a client of the shard that is not a connection.
    pub fn socketless_id(&mut self) -> ClientId {
        self.table.socketless_id()
    }

    /// Takes what the workers have read, and reads the sockets that have input.
    pub fn receive(&mut self, shard: &mut Shard, now_ms: u64) {
        let mut ids = mem::take(&mut self.scratch);
        self.woken.drain_into(&mut ids);
        for &id in &ids {
            self.table.get(id).into_iter().for_each(|connection| connection.socket.wake());
        }
        ids.append(&mut self.agenda.readable);
        for returned in self.woken.take_returned() {
            self.loans.note_return(&returned);
            let Some(connection) = self.table.get(returned.id) else { continue };
            connection.take_back(returned, shard, now_ms);
            ids.push(connection.id);
        }
        ids.drain(..).for_each(|id| self.read(id, shard, now_ms));
        self.loans.dispatch(&self.broker.pool, &self.woken);
        self.scratch = ids;
    }

    /// One buffer at most, so that every connection gets its share of a turn.
    fn read(&mut self, id: ClientId, shard: &mut Shard, now_ms: u64) {
        let Some(connection) = self.table.get(id) else { return };
        self.agenda.make_due(connection);
        if !connection.has_unread_input() {
            return;
        }
        let Connection { endpoint, socket, .. } = connection;
        let may_stall = endpoint.client().is_some_and(|c| shard.congested() || c.user().is_none());
        let room_bytes = if may_stall { CAUTIOUS_READ_BYTES } else { READ_BYTES };
        // Input that a worker held would not save the client from a timeout in this turn.
        if let Some(room_bytes) = self.loans.room_to_read(socket, room_bytes)
            && endpoint.deadline().is_none_or(|at_ms| now_ms < at_ms)
        {
            let previewer = endpoint.client().and_then(|client| client.previewer());
            return self.loans.lend(Loan { previewer, ..socket.lend(id, room_bytes) });
        }
        self.buffer.clear();
        socket.read(&mut self.buffer, room_bytes);
        if !self.buffer.is_empty() {
            endpoint.handle_input(&self.buffer, shard, now_ms);
        }
    }

    /// Gives the event back if it is not for a connection.
    pub fn handle_event(
        &mut self,
        id: ClientId,
        event: ClientEvent,
        shard: &mut Shard,
    ) -> Option<ClientEvent> {
        let Some(connection) = self.table.get(id) else { return Some(event) };
        connection.endpoint.client()?.handle_event(event, shard);
        self.agenda.make_due(connection);
        None
    }

    /// Drives the connections that can get further, and writes their output.
    pub fn respond(&mut self, shard: &mut Shard, now_ms: u64) {
        let mut ids = mem::take(&mut self.scratch);
        // Forwarders go first, since confirms on every shard wait for them.
        for &id in &self.forwarders {
            self.table.get(id).expect("listed until it is removed").is_due = true;
            ids.push(id);
        }
        self.agenda.take_due(&mut ids, &mut self.table, shard, now_ms);
        let sockets = ids.len();
        ids.drain(..).for_each(|id| self.respond_to(id, sockets, shard, now_ms));
        self.loans.dispatch(&self.broker.pool, &self.woken);
        self.scratch = ids;
    }

    fn respond_to(&mut self, id: ClientId, sockets: usize, shard: &mut Shard, now_ms: u64) {
        let Some(connection) = self.table.get(id) else { return };
        if !mem::take(&mut connection.is_due) {
            return;
        }
        let has_more = connection.respond(&mut self.loans, sockets, shard, now_ms);
        if connection.endpoint.is_finished() {
            if connection.socket.is_lent() {
                // It is driven again when its wire comes back.
                return;
            }
            if let Some(connection) = self.remove(id, shard) {
                connection.socket.close_gently();
            }
            return;
        }
        if let Some(login) = connection.endpoint.client().and_then(|client| client.poll_login()) {
            connection.login = Some(admission::check_login(id, login, self.broker.clone()));
        }
        if has_more {
            self.agenda.make_due(connection);
        }
        self.agenda.file(connection, shard);
    }

    pub fn deadline(&self, shard: &Shard) -> u64 {
        self.agenda.deadline(shard)
    }

    pub fn woken(&self) -> Woken {
        self.woken.clone()
    }

    fn remove(&mut self, id: ClientId, shard: &mut Shard) -> Option<Box<Connection>> {
        let mut connection = self.table.remove(id)?;
        self.agenda.cancel_timer(&mut connection);
        self.counts.open -= usize::from(connection.is_admitted);
        let (number, remote) = (table::serial(id), connection.remote);
        // A shard that stops serving has said so once, for all of its clients.
        let is_serving = shard.phase() == Phase::Serving;
        let failure = connection.endpoint.failure().map(str::to_owned);
        match (connection.endpoint.client(), failure) {
            (None, reason) => {
                self.forwarders.retain(|&forwarder| forwarder != id);
                tracing::debug!(%remote, reason, "a forwarder has left");
            }
            (Some(client), Some(reason)) if connection.is_admitted && is_serving => {
                self.counts.closed_by_broker += 1;
                let user = client.user();
                tracing::info!(connection = number, %remote, user, reason, "closed a client");
            }
            (Some(_), reason) => {
                tracing::debug!(connection = number, %remote, reason, "a client has left")
            }
        }
        connection.endpoint.disconnect(shard);
        Some(connection)
    }
}
