//! The sessions of a connection: finds the one that a frame or an event is for, and shares the
//! socket among their links.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use topicmesh_amqp091::{ConnectionInfo, Rights, shared::Output};
use topicmesh_engine::{ClientEvent, Refusal, Shard};

use crate::{
    error::{Condition, Error},
    peer::{Asker, Context, Peer, Place, Step},
    session::Session,
    transactions,
    wire::{Frame, Performative, Transfer},
};

pub(crate) struct Sessions {
    pub(crate) peer: Peer,
    open: BTreeMap<u16, Session>,
    /// Transfers that wait for a block to end. They are set aside so that dispositions can pass
    /// them, since those are what frees the disk.
    held: VecDeque<(u16, Vec<u8>)>,
    rights_changed: bool,
}

impl Sessions {
    pub(crate) fn new(peer: Peer) -> Self {
        Self { peer, open: BTreeMap::new(), held: VecDeque::new(), rights_changed: false }
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        self.peer.user.set_rights(rights);
        self.rights_changed = true;
    }

    #[inline]
    pub(crate) fn receive(
        &mut self,
        frame: Frame<'_>,
        performative: Performative<'_>,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<Step, Error> {
        if self.peer.traffic.is_backed_up(out) {
            return Ok(Step::Stalled);
        }
        let (channel, is_holding) = (frame.channel, self.is_holding());
        let cx = &mut Context { peer: &mut self.peer, out, shard };
        let Some(session) = self.open.get_mut(&channel) else {
            let session = Session::begin(channel, performative, cx)?;
            self.open.insert(channel, session);
            return Ok(Step::Done);
        };
        match performative {
            Performative::Transfer(transfer) if is_holding || must_wait(session, &transfer, cx) => {
                if cx.shard.blocked().is_none() || !cx.peer.traffic.may_hold() {
                    return Ok(Step::Stalled);
                }
                cx.peer.traffic.held.add(held_bytes(frame.body));
                self.held.push_back((channel, frame.body.to_vec()));
            }
            Performative::Transfer(transfer) => return session.transfer(&transfer, cx),
            Performative::Disposition(disposition) => session.disposition(&disposition, cx)?,
            Performative::Flow(flow) => session.flow(&flow, cx)?,
            Performative::Attach(attach) => return session.attach(&attach, cx),
            Performative::Detach { handle, closed } => {
                return session.detach(handle, closed, is_holding, cx);
            }
            Performative::End if is_holding || session.is_busy(cx) => return Ok(Step::Stalled),
            Performative::End => match session.end(cx) {
                Step::Done => _ = self.open.remove(&channel),
                Step::Stalled => return Ok(Step::Stalled),
            },
            _ => {
                let reason = format!(
                    "channel {channel} already has a session, which cannot take that frame"
                );
                return Err(Condition::IllegalState.because(reason));
            }
        }
        Ok(Step::Done)
    }

    pub(crate) fn handle_event(
        &mut self,
        event: ClientEvent,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<(), Error> {
        let cx = &mut Context { peer: &mut self.peer, out, shard };
        match event {
            ClientEvent::Reply { tag, result } => match cx.answered(tag) {
                Asker::Link(Place { channel, handle }) => {
                    let session = self.open.get_mut(&channel).expect("a busy session cannot end");
                    session.handle_reply(handle, result, cx)?;
                }
                Asker::Transaction(id) => transactions::committed(id, result, cx)?,
                Asker::Nobody => {}
            },
            ClientEvent::Deliverable(consumer)
            | ClientEvent::Cancelled(consumer)
            | ClientEvent::Interrupted(consumer) => {
                if let Some(&Place { channel, handle }) = cx.peer.owners.get(&consumer)
                    && let Some(session) = self.open.get_mut(&channel)
                {
                    let error = match event {
                        ClientEvent::Cancelled(_) => {
                            Some(Condition::ResourceDeleted.because("the queue was deleted"))
                        }
                        ClientEvent::Interrupted(_) => Some(Refusal::interrupted().into()),
                        _ => None,
                    };
                    match error {
                        Some(error) => session.fail_link(handle, &error, cx),
                        None => session.wake(handle, cx),
                    }
                }
            }
            ClientEvent::Verdict { receipt, accepted } => {
                for channel in &cx.peer.confirming {
                    if let Some(session) = self.open.get_mut(channel) {
                        session.outcomes.judge(receipt, accepted);
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies changed rights, and handles the held transfers as far as they now can be.
    pub(crate) fn resume(&mut self, out: &mut Output, shard: &mut Shard) -> Result<(), Error> {
        let cx = &mut Context { peer: &mut self.peer, out, shard };
        if mem::take(&mut self.rights_changed) {
            self.open.values_mut().for_each(|session| session.detach_forbidden(cx));
        }
        while let Some((channel, body)) = self.held.front() {
            let session =
                self.open.get_mut(channel).expect("a session stays while frames are held");
            let Ok(Performative::Transfer(transfer)) = Performative::decode(body) else {
                unreachable!("only transfers are held")
            };
            if must_wait(session, &transfer, cx)
                || session.transfer(&transfer, cx)? == Step::Stalled
            {
                break;
            }
            cx.peer.traffic.held.remove(held_bytes(body));
            self.held.pop_front();
        }
        Ok(())
    }

    /// For a close, which is then answered only once each subscription is free for a client that
    /// comes straight back through another shard.
    pub(crate) fn stop_delivering(&mut self, out: &mut Output, shard: &mut Shard) {
        let cx = &mut Context { peer: &mut self.peer, out, shard };
        self.open.values_mut().for_each(|session| session.stop_delivering(cx));
    }

    pub(crate) fn confirm(&mut self, out: &mut Output, shard: &Shard) {
        self.peer.confirming.retain(|&channel| {
            self.open.get_mut(&channel).is_some_and(|session| {
                session.outcomes.flush(shard.confirmed(), channel, out);
                !session.outcomes.is_empty()
            })
        });
    }

    /// Gives links a run each, in turn, until none has more or the socket's buffer is full.
    pub(crate) fn deliver(&mut self, out: &mut Output, shard: &mut Shard) {
        let cx = &mut Context { peer: &mut self.peer, out, shard };
        while cx.out.unsent_bytes() < cx.peer.traffic.deliveries.buffer_bytes()
            && let Some(Place { channel, handle }) = cx.peer.deliverable.pop_front()
        {
            if let Some(session) = self.open.get_mut(&channel) {
                session.deliver(handle, cx);
            }
        }
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        let traffic = &self.peer.traffic;
        (info.published, info.delivered) = (traffic.published, traffic.delivered);
        (info.channels, info.consumers) = (self.open.len(), self.peer.owners.len());
        info.unacked = self.peer.unsettled.len();
        info.unconfirmed = self.open.values().map(|session| session.outcomes.len() as u64).sum();
    }
}

/// A transaction that only settles must be able to commit, also while publishers wait.
#[inline]
fn must_wait(session: &Session, transfer: &Transfer<'_>, cx: &Context<'_>) -> bool {
    cx.shard.congested()
        && (!session.is_coordinator(transfer.handle) || cx.peer.transactions.have_publishes())
}

fn held_bytes(body: &[u8]) -> usize {
    body.len() + size_of::<(u16, Vec<u8>)>()
}
