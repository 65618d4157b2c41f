//! AMQP 1.0's part in a client's connection.

use std::sync::Arc;

use topicmesh_engine::{ConsumerId, Refusal, Reply};
use topicmesh_session::{
    Close, Confirm, Confirms, ConnectionInfo, Lifecycle, Output, Previewer, Previews, Protocol,
    Read, Settings,
};

use crate::{
    context::{Asker, Context, Place, Shared, Step},
    error::{Condition, Error},
    framing::{Framing, Next},
    handshake::MIN_FRAME_BYTES,
    message::{Publish, Scratch, Stamp},
    outcomes,
    sessions::Sessions,
    transactions,
    wire::{Frame, Parsed, Performative, PutFrame, Transfer},
};

pub struct Amqp10 {
    framing: Framing,
    sessions: Sessions,
    entropy: u128,
}

impl Protocol for Amqp10 {
    type Shared = Shared;
    type Owner = Place;
    type Error = Error;

    const NAME: &str = "AMQP 1-0";
    const FIRST_FRAME_BYTES: usize = MIN_FRAME_BYTES as usize;

    fn new(settings: &Arc<Settings>, entropy: u128) -> Self {
        Self { framing: Framing::new(settings.clone()), sessions: Sessions::default(), entropy }
    }

    fn read_control(&mut self, bytes: &[u8], life: &mut Lifecycle, out: &mut Output) -> Read {
        match self.framing.read(bytes, life, out, &mut |_| Ok(())) {
            Next::Done(read) => read,
            Next::Opened { .. } | Next::WhileOpen(..) => {
                unreachable!("a connection opens only after its login")
            }
        }
    }

    fn accept_login(&mut self, _: &mut Lifecycle, out: &mut Output) -> Shared {
        self.framing.pass_login(out);
        Shared::default()
    }

    fn refuse_login(&mut self, life: &mut Lifecycle, out: &mut Output) {
        self.framing.refuse_login(life, out);
    }

    fn write_heartbeat(out: &mut Output) {
        out.frame(0, 0, |_| {});
    }

    fn close(&mut self, why: Close<'_, Error>, life: &mut Lifecycle, out: &mut Output) {
        self.framing.close(why, life, out);
    }

    /// The consumers were cancelled when the `close` was read, but may still hold what an open
    /// transaction has settled.
    fn leave(&mut self, cx: &mut Context<'_>) -> bool {
        cx.shard.release_all();
        true
    }

    fn drop_channels(&mut self) {
        self.sessions = Sessions::default();
    }

    fn read(&mut self, bytes: &[u8], life: &mut Lifecycle, cx: &mut Context<'_>) -> Read {
        match self
            .framing
            .read(bytes, life, cx.out, &mut |vhost| cx.client.enter(vhost, &mut cx.shard))
        {
            Next::Done(read) => read,
            Next::Opened { container, frame_bytes } => {
                cx.shared.container = container.to_owned();
                cx.shared.stamp = Stamp::new(self.entropy, container);
                Read::Took(frame_bytes)
            }
            // The close is answered only once the cancels are, so that a client that comes straight
            // back through another shard finds its subscriptions free.
            Next::WhileOpen(frame, Performative::Close) => {
                self.sessions.iter_mut().for_each(|session| session.stop_delivering(cx));
                life.leave();
                Read::Took(frame.size)
            }
            Next::WhileOpen(frame, performative) => {
                match self.sessions.receive(frame, performative, cx) {
                    Ok(Step::Done) => {}
                    Ok(Step::Stalled) => return Read::Stalled,
                    Err(error) => self.close(Close::Failed(error), life, cx.out),
                }
                Read::Took(frame.size)
            }
        }
    }

    fn preview(previewer: &Previewer, mut frames: &[u8], previews: &mut Previews) {
        let Previewer { settings, user, .. } = previewer;
        let (publish, mut scratch) = (
            Publish { settings, user, stamp: Stamp::default(), has_queue: &|_| false },
            Scratch::default(),
        );
        while let Ok(Parsed::Frame(frame)) = Frame::parse(frames, settings.max_frame_bytes as usize)
        {
            frames = &frames[frame.size..];
            if let Ok(Performative::Transfer(Transfer { payload, more: false, .. })) =
                Performative::decode(frame.body)
                && let Some(preview) = publish.preview(payload, &mut scratch)
            {
                previews.add(payload, preview);
            }
        }
    }

    fn is_holding(&self, _: &Shared) -> bool {
        self.sessions.is_holding()
    }

    fn resume(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        self.sessions.resume(cx)
    }

    fn handle_reply(
        &mut self,
        tag: u64,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        match Asker::of(tag) {
            Asker::Link(Place { channel, handle }) => {
                let session = self.sessions.get(channel).expect("a busy session cannot end");
                session.handle_reply(handle, result, cx)
            }
            Asker::Transaction(id) => transactions::committed(id, result, cx),
            Asker::Nobody => Ok(()),
        }
    }

    fn confirms(&mut self, channel: u16) -> Option<&mut Confirms> {
        self.sessions.get(channel).map(|session| &mut session.confirms)
    }

    fn write_confirm(channel: u16, confirm: Confirm, out: &mut Output) {
        outcomes::confirm(channel, confirm, out);
    }

    fn is_blocked(&self) -> bool {
        self.sessions.is_holding()
    }

    fn deliver(&mut self, _: ConsumerId, link: Place, cx: &mut Context<'_>) -> bool {
        self.sessions.get(link.channel).is_some_and(|session| session.deliver(link.handle, cx))
    }

    fn handle_cancelled(&mut self, _: ConsumerId, link: Place, cx: &mut Context<'_>) {
        self.sessions.fail_link(
            link,
            &Condition::ResourceDeleted.because("the queue was deleted"),
            cx,
        );
    }

    fn handle_interrupted(&mut self, link: Place, cx: &mut Context<'_>) {
        self.sessions.fail_link(link, &Refusal::interrupted().into(), cx);
    }

    fn handle_timed_out(&mut self, id: ConsumerId, why: Refusal, cx: &mut Context<'_>) {
        if let Some(link) = cx.client.consumers.owner(id) {
            self.sessions.fail_link(link, &why.into(), cx);
        }
    }

    fn cancel_forbidden(&mut self, cx: &mut Context<'_>) {
        self.sessions.iter_mut().for_each(|session| session.detach_forbidden(cx));
    }

    fn label(&self, _: ConsumerId, link: Place) -> Option<(u16, String)> {
        Some((link.channel, link.handle.to_string()))
    }

    /// The name is the container id, and sessions count as channels.
    fn describe(&self, shared: Option<&Shared>, info: &mut ConnectionInfo) {
        self.framing.describe(info);
        self.sessions.describe(info);
        info.unacked = shared.map_or(0, |shared| shared.unsettled.count());
    }
}
