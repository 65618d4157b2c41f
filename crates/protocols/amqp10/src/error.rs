//! What we tell a client when we refuse a message, a link or its connection.

use topicmesh_engine::{Refusal, RefusalKind};
use topicmesh_session::TooLarge;

use crate::wire::{Composite, Encode, Malformed, Symbol, code};

/// Leaves room for the rest of a frame of 512 bytes, the smallest that a client may ask for.
const MAX_DESCRIPTION_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {description}", condition.symbol())]
pub struct Error {
    condition: Condition,
    description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Decode,
    Forced,
    Framing,
    HandleInUse,
    IllegalState,
    InvalidField,
    MessageTooLarge,
    NotFound,
    NotImplemented,
    PreconditionFailed,
    ResourceDeleted,
    ResourceLimit,
    ResourceLocked,
    RolledBack,
    UnattachedHandle,
    Unauthorized,
    UnknownTransaction,
}

impl Condition {
    #[cold]
    pub(crate) fn because(self, description: impl Into<String>) -> Error {
        let mut description = description.into();
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        Error { condition: self, description }
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Decode => "amqp:decode-error",
            Self::Forced => "amqp:connection:forced",
            Self::Framing => "amqp:connection:framing-error",
            Self::HandleInUse => "amqp:session:handle-in-use",
            Self::IllegalState => "amqp:illegal-state",
            Self::InvalidField => "amqp:invalid-field",
            Self::MessageTooLarge => "amqp:link:message-size-exceeded",
            Self::NotFound => "amqp:not-found",
            Self::NotImplemented => "amqp:not-implemented",
            Self::PreconditionFailed => "amqp:precondition-failed",
            Self::ResourceDeleted => "amqp:resource-deleted",
            Self::ResourceLimit => "amqp:resource-limit-exceeded",
            Self::ResourceLocked => "amqp:resource-locked",
            Self::RolledBack => "amqp:transaction:rollback",
            Self::UnattachedHandle => "amqp:session:unattached-handle",
            Self::Unauthorized => "amqp:unauthorized-access",
            Self::UnknownTransaction => "amqp:transaction:unknown-id",
        }
    }
}

impl Error {
    /// Passes up an error that must end the connection, and gives back any other.
    pub(crate) fn unless_fatal(self) -> Result<Self, Self> {
        if self.condition == Condition::Forced { Err(self) } else { Ok(self) }
    }
}

impl Encode for Error {
    fn encode(&self, out: &mut Vec<u8>) {
        let condition = Symbol(self.condition.symbol());
        Composite(code::ERROR, &[&condition, &self.description.as_str()]).encode(out);
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Condition::Decode.because(malformed.to_string())
    }
}

impl From<TooLarge> for Error {
    fn from(too_large: TooLarge) -> Self {
        Condition::ResourceLimit.because(too_large.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let condition = match refusal.kind {
            RefusalKind::AccessRefused => Condition::Unauthorized,
            RefusalKind::NotFound => Condition::NotFound,
            RefusalKind::Locked => Condition::ResourceLocked,
            RefusalKind::PreconditionFailed => Condition::PreconditionFailed,
            // Makes clients try again, perhaps through a healthier shard.
            RefusalKind::Unavailable => Condition::Forced,
        };
        condition.because(refusal.text)
    }
}
