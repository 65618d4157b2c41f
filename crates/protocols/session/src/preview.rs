//! Parsing messages before they reach the engine's thread.
//!
//! Whether a message is well formed, and what its properties ask for, depends only on its bytes and on
//! who sent it. So the thread that has read it can find that out. The connection then takes its word for
//! those very bytes, and parses whatever it has no word on, so a preview can be left out or fail.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use topicmesh_engine::Message;

use crate::Settings;

/// Of a sound message that has no group, no delay and no further routing keys, and is stored as it
/// came.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preview {
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    /// Where these are in the bytes, in a protocol that sends them along with the properties.
    pub subject: Range<usize>,
    pub body_at: usize,
}

/// Holds the input, so that an address within it stands for the same bytes for as long as this lives.
#[derive(Default)]
pub struct Previews {
    input: Arc<Vec<u8>>,
    /// In the order of the input.
    found: VecDeque<(Range<usize>, Preview)>,
}

/// What it takes to preview one connection's next input.
pub struct Previewer {
    pub settings: Arc<Settings>,
    pub user: String,
    /// How much of it belongs to a frame that has begun.
    pub(crate) skip_bytes: usize,
    pub(crate) scan: fn(&Self, &[u8], &mut Previews),
}

impl Preview {
    /// `None` unless the message is as plain as that. `sent` holds its body and its routing key, if it
    /// has them.
    pub fn of(message: &Message<'_>, sent: &[u8]) -> Option<Self> {
        (message.piece.is_none() && message.delay.is_none() && message.extra_keys.is_empty()).then(
            || Self {
                priority: message.priority,
                ttl_ms: message.ttl_ms,
                subject: place(message.routing_key, sent).unwrap_or_default(),
                body_at: sent.len() - message.body.len(),
            },
        )
    }
}

impl Previewer {
    pub fn run(&self, input: Vec<u8>) -> Previews {
        let input = Arc::new(input);
        let mut previews = Previews { input: input.clone(), found: VecDeque::new() };
        (self.scan)(self, input.get(self.skip_bytes..).unwrap_or_default(), &mut previews);
        previews
    }
}

impl Previews {
    /// Input that nobody has looked at.
    pub fn none(input: Vec<u8>) -> Self {
        Self { input: Arc::new(input), found: VecDeque::new() }
    }

    pub fn input(&self) -> Arc<Vec<u8>> {
        self.input.clone()
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8], preview: Preview) {
        self.found.extend(place(bytes, &self.input).map(|place| (place, preview)));
    }

    /// Drops those before it, whose messages the connection has passed over.
    #[inline]
    pub fn take(&mut self, bytes: &[u8]) -> Option<Preview> {
        let wanted = place(bytes, &self.input)?;
        while self.found.pop_front_if(|(place, _)| place.start < wanted.start).is_some() {}
        self.found.pop_front_if(|(place, _)| *place == wanted).map(|(_, preview)| preview)
    }
}

/// Where `part` lies in `whole`, if it does.
#[inline]
fn place(part: &[u8], whole: &[u8]) -> Option<Range<usize>> {
    let start = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    Some(start..start + part.len()).filter(|place| place.end <= whole.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_is_given_once_and_only_for_its_own_bytes() {
        let preview = |priority| Preview { priority, ttl_ms: None, subject: 0..0, body_at: 0 };
        let mut previews = Previews::none(b"aabbcc".to_vec());
        let input = previews.input();
        input.chunks(2).zip(1..).for_each(|(bytes, number)| previews.add(bytes, preview(number)));

        let copy = input.to_vec();
        assert_eq!(previews.take(&copy[4..]), None);
        assert_eq!(previews.take(&input[2..3]), None);
        assert_eq!(previews.take(&input[2..4]), Some(preview(2)));
        assert_eq!(previews.take(&input[2..4]), None);
        assert_eq!(previews.take(&input[4..]), Some(preview(3)));
    }
}
