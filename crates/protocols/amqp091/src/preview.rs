//! Checking the properties of publishes ahead of the connection.

use std::ptr;

use topicmesh_engine::{Format, Message};
use topicmesh_session::{Preview, Previewer, Previews};

use crate::{
    prepare::{Publisher, Scratch},
    wire::{ContentHeader, Frame, FrameKind, Parsed},
};

pub(crate) fn scan(previewer: &Previewer, mut frames: &[u8], previews: &mut Previews) {
    let Previewer { settings, user, .. } = previewer;
    let (publisher, mut scratch) =
        (Publisher { settings, user, reply_queue: None }, Scratch::default());
    while let Ok(Parsed::Frame(frame)) = Frame::parse(frames, settings.max_frame_bytes as usize) {
        frames = &frames[frame.size()..];
        if frame.kind == FrameKind::Header
            && let Ok(ContentHeader { properties, .. }) = ContentHeader::decode(frame.payload)
            && let Some(preview) = publisher.preview(properties, &mut scratch)
        {
            previews.add(properties, preview);
        }
    }
}

impl Publisher<'_> {
    #[inline]
    pub(crate) fn preview(&self, properties: &[u8], scratch: &mut Scratch) -> Option<Preview> {
        let mut message = Message { properties, ..Message::default() };
        self.complete(&mut message, scratch).ok()?;
        Preview::of(&message, properties).filter(|_| ptr::eq(message.properties, properties))
    }
}

/// Does the work of [`Publisher::complete`], for an exchange that keeps no last values.
#[inline]
pub(crate) fn complete(message: &mut Message<'_>, preview: Preview) {
    message.format = Format::Amqp091;
    (message.priority, message.ttl_ms) = (preview.priority, preview.ttl_ms);
}
