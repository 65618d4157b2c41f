//! Our answer to an `attach`. It echoes parts of the client's frame, which is gone by the time that
//! the engine has replied, so it is encoded in advance.

use crate::{
    context::Context,
    message::Publish,
    wire::{Attach, Composite, Encode, Encoded, PutFrame, code},
};

/// Both of the answers that may come, encoded. They count as held until one is sent.
pub(super) struct Answers {
    granted: Vec<u8>,
    /// Its null terminus says that a `detach` follows.
    refused: Vec<u8>,
}

impl Answers {
    /// `terminus` is our end of the link as we grant it, encoded.
    pub(super) fn new(attach: &Attach<'_>, terminus: &[u8], cx: &mut Context<'_>) -> Self {
        let max_bytes = Publish::max_bytes(&cx.client.settings) as u64;
        let answers = Self {
            granted: encode(attach, &Encoded(terminus), max_bytes),
            refused: encode(attach, &(), max_bytes),
        };
        cx.client.traffic.held.add(answers.size_bytes());
        answers
    }

    pub(super) fn send(&self, is_granted: bool, channel: u16, cx: &mut Context<'_>) {
        let answer = if is_granted { &self.granted } else { &self.refused };
        cx.out.frame(channel, 0, |out| out.extend_from_slice(answer));
        cx.client.traffic.held.remove(self.size_bytes());
    }

    fn size_bytes(&self) -> usize {
        self.granted.len() + self.refused.len()
    }
}

fn encode(attach: &Attach<'_>, terminus: &dyn Encode, max_bytes: u64) -> Vec<u8> {
    let Attach { name, handle, receives, sender_mode, receiver_mode, source, target, .. } = attach;
    let fields: &[&dyn Encode] = if *receives {
        &[name, handle, &false, sender_mode, receiver_mode, &terminus, target, &(), &(), &0u32]
    } else {
        &[name, handle, &true, sender_mode, &0u8, source, &terminus, &(), &(), &(), &max_bytes]
    };
    Composite(code::ATTACH, fields).to_bytes()
}
