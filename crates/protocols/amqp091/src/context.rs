//! What the channels of one logged-in client share.

use std::collections::BTreeSet;

use crate::{Amqp091, Scratch};

pub(crate) type Context<'a> = topicmesh_session::Context<'a, Amqp091>;

#[derive(Default)]
pub struct Shared {
    /// The client understands a `basic.cancel` from the server.
    pub(crate) hears_cancel: bool,
    pub(crate) scratch: Scratch,
    /// Channels with frames that wait.
    pub(crate) holding: BTreeSet<u16>,
    /// Only publishers are told of a block: some clients hang up on one that lasts.
    pub(crate) is_publisher: bool,
}
