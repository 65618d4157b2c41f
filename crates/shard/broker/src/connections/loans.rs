//! Having workers read sockets and parse messages, and encode deliveries and write them, TLS included.
//!
//! A worker borrows a connection's wire for one round and gives it back, so nothing about a connection
//! is shared or locked, and its bytes keep their order.

use std::mem;

use topicmesh_engine::ClientId;
use topicmesh_session::{Pieces, Previewer, Previews};

use super::{
    socket::Socket,
    wake::Woken,
    wire::{Flushed, Stop, Wire},
};
use crate::pool::Pool;

/// Handing work over and back costs about as much as sending this much, or this many small writes.
const WORTHWHILE_BYTES: usize = 16 << 10;
const WORTHWHILE_SOCKETS: usize = 32;
/// For the buffers of all reads that are under way.
const READING_BYTES: usize = 2 << 20;

pub struct Loan {
    pub id: ClientId,
    pub wire: Box<Wire>,
    pub output: Pieces,
    /// How much to read; 0 for nothing.
    pub room_bytes: usize,
    pub previewer: Option<Previewer>,
}

pub struct Returned {
    pub id: ClientId,
    pub wire: Box<Wire>,
    pub flushed: Flushed,
    pub read: Option<Stop>,
    pub input: Previews,
    room_bytes: usize,
}

pub struct Loans {
    workers: usize,
    /// How many there have been.
    pub count: u64,
    /// A wire can be lent only once at a time, which bounds these.
    gathered: Vec<Loan>,
    reading_bytes: usize,
}

impl Loans {
    pub fn new(workers: usize) -> Self {
        Self { workers, count: 0, gathered: Vec::new(), reading_bytes: 0 }
    }

    /// Whether to lend a wire for this many bytes, in a turn that writes to this many sockets.
    pub fn want(&self, size_bytes: usize, sockets: usize) -> bool {
        self.workers > 0 && (size_bytes >= WORTHWHILE_BYTES || sockets >= WORTHWHILE_SOCKETS)
    }

    /// How much of `room_bytes` a worker should read of a socket, to judge by its last read.
    pub fn room_to_read(&self, socket: &Socket, room_bytes: usize) -> Option<usize> {
        let room_bytes = room_bytes.min(4 * socket.last_read_bytes);
        // Taking bytes in is cheaper than sending them, but for TLS.
        let work_bytes = socket.last_read_bytes / if socket.is_tls { 1 } else { 8 };
        (self.want(work_bytes, 1) && self.reading_bytes + room_bytes <= READING_BYTES)
            .then_some(room_bytes)
    }

    pub fn lend(&mut self, loan: Loan) {
        self.count += 1;
        self.reading_bytes += loan.room_bytes;
        self.gathered.push(loan);
    }

    /// Shares out what has been lent since the last call.
    pub fn dispatch(&mut self, pool: &Pool, woken: &Woken) {
        let size = self.gathered.len().div_ceil(self.workers.max(1));
        while !self.gathered.is_empty() {
            let rest = self.gathered.split_off(size.min(self.gathered.len()));
            let (share, woken) = (mem::replace(&mut self.gathered, rest), woken.clone());
            pool.run(move || woken.give_back(share.into_iter().map(Loan::serve).collect()));
        }
    }

    pub fn note_return(&mut self, returned: &Returned) {
        self.reading_bytes -= returned.room_bytes;
    }
}

impl Loan {
    fn serve(self) -> Returned {
        let Self { id, mut wire, output, room_bytes, previewer } = self;
        let mut input = Vec::new();
        let flushed = wire.flush(output);
        let read = (room_bytes > 0).then(|| wire.read(&mut input, room_bytes));
        let input = match previewer {
            Some(previewer) => previewer.run(input),
            None => Previews::none(input),
        };
        Returned { id, wire, flushed, read, input, room_bytes }
    }
}
