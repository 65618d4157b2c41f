//! `basic.publish`: gathering a message's frames, and handing it to the engine.

use bytes::BufMut;
use topicmesh_engine::{Message, Shard};
use topicmesh_properties::Put;
use topicmesh_session::{Confirms, Output, Verdict};

use super::{Channel, Mode, Step};
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    prepare::{Publisher, check_properties, check_size},
    preview,
    wire::{ContentHeader, Frame, FrameKind, Parsed, Publish, id},
};
use topicmesh_engine::Admission;

/// A message whose frames did not all arrive in one read.
pub(super) struct Incoming {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
    /// Known from the content header on.
    body_bytes: Option<usize>,
    properties: Vec<u8>,
    body: Vec<u8>,
    /// Its last frame has come, and is held until the shard has room.
    is_held: bool,
}

impl Incoming {
    pub(super) fn charged_bytes(&self) -> usize {
        self.properties.capacity() + self.body.capacity()
    }

    /// What the rest of its body will cost, as far as that is known.
    fn uncharged_bytes(&self) -> usize {
        self.body_bytes.map_or(0, |body_bytes| body_bytes.saturating_sub(self.body.capacity()))
    }

    /// Memory follows what has arrived, not what was announced.
    fn extend_body(&mut self, bytes: &[u8], body_bytes: usize) {
        let needed = self.body.len() + bytes.len();
        if needed > self.body.capacity() {
            self.body.reserve_exact((needed * 2).min(body_bytes) - self.body.len());
        }
        self.body.extend_from_slice(bytes);
    }
}

impl Channel {
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        publish: Publish<'_>,
        rest: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Step, Exception> {
        if publish.immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        cx.shared.is_publisher = true;
        if !matches!(self.mode, Mode::Transaction(_))
            && let Some(wait) = wait_for_room(&cx.shard)
        {
            return Ok(wait);
        }
        if let Some((properties, body, size)) = whole_content(rest, self.number, cx.out.frame_max())
        {
            check_size(&cx.client.settings, body.len() as u64)?;
            self.publish(publish, properties, body, cx)?;
            return Ok(Step::Took(size));
        }
        self.incoming = Some(Incoming {
            exchange: publish.exchange.to_vec(),
            routing_key: publish.routing_key.to_vec(),
            mandatory: publish.mandatory,
            body_bytes: None,
            properties: Vec::new(),
            body: Vec::new(),
            is_held: false,
        });
        Ok(Step::Took(0))
    }

    /// Whether the client may send a method now.
    #[inline]
    pub(super) fn is_between_messages(&self) -> bool {
        self.incoming.as_ref().is_none_or(|incoming| incoming.is_held)
    }

    /// Takes the next frame of a message.
    pub(super) fn content(
        &mut self,
        frame: Frame<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Step, Exception> {
        let Some(incoming) = &mut self.incoming else {
            return Err(Code::UnexpectedFrame.because("expected a method frame"));
        };
        let size_bytes = incoming.body.len() + frame.payload.len();
        if frame.kind == FrameKind::Body
            && incoming.body_bytes == Some(size_bytes)
            && !matches!(self.mode, Mode::Transaction(_))
        {
            match cx.client.admission(size_bytes, &mut cx.shard) {
                Admission::Now => {}
                Admission::Soon => return Ok(Step::Stalled),
                Admission::Blocked(_) => {
                    incoming.is_held = true;
                    return Ok(Step::Blocked);
                }
            }
        }
        let traffic = &mut cx.client.traffic;
        let is_whole_body =
            frame.kind == FrameKind::Body && incoming.body_bytes == Some(frame.payload.len());
        if !is_whole_body && !traffic.may_grow_partial(incoming.uncharged_bytes()) {
            return Ok(Step::Stalled);
        }
        let charged = incoming.charged_bytes();
        let mut body = frame.payload;
        match (frame.kind, incoming.body_bytes) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::decode(frame.payload)?;
                incoming.body_bytes = Some(check_size(&cx.client.settings, header.body_bytes)?);
                incoming.properties = header.properties.to_vec();
                body = &[];
            }
            (FrameKind::Body, Some(size)) if incoming.body.len() + body.len() > size => {
                let detail =
                    format!("the body is longer than the {size} bytes that its header announced");
                return Err(Code::FrameError.because(detail));
            }
            (FrameKind::Body, Some(_)) if is_whole_body => {}
            (FrameKind::Body, Some(size)) => incoming.extend_body(body, size),
            (_, None) => return Err(Code::UnexpectedFrame.because("expected a content header")),
            (_, Some(_)) => return Err(Code::UnexpectedFrame.because("expected a content body")),
        }
        traffic.partial.add(incoming.charged_bytes() - charged);
        if !frame.payload.is_empty() {
            traffic.renew_partial();
        }

        let is_complete = |incoming: &mut Incoming| {
            is_whole_body || incoming.body_bytes == Some(incoming.body.len())
        };
        if let Some(incoming) = self.incoming.take_if(is_complete) {
            traffic.partial.remove(incoming.charged_bytes());
            let Incoming { exchange, routing_key, mandatory, .. } = &incoming;
            let publish =
                Publish { exchange, routing_key, mandatory: *mandatory, immediate: false };
            let body = if is_whole_body { body } else { &incoming.body };
            self.publish(publish, &incoming.properties, body, cx)?;
        } else if let Err(why) = traffic.check_partial_size(cx.client.settings.max_message_bytes) {
            return Err(Code::ResourceError.because(why));
        }
        Ok(Step::Took(0))
    }

    #[inline]
    fn publish(
        &mut self,
        Publish { exchange, routing_key, mandatory, .. }: Publish<'_>,
        properties: &[u8],
        body: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let client = &mut *cx.client;
        let mut message = Message { exchange, routing_key, properties, body, ..Message::default() };
        match client.preview(properties) {
            Some(preview) if client.settings.last_value_for(exchange).is_none() => {
                preview::complete(&mut message, preview)
            }
            _ => {
                let reply_queue = self.reply_consumer.map(|id| self.consumers[&id].queue.as_str());
                Publisher { settings: &client.settings, user: client.user.name(), reply_queue }
                    .complete(&mut message, &mut cx.shared.scratch)?;
            }
        }
        // Checked only now, since `complete` may have put a longer name into `reply_to`.
        check_properties(message.properties, cx.out.frame_max())?;
        let authorized = client.user.authorize_publish(&mut message)?;
        client.traffic.published += 1;

        if let Mode::Transaction(transaction) = &mut self.mode {
            let unroutable = cx.shard.check_publish(*authorized, mandatory)?;
            let account = &mut client.traffic.transactions;
            return transaction.publish(authorized, unroutable, self.number, account);
        }
        let published = client.publish(authorized, mandatory, &mut cx.shard)?;
        if published.unroutable {
            write_return(&message, self.number, cx.out);
        }
        if let Mode::Confirm(confirms) = &mut self.mode {
            let verdict =
                if published.awaits_verdict { Verdict::Awaited } else { Verdict::Accepted };
            let id = confirms.next_id();
            client.confirm_later(
                self.number,
                confirms,
                id,
                published.receipt,
                verdict,
                &mut cx.shard,
            );
        }
        Ok(())
    }

    pub(super) fn select_confirms(
        &mut self,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from tx to confirm mode")
                );
            }
        }
        if !no_wait {
            cx.out.signal(self.number, id::CONFIRM_SELECT_OK);
        }
        Ok(())
    }
}

/// How a publish must wait, if it must.
#[inline]
fn wait_for_room(shard: &Shard) -> Option<Step> {
    shard.congested().then(|| if shard.blocked().is_some() { Step::Blocked } else { Step::Stalled })
}

pub(super) fn write_return(message: &Message<'_>, channel: u16, out: &mut Output) {
    out.method(channel, id::BASIC_RETURN, |out| {
        out.put_u16(312);
        out.put_short(b"NO_ROUTE");
        out.put_short(message.exchange);
        out.put_short(message.routing_key);
    });
    out.content(channel, message.properties, message.body);
}

/// The usual case, which needs no copy: `bytes` starts with a content header and all of its body.
/// Gives the properties, the body and the size of their frames.
#[inline]
fn whole_content(bytes: &[u8], channel: u16, frame_max: usize) -> Option<(&[u8], &[u8], usize)> {
    let frame_at = |offset: usize, kind| match Frame::parse(&bytes[offset..], frame_max) {
        Ok(Parsed::Frame(frame)) if frame.kind == kind && frame.channel == channel => Some(frame),
        _ => None,
    };
    let first = frame_at(0, FrameKind::Header)?;
    let header = ContentHeader::decode(first.payload).ok()?;
    if header.body_bytes == 0 {
        return Some((header.properties, &[], first.size()));
    }
    let second = frame_at(first.size(), FrameKind::Body)?;
    let is_whole = second.payload.len() as u64 == header.body_bytes;
    is_whole.then(|| (header.properties, second.payload, first.size() + second.size()))
}
