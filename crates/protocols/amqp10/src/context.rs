//! What the sessions of one logged-in client share.

use crate::{
    Amqp10,
    management::Responses,
    message::{Scratch, Stamp},
    transactions::Transactions,
    unsettled::Unsettled,
};

pub(crate) type Context<'a> = topicmesh_session::Context<'a, Amqp10>;

#[derive(Default)]
pub struct Shared {
    /// The client's container id. It and the stamp are known from the client's `open` on.
    pub(crate) container: String,
    pub(crate) stamp: Stamp,
    pub(crate) scratch: Scratch,
    /// Room for the sections before the body of the message that is being sent.
    pub(crate) head: Vec<u8>,
    /// How many links there are, over all sessions.
    pub(crate) links: usize,
    pub(crate) unsettled: Unsettled,
    pub(crate) transactions: Transactions,
    pub(crate) responses: Responses,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done,
    /// It must be offered again later.
    Stalled,
}

/// Names a link. We use the same channel and handle as the client does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) channel: u16,
    pub(crate) handle: u32,
}

/// Who is given the engine's reply to a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asker {
    Link(Place),
    Transaction(u32),
    /// The reply is dropped, but the client's close still waits for it.
    Nobody,
}

impl Asker {
    pub(crate) fn tag(self) -> u64 {
        match self {
            Self::Link(Place { channel, handle }) => u64::from(channel) << 32 | u64::from(handle),
            Self::Transaction(id) => 1 << 48 | u64::from(id),
            Self::Nobody => 2 << 48,
        }
    }

    pub(crate) fn of(tag: u64) -> Self {
        match tag >> 48 {
            0 => Self::Link(Place { channel: (tag >> 32) as u16, handle: tag as u32 }),
            1 => Self::Transaction(tag as u32),
            _ => Self::Nobody,
        }
    }
}
