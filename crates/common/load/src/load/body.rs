use crate::MessageId;

/// The publisher in four bytes, then the sequence and the time in six each.
pub(super) const STAMP_BYTES: usize = 16;

/// A message body: a stamp, then filler that is the same in every message.
#[derive(Clone)]
pub(super) struct Body(Vec<u8>);

impl Body {
    pub(super) fn new(size_bytes: usize) -> Self {
        // Random, so that nothing on the way can compress it.
        let mut bytes = vec![0; size_bytes];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        Self(bytes)
    }

    pub(super) fn stamp(&mut self, id: MessageId, due_micros: u64) -> &[u8] {
        self.0[..4].copy_from_slice(&id.publisher.to_le_bytes());
        self.0[4..10].copy_from_slice(&id.sequence.to_le_bytes()[..6]);
        self.0[10..STAMP_BYTES].copy_from_slice(&due_micros.to_le_bytes()[..6]);
        &self.0
    }

    /// Returns the stamp of a received body, unless its filler is damaged.
    pub(super) fn read(&self, received: &[u8]) -> Option<(MessageId, u64)> {
        const SIX_BYTES: u64 = (1 << 48) - 1;
        let (stamp, filler) = received.split_first_chunk::<STAMP_BYTES>()?;
        let stamp = u128::from_le_bytes(*stamp);
        let id = MessageId { publisher: stamp as u32, sequence: (stamp >> 32) as u64 & SIX_BYTES };
        (*filler == self.0[STAMP_BYTES..]).then_some((id, (stamp >> 80) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_back_unless_the_body_is_damaged() {
        let mut body = Body::new(64);
        let id = MessageId { publisher: u32::MAX, sequence: 1 << 40 };
        let mut bytes = body.stamp(id, 1 << 47).to_vec();
        assert_eq!(body.read(&bytes), Some((id, 1 << 47)));
        assert_eq!(body.read(&bytes[..63]), None);
        bytes[40] ^= 1;
        assert_eq!(body.read(&bytes), None);
    }
}
