//! A forwarder's channel: one end of a link between two shards.

use std::collections::VecDeque;

use bytes::BufMut;
use topicmesh_engine::{LinkId, PackTicket, Receipt, Shard};
use topicmesh_properties::Put;
use topicmesh_session::{Confirms, Output, Verdict};

use crate::{
    exception::{Code, Exception},
    output::PutFrames,
    wire::{Consume, ContentHeader, Frame, FrameKind, Method, id},
};

const HOLDINGS: &str = "topicmesh.holdings";
const FORWARD: &str = "topicmesh.forward";
const MAX_PACK_BYTES: u64 = 256 << 20;
const NO_PROPERTIES: &[u8] = &[0, 0];

pub(super) struct RelayChannel {
    number: u16,
    next_tag: u64,
    prefetch: u16,
    link: Option<Link>,
    confirms: Option<Confirms>,
    /// The packs that are not yet stored, in order of arrival, with their numbers in `confirms`.
    unstored: VecDeque<(u64, PackTicket)>,
    incoming: Incoming,
}

/// The sending end.
struct Link {
    id: LinkId,
    consumer_tag: Vec<u8>,
    unacked_tags: VecDeque<u64>,
}

enum Incoming {
    Nothing,
    AwaitingHeader,
    Body { pack: Vec<u8>, size: usize },
}

impl RelayChannel {
    pub(super) fn new(number: u16) -> Self {
        Self {
            number,
            next_tag: 1,
            prefetch: 0,
            link: None,
            confirms: None,
            unstored: VecDeque::new(),
            incoming: Incoming::Nothing,
        }
    }

    pub(super) fn receive(
        &mut self,
        frame: Frame<'_>,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<(), Exception> {
        match (frame.kind, &mut self.incoming) {
            (FrameKind::Method, Incoming::Nothing) => {
                return self.method(Method::decode(frame.payload)?, out, shard);
            }
            (FrameKind::Header, Incoming::AwaitingHeader) => {
                let size = ContentHeader::decode(frame.payload)?.body_bytes;
                if size > MAX_PACK_BYTES {
                    return Err(Code::PreconditionFailed
                        .because(format!("a pack of {size} bytes is too large")));
                }
                self.incoming =
                    Incoming::Body { pack: Vec::with_capacity(size as usize), size: size as usize };
            }
            (FrameKind::Body, Incoming::Body { pack, size })
                if pack.len() + frame.payload.len() <= *size =>
            {
                pack.extend_from_slice(frame.payload);
            }
            _ => return Err(Code::UnexpectedFrame.because("a pack's frames are out of order")),
        }
        if let Incoming::Body { pack, size } = &mut self.incoming
            && pack.len() == *size
        {
            let confirms = self.confirms.get_or_insert_default();
            let number = confirms.next_id();
            let verdict = match shard.store_pack(std::mem::take(pack).into()) {
                Ok(ticket) => {
                    self.unstored.push_back((number, ticket));
                    Verdict::Accepted
                }
                Err(error) => {
                    tracing::warn!(%error, "refused a forwarded pack");
                    Verdict::Refused
                }
            };
            confirms.push(number, Receipt(number), verdict);
            self.incoming = Incoming::Nothing;
        }
        Ok(())
    }

    fn method(
        &mut self,
        method: Method<'_>,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<(), Exception> {
        match method {
            Method::Publish(publish)
                if publish.exchange == FORWARD.as_bytes() && self.confirms.is_some() =>
            {
                self.incoming = Incoming::AwaitingHeader;
            }
            Method::Ack { tag, multiple } => self.ack(tag, multiple, shard)?,
            Method::ConfirmSelect { no_wait } => {
                self.confirms.get_or_insert_default();
                if !no_wait {
                    out.signal(self.number, id::CONFIRM_SELECT_OK);
                }
            }
            Method::Qos { count, .. } => {
                self.prefetch = count;
                out.signal(self.number, id::BASIC_QOS_OK);
            }
            Method::Get { queue: HOLDINGS, no_ack: true } => self.state_holdings(out, shard),
            Method::Consume(consume @ Consume { queue: FORWARD, no_ack: false, .. })
                if self.link.is_none() =>
            {
                self.open_link(consume, out, shard)?;
            }
            Method::Cancel { tag, no_wait } => {
                self.close_link(shard);
                if !no_wait {
                    out.method(self.number, id::BASIC_CANCEL_OK, |out| out.put_short(tag));
                }
            }
            _ => {
                return Err(Code::NotAllowed
                    .because("this port only serves forwarders; clients use the AMQP port"));
            }
        }
        Ok(())
    }

    fn state_holdings(&mut self, out: &mut Output, shard: &mut Shard) {
        let Some(holdings) = shard.holdings() else {
            return out.method(self.number, id::BASIC_GET_EMPTY, |out| out.put_short(b""));
        };
        out.method(self.number, id::BASIC_GET_OK, |out| {
            put_envelope(&mut self.next_tag, HOLDINGS, out);
            out.put_u32(0);
        });
        out.content(self.number, NO_PROPERTIES, &holdings);
    }

    fn open_link(
        &mut self,
        consume: Consume<'_>,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<(), Exception> {
        let holdings = consume.arguments.get("x-holdings").and_then(|field| field.text());
        let holdings = holdings.ok_or_else(|| {
            Code::PreconditionFailed.because("the argument 'x-holdings' is missing")
        })?;
        let id = shard
            .open_link(holdings)
            .map_err(|error| Code::PreconditionFailed.because(error.to_string()))?;
        let consumer_tag = if consume.tag.is_empty() { b"link" } else { consume.tag }.to_vec();
        if !consume.no_wait {
            out.method(self.number, id::BASIC_CONSUME_OK, |out| out.put_short(&consumer_tag));
        }
        self.link = Some(Link { id, consumer_tag, unacked_tags: VecDeque::new() });
        Ok(())
    }

    /// An ack says that the peer has stored a pack, and confirms depend on it: it must be in order.
    fn ack(&mut self, tag: u64, multiple: bool, shard: &mut Shard) -> Result<(), Exception> {
        let position = |link: &Link| link.unacked_tags.binary_search(&tag).ok();
        match (self.link.as_ref().and_then(position), &mut self.link) {
            (Some(index), Some(link)) if multiple || index == 0 => {
                link.unacked_tags.drain(..=index).for_each(|_| shard.pack_stored(link.id));
                Ok(())
            }
            _ => Err(Code::PreconditionFailed
                .because(format!("delivery tag {tag} was acked out of order"))),
        }
    }

    pub(super) fn drive(&mut self, out: &mut Output, shard: &mut Shard) {
        if let Some(confirms) = &mut self.confirms {
            while self.unstored.pop_front_if(|(_, ticket)| shard.is_pack_stored(*ticket)).is_some()
            {
            }
            let end = self.unstored.front().map_or(confirms.next_id(), |&(number, _)| number);
            confirms.flush(Receipt(end), |confirm| out.confirm(self.number, confirm));
        }
        let Some(link) = &mut self.link else { return };
        while (self.prefetch == 0 || link.unacked_tags.len() < self.prefetch.into())
            && let Some(parts) = shard.next_pack(link.id)
        {
            link.unacked_tags.push_back(self.next_tag);
            out.method(self.number, id::BASIC_DELIVER, |out| {
                out.put_short(&link.consumer_tag);
                put_envelope(&mut self.next_tag, FORWARD, out);
            });
            out.shared_content(self.number, NO_PROPERTIES, parts);
        }
    }

    pub(super) fn close_link(&mut self, shard: &mut Shard) {
        if let Some(link) = self.link.take() {
            shard.close_link(link.id);
        }
    }
}

/// A new delivery tag, not redelivered, through the default exchange.
fn put_envelope(next_tag: &mut u64, queue: &str, out: &mut Vec<u8>) {
    out.put_u64(*next_tag);
    out.push(0);
    out.put_short(b"");
    out.put_short(queue.as_bytes());
    *next_tag += 1;
}
