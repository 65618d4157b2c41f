//! The errors that close a channel or a connection.

use std::fmt;

use bytes::BufMut;
use topicmesh_engine::{Refusal, RefusalKind};
use topicmesh_properties::{Malformed, Put};
use topicmesh_session::TooLarge;

use crate::wire::{BadFrame, MethodId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    pub(crate) fn because(self, detail: impl Into<String>) -> Exception {
        Exception { code: self, detail: detail.into(), method: 0 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    code: Code,
    detail: String,
    method: MethodId,
}

impl Exception {
    /// Names the method that failed, which some clients branch on.
    pub(crate) fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    pub(crate) fn spares_connection(&self) -> bool {
        (400..500).contains(&(self.code as u16))
    }

    /// Writes the arguments of `channel.close` or `connection.close`.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u16(self.code as u16);
        out.put_text(&self.to_string());
        out.put_u32(self.method);
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.code.name(), self.detail)
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::AccessRefused => Code::AccessRefused,
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::Locked => Code::ResourceLocked,
            RefusalKind::PreconditionFailed => Code::PreconditionFailed,
            // The one code that makes clients try again, perhaps through a healthier shard.
            RefusalKind::Unavailable => Code::ConnectionForced,
        };
        code.because(refusal.text)
    }
}

impl From<Malformed> for Exception {
    fn from(malformed: Malformed) -> Self {
        let code = match malformed {
            Malformed::TooDeep | Malformed::NotUtf8 => Code::PreconditionFailed,
            _ => Code::FrameError,
        };
        code.because(malformed.to_string())
    }
}

impl From<BadFrame> for Exception {
    fn from(bad: BadFrame) -> Self {
        Code::FrameError.because(bad.to_string())
    }
}

impl From<TooLarge> for Exception {
    fn from(too_large: TooLarge) -> Self {
        Code::PreconditionFailed.because(too_large.to_string())
    }
}

impl From<Exception> for Refusal {
    fn from(exception: Exception) -> Self {
        Self { kind: RefusalKind::PreconditionFailed, text: exception.detail }
    }
}
