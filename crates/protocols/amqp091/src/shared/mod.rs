//! What the AMQP 1.0 crate builds on, so that both protocols apply the same rules and budgets.

mod body;
pub(crate) mod budget;
mod input;
pub mod limits;
mod names;
mod notable;
mod traffic;
mod uncommitted;
mod user;

pub use self::{
    body::Body,
    budget::Account,
    input::{Input, Progress},
    names::{Names, REPLY_QUEUE_PREFIX},
    notable::Notable,
    traffic::Traffic,
    uncommitted::{TooLarge, Uncommitted},
    user::User,
};
pub use crate::output::Output;
