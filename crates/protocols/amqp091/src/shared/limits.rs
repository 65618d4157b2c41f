//! The fixed bounds on a client's connection. Those that can be set are in [`Settings`](crate::Settings).

/// Frames during the handshake. It is what a stranger can make us hold.
pub const HANDSHAKE_FRAME_BYTES: usize = 16 << 10;

/// How long a peer has to answer our close. Hanging up at once could reset the socket, and lose
/// the reason.
pub const CLOSE_MS: u64 = 1000;
/// How long the frames before a peer's close or hang-up may take to be handled.
pub const LEAVE_MS: u64 = 10_000;

/// One consumer's turn at the socket.
pub const RUN_MESSAGES: u64 = 1024;
pub const RUN_BYTES: usize = 128 << 10;
/// A body this large is sent from the log's own copy, which all of its consumers then share.
pub const LARGE_BODY_BYTES: usize = 64 << 10;
