//! Sending a large body without a copy.

use topicmesh_engine::Run;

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
