//! Frames and methods. Decoding borrows from the input and allocates nothing.

mod frame;
pub(crate) mod id;
mod method;

pub(crate) use frame::{
    BadFrame, ContentHeader, FRAME_END, FRAME_OVERHEAD, Frame, FrameKind, Parsed, put_frame,
};
pub(crate) use id::MethodId;
pub(crate) use method::{BindMethod, Consume, Method, Publish, Tuning};
