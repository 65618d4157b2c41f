//! The sessions of a connection, and the transfers that wait while publishers are blocked.

use std::collections::{BTreeMap, VecDeque};

use topicmesh_session::ConnectionInfo;

use crate::{
    context::{Context, Place, Step},
    error::{Condition, Error},
    session::Session,
    wire::{Frame, Performative, Transfer},
};
use topicmesh_engine::Admission;

#[derive(Default)]
pub(crate) struct Sessions {
    open: BTreeMap<u16, Session>,
    /// Transfers that wait for a block to end. They are set aside so that dispositions can pass
    /// them, since those are what frees the disk.
    held: VecDeque<(u16, Vec<u8>)>,
}

impl Sessions {
    pub(crate) fn get(&mut self, channel: u16) -> Option<&mut Session> {
        self.open.get_mut(&channel)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Session> {
        self.open.values_mut()
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    #[inline]
    pub(crate) fn receive(
        &mut self,
        frame: Frame<'_>,
        performative: Performative<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Step, Error> {
        if cx.client.traffic.is_backed_up(cx.out) {
            return Ok(Step::Stalled);
        }
        let (channel, is_holding) = (frame.channel, self.is_holding());
        let Some(session) = self.open.get_mut(&channel) else {
            let session = Session::begin(channel, performative, cx)?;
            self.open.insert(channel, session);
            return Ok(Step::Done);
        };
        match performative {
            Performative::Transfer(transfer) if is_holding || must_wait(session, &transfer, cx) => {
                if cx.client.blocked(&cx.shard).is_none() || !cx.client.traffic.may_hold() {
                    return Ok(Step::Stalled);
                }
                cx.client.traffic.held.add(held_bytes(frame.body));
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

    pub(crate) fn fail_link(&mut self, link: Place, error: &Error, cx: &mut Context<'_>) {
        if let Some(session) = self.get(link.channel) {
            session.fail_link(link.handle, error, cx);
        }
    }

    /// Handles the held transfers as far as they now can be.
    pub(crate) fn resume(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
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
            cx.client.traffic.held.remove(held_bytes(body));
            self.held.pop_front();
        }
        Ok(())
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        info.channels = self.open.len();
        self.open.values().for_each(|session| session.describe(info));
    }
}

/// Also while publishers wait, a transaction that only settles must be able to commit, and a queue
/// to be purged.
#[inline]
fn must_wait(session: &Session, transfer: &Transfer<'_>, cx: &mut Context<'_>) -> bool {
    if cx.shard.congested() {
        let only_settles =
            session.is_coordinator(transfer.handle) && !cx.shared.transactions.have_publishes();
        return !(only_settles || session.is_management(transfer.handle));
    }
    let size_bytes =
        (cx.client.traffic.partial.bytes() > 0).then(|| session.ends_message(transfer)).flatten();
    size_bytes
        .is_some_and(|size_bytes| cx.client.admission(size_bytes, &mut cx.shard) != Admission::Now)
}

fn held_bytes(body: &[u8]) -> usize {
    body.len() + size_of::<(u16, Vec<u8>)>()
}
