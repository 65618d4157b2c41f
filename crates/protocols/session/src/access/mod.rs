//! The one way from a user to the shard.
//!
//! Protocols and admin routes are given a [`Gate`] instead of the shard. It takes only requests and
//! messages that are [`Authorized`], and only a [`User`] can make those, by checking its [`Rights`].

mod gate;
mod login;
mod names;
mod rights;
mod user;

use std::ops::Deref;

use topicmesh_engine::{ConsumerId, Request, Transaction};

pub use self::{
    gate::Gate,
    login::Login,
    names::{Names, REPLY_QUEUE_PREFIX},
    rights::{Action, AllRights, Rights},
    user::User,
};

/// A request or a message that has passed a user's rights. It can be read, but not changed.
#[derive(Debug)]
pub struct Authorized<T>(T);

impl<T> Deref for Authorized<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// These requests need no right, since they only wind up what was authorized before.
impl Authorized<Request> {
    pub fn cancel(consumer: ConsumerId) -> Self {
        Self(Request::Cancel(consumer))
    }

    pub fn drain(consumer: ConsumerId) -> Self {
        Self(Request::Drain(consumer))
    }

    pub fn flush() -> Self {
        Self(Request::Flush)
    }

    /// For [`Uncommitted`](crate::Uncommitted), which takes only authorized messages.
    pub(crate) fn commit(work: Transaction) -> Self {
        Self(Request::Commit(work))
    }
}
