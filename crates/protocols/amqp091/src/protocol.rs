//! AMQP 0-9-1's part in a client's connection.

use std::{mem, sync::Arc};

use topicmesh_engine::{ConsumerId, Refusal, Reply};
use topicmesh_properties::Put;
use topicmesh_session::{
    Close, Confirm, Confirms, ConnectionInfo, HANDSHAKE_FRAME_BYTES, Lifecycle, Output, Previewer,
    Previews, Protocol, Read, Settings,
};

use crate::{
    channel::Stop,
    channels::Channels,
    context::{Context, Shared},
    exception::Exception,
    framing::{Framing, Next},
    output::PutFrames,
    preview,
    wire::{Tuning, id},
};

pub struct Amqp091 {
    framing: Framing,
    channels: Channels,
    /// The client has published, and the shard blocks publishers.
    is_blocked: bool,
}

impl Protocol for Amqp091 {
    type Shared = Shared;
    /// The channel of a consumer, or of the holder of what `basic.get` has fetched.
    type Owner = u16;
    type Error = Exception;

    const NAME: &str = "AMQP 0-9-1";
    const FIRST_FRAME_BYTES: usize = HANDSHAKE_FRAME_BYTES;

    fn new(settings: &Arc<Settings>, _: u128) -> Self {
        let offer = Tuning {
            channel_max: settings.max_channels,
            frame_max: settings.max_frame_bytes,
            heartbeat_s: settings.heartbeat_s,
        };
        let framing = Framing::new(&settings.address, offer);
        Self { framing, channels: Channels::default(), is_blocked: false }
    }

    fn read_control(&mut self, bytes: &[u8], life: &mut Lifecycle, out: &mut Output) -> Read {
        match self.framing.read(bytes, life, out, &mut |_| Ok(())) {
            Next::Done(read) => read,
            Next::OnChannel(_) => unreachable!("a connection opens only after its login"),
        }
    }

    fn accept_login(&mut self, _: &mut Lifecycle, out: &mut Output) -> Shared {
        self.framing.offer_tuning(out);
        Shared { hears_cancel: self.framing.client.hears_cancel, ..Shared::default() }
    }

    fn refuse_login(&mut self, life: &mut Lifecycle, out: &mut Output) {
        self.framing.refuse_login(life, out);
    }

    fn write_heartbeat(out: &mut Output) {
        out.heartbeat();
    }

    fn close(&mut self, why: Close<'_, Exception>, life: &mut Lifecycle, out: &mut Output) {
        self.framing.close(why, life, out);
    }

    fn leave(&mut self, cx: &mut Context<'_>) -> bool {
        self.channels.iter_mut().for_each(|channel| channel.leave(cx));
        !cx.client.traffic.awaits_reply()
    }

    fn drop_channels(&mut self) {
        self.channels = Channels::default();
    }

    #[inline]
    fn read(&mut self, bytes: &[u8], life: &mut Lifecycle, cx: &mut Context<'_>) -> Read {
        match self
            .framing
            .read(bytes, life, cx.out, &mut |vhost| cx.client.enter(vhost, &mut cx.shard))
        {
            Next::Done(read) => read,
            Next::OnChannel(frame) => {
                let (rest, channel_max) =
                    (&bytes[frame.size()..], self.framing.tuning().channel_max);
                let flow = self.channels.receive(frame, rest, channel_max, cx);
                Framing::conclude(frame, flow, life, cx.out)
            }
        }
    }

    fn preview(previewer: &Previewer, frames: &[u8], previews: &mut Previews) {
        preview::scan(previewer, frames, previews);
    }

    fn is_holding(&self, shared: &Shared) -> bool {
        !shared.holding.is_empty()
    }

    fn resume(&mut self, cx: &mut Context<'_>) -> Result<(), Exception> {
        self.channels.resume(cx)
    }

    fn handle_reply(
        &mut self,
        tag: u64,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let number = tag.try_into().expect("a request's tag is its channel's number");
        self.channels.handle_reply(number, result, cx)
    }

    fn confirms(&mut self, channel: u16) -> Option<&mut Confirms> {
        self.channels.get(channel)?.confirms()
    }

    fn write_confirm(channel: u16, confirm: Confirm, out: &mut Output) {
        out.confirm(channel, confirm);
    }

    fn announce_block(&mut self, cx: &mut Context<'_>) {
        let blocked = cx.client.blocked(&cx.shard).filter(|_| cx.shared.is_publisher);
        let is_blocked = blocked.is_some() || cx.client.traffic.is_starved();
        if mem::replace(&mut self.is_blocked, is_blocked) == is_blocked
            || !self.framing.client.hears_blocked
        {
            return;
        } else if !is_blocked {
            return cx.out.signal(0, id::CONNECTION_UNBLOCKED);
        }
        let starved =
            || "low on memory for large messages, until other clients finish theirs".into();
        let why = blocked.map_or_else(starved, |why| why.to_string());
        cx.out.method(0, id::CONNECTION_BLOCKED, |out| out.put_text(&why));
    }

    fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn deliver(&mut self, id: ConsumerId, number: u16, cx: &mut Context<'_>) -> bool {
        self.channels.get(number).is_some_and(|channel| channel.deliver(id, cx))
    }

    fn handle_cancelled(&mut self, id: ConsumerId, number: u16, cx: &mut Context<'_>) {
        if let Some(channel) = self.channels.get(number) {
            channel.handle_cancelled(id, cx);
        }
    }

    fn handle_interrupted(&mut self, number: u16, cx: &mut Context<'_>) {
        if let Some(channel) = self.channels.get(number) {
            channel.stop(Stop::Interrupted, cx);
        }
    }

    fn handle_timed_out(&mut self, id: ConsumerId, why: Refusal, cx: &mut Context<'_>) {
        if let Some(channel) = self.channels.iter_mut().find(|channel| channel.holds_for(id)) {
            channel.stop(Stop::TimedOut(why), cx);
        }
    }

    fn cancel_forbidden(&mut self, cx: &mut Context<'_>) {
        self.channels.iter_mut().for_each(|channel| channel.cancel_forbidden(cx));
    }

    fn label(&self, id: ConsumerId, number: u16) -> Option<(u16, String)> {
        Some((number, self.channels.tag_of(number, id)?))
    }

    fn describe(&self, _: Option<&Shared>, info: &mut ConnectionInfo) {
        info.name = self.framing.client.name.clone();
        info.product = self.framing.client.product.clone();
        info.heartbeat_s = self.framing.tuning().heartbeat_s;
        self.channels.describe(info);
    }
}
