//! The wire format. Decoding borrows from the input and allocates nothing.

pub(crate) mod code;
mod decode;
mod encode;
mod frame;
mod performative;

pub(crate) use decode::{MAX_DEPTH, Raw};
pub(crate) use encode::{Binary, Composite, Described, Encode, Encoded, Map, Symbol, Symbols};
pub(crate) use encode::{Texts, Timestamp, put_list, put_map};
pub(crate) use frame::{Frame, Parsed, PutFrame};
pub(crate) use performative::{Attach, Disposition, Flow, Open, Performative, State, Transfer};

/// Bytes that break the protocol's grammar, or one of its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a value runs past the end of its frame, list or map")]
    Truncated,
    #[error("unknown type code {0:#04x}")]
    UnknownType(u8),
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the count of a list, map or array does not fit its content")]
    BadCount,
    #[error("a string or symbol is not UTF-8")]
    NotUtf8,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("a frame of {size} bytes is larger than the max-frame-size of {limit}")]
    FrameTooLarge { size: usize, limit: usize },
}
