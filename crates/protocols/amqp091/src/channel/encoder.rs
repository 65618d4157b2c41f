//! The frames of `basic.deliver` and `basic.get-ok`.

use bytes::{BufMut, Bytes};
use topicmesh_engine::{Format, Message, Run, Value};
use topicmesh_properties::Put;
use topicmesh_session::{Body, LARGE_BODY_BYTES, Output, Translate};

use crate::{
    context::Context,
    delivery_headers::{with_delivery_count, with_kept},
    output::PutFrames,
    wire::id,
};

/// All that it takes to write one run, on any thread.
pub(super) struct Encoder {
    channel: u16,
    first_tag: u64,
    shows_count: bool,
    translate: Translate,
}

impl Encoder {
    pub(super) fn new(
        channel: u16,
        first_tag: u64,
        run: &Run,
        queue: &str,
        cx: &Context<'_>,
    ) -> Self {
        // Only consumers of quorum queues are told how often a message has come back.
        let kind = || cx.shard.declaration(queue)?.arguments.get("x-queue-type");
        let shows_count =
            run.returns > 0 && matches!(kind(), Some(Value::Text(kind)) if kind == "quorum");
        Self { channel, first_tag, shows_count, translate: cx.client.settings.translate }
    }

    pub(super) fn deliver(&self, run: &Run, consumer_tag: &[u8], out: &mut Output) {
        for (index, message) in run.messages().enumerate() {
            out.method(self.channel, id::BASIC_DELIVER, |out| {
                out.put_short(consumer_tag);
                self.put_envelope(run, index, &message, out);
            });
            self.write_content(run, index, &message, out);
        }
    }

    pub(super) fn get_ok(&self, run: &Run, remaining: u32, out: &mut Output) {
        let message = run.messages().next().expect("a run is never empty");
        out.method(self.channel, id::BASIC_GET_OK, |out| {
            self.put_envelope(run, 0, &message, out);
            out.put_u32(remaining);
        });
        self.write_content(run, 0, &message, out);
    }

    #[inline]
    fn put_envelope(&self, run: &Run, index: usize, message: &Message<'_>, out: &mut Vec<u8>) {
        out.put_u64(self.first_tag + index as u64);
        out.push(run.redelivered.into());
        out.put_short(message.exchange);
        out.put_short(message.routing_key);
    }

    #[inline]
    fn write_content(&self, run: &Run, index: usize, message: &Message<'_>, out: &mut Output) {
        let translated = (message.format != Format::Amqp091).then(|| (self.translate)(message));
        let (properties, body) = match &translated {
            Some((properties, body)) => (&properties[..], &body[..]),
            None => (message.properties, message.body),
        };
        let counted = self.shows_count.then(|| with_delivery_count(properties, run.returns));
        let properties = counted.as_deref().unwrap_or(properties);
        let marked = run.kept.map(|kept| with_kept(properties, kept));
        let properties = marked.as_deref().unwrap_or(properties);
        if body.len() < LARGE_BODY_BYTES || translated.is_some() {
            out.content(self.channel, properties, body);
        } else {
            let body = Bytes::from_owner(Body { run: run.clone(), index });
            out.shared_content(self.channel, properties, vec![body]);
        }
    }
}
