//! What the host knows of a connection's wire, whether that is here or lent to a worker.

use std::{mem, task::Waker, time::Duration};

use tokio::sync::OwnedSemaphorePermit;
use topicmesh_engine::ClientId;
use topicmesh_net::Stream;
use topicmesh_session::{Pieces, Previews};

use super::{
    loans::{Loan, Returned},
    wire::{Flushed, Stop, Wire},
};

const LINGER: Duration = Duration::from_secs(5);

pub struct Socket {
    wire: Option<Box<Wire>>,
    pub is_tls: bool,
    /// Output that the wire has not been given yet.
    queued: Pieces,
    /// What it has been given, and had not sent when it was last here.
    in_wire_bytes: usize,
    /// The stream has taken some since this was last cleared.
    pub has_sent: bool,
    /// No read has had to wait since the last wake, so no wake is owed for what is there.
    may_have_input: bool,
    /// The last write had to wait, and whether there has been a wake since it began.
    is_full: bool,
    is_woken: bool,
    pub last_read_bytes: usize,
    /// The other end has sent all that it will.
    pub has_ended: bool,
    /// Nothing can be written any more. What has arrived can still be read.
    pub is_broken: bool,
    permit: OwnedSemaphorePermit,
}

impl Socket {
    pub fn new(stream: Stream, waker: Waker, permit: OwnedSemaphorePermit) -> Self {
        Self {
            is_tls: matches!(stream, Stream::Tls(_)),
            wire: Some(Box::new(Wire::new(stream, waker))),
            queued: Pieces::default(),
            in_wire_bytes: 0,
            has_sent: false,
            may_have_input: true,
            is_full: false,
            is_woken: false,
            last_read_bytes: 0,
            has_ended: false,
            is_broken: false,
            permit,
        }
    }

    pub fn wake(&mut self) {
        (self.may_have_input, self.is_woken) = (true, true);
    }

    pub fn is_lent(&self) -> bool {
        self.wire.is_none()
    }

    pub fn can_read(&self) -> bool {
        self.may_have_input && !self.has_ended && !self.is_lent()
    }

    pub fn can_flush(&self) -> bool {
        (!self.queued.is_empty() || self.is_full && self.is_woken) && !self.is_lent()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.in_wire_bytes + self.queued.size_bytes()
    }

    pub fn queue(&mut self, output: Pieces) {
        if !self.is_broken {
            self.queued.append(output);
        }
    }

    /// Appends what has arrived, as far as there is room.
    pub fn read(&mut self, input: &mut Vec<u8>, room_bytes: usize) {
        self.may_have_input = false;
        let stop = self.wire.as_mut().expect("it can be read").read(input, room_bytes);
        self.note_read(stop, input.len());
    }

    pub fn flush(&mut self) {
        let output = self.take_queued();
        let flushed = self.wire.as_mut().expect("it can be flushed").flush(output);
        self.note_flush(flushed);
    }

    /// For a worker to flush, and to read that much of. Wakes that come meanwhile are kept.
    pub fn lend(&mut self, id: ClientId, room_bytes: usize) -> Loan {
        self.may_have_input &= room_bytes == 0;
        let output = self.take_queued();
        Loan {
            id,
            wire: self.wire.take().expect("it is here"),
            output,
            room_bytes,
            previewer: None,
        }
    }

    /// Gives what the worker has read.
    pub fn take_back(&mut self, returned: Returned) -> Previews {
        let Returned { wire, flushed, read, input, .. } = returned;
        self.wire = Some(wire);
        self.note_flush(flushed);
        read.inspect(|&stop| self.note_read(stop, input.input().len()));
        input
    }

    /// Sends the rest and hangs up, in the background.
    pub fn close_gently(self) {
        let is_over = self.is_broken || self.has_ended && self.unsent_bytes() == 0;
        let Some(wire) = self.wire.filter(|_| !is_over) else { return };
        let (closing, permit) = (wire.close(self.queued), self.permit);
        tokio::spawn(async move {
            let _permit = permit;
            tokio::time::timeout(LINGER, closing).await
        });
    }

    fn take_queued(&mut self) -> Pieces {
        (self.in_wire_bytes, self.is_woken) = (self.unsent_bytes(), false);
        mem::take(&mut self.queued)
    }

    fn note_read(&mut self, stop: Stop, size_bytes: usize) {
        self.may_have_input |= stop == Stop::Done;
        (self.has_ended, self.last_read_bytes) = (stop == Stop::Ended, size_bytes);
    }

    fn note_flush(&mut self, Flushed { stop, sent_bytes, unsent_bytes }: Flushed) {
        (self.in_wire_bytes, self.is_full) = (unsent_bytes, stop == Stop::Waiting);
        self.has_sent |= sent_bytes > 0;
        if stop == Stop::Ended {
            (self.is_broken, self.queued) = (true, Pieces::default());
        }
    }
}
