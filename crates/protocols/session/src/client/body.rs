//! Sending a large body without a copy.

use topicmesh_engine::Run;

/// A body this large is sent from the log's own copy, which all of its consumers then share.
pub const LARGE_BODY_BYTES: usize = 64 << 10;

/// Keeps a message's batch alive while the socket sends its body.
pub struct Body {
    pub run: Run,
    pub index: usize,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.run.messages().nth(self.index).expect("the index came from this run").body
    }
}
