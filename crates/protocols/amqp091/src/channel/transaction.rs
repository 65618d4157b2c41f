//! `tx`: publishes and acks that are gathered here, and reach the engine as one batch.

use std::mem;

use topicmesh_engine::{Message, Outcome};
use topicmesh_session::{Account, Authorized, Output, Uncommitted};

use super::{
    Channel, Mode, Step,
    publish::write_return,
    request::{Then, Waiting},
    unacked::{Delivery, UnackedTags},
};
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    wire::id,
};
use topicmesh_engine::Admission;

pub(super) struct OpenTransaction {
    work: Uncommitted,
    /// What a rollback makes unacked again.
    settled: Vec<Delivery>,
    /// Unroutable messages are returned only if the transaction commits.
    returns: Output,
}

impl OpenTransaction {
    fn new(frame_max: usize) -> Self {
        Self { work: Uncommitted::default(), settled: Vec::new(), returns: Output::new(frame_max) }
    }

    pub(super) fn publish(
        &mut self,
        message: Authorized<&Message<'_>>,
        unroutable: bool,
        channel: u16,
        account: &mut Account,
    ) -> Result<(), Exception> {
        if unroutable {
            write_return(*message, channel, &mut self.returns);
        }
        Ok(self.work.publish(message, self.returns.unsent_bytes(), account)?)
    }

    pub(super) fn settle(&mut self, delivery: Delivery, outcome: Outcome, cx: &mut Context<'_>) {
        self.work.settle(delivery.consumer, delivery.claim, outcome, &mut cx.shard);
        self.settled.push(delivery);
    }

    pub(super) fn settled(&self) -> &[Delivery] {
        &self.settled
    }

    /// Undoes everything since the last commit.
    pub(super) fn abandon(&mut self, unacked: &mut UnackedTags, cx: &mut Context<'_>) {
        for delivery in self.restart(cx).settled {
            unacked.insert(delivery);
        }
    }

    fn restart(&mut self, cx: &mut Context<'_>) -> Self {
        self.work.end(&mut cx.client.traffic.transactions);
        mem::replace(self, Self::new(cx.out.frame_max()))
    }
}

impl Mode {
    fn transaction(&mut self) -> Result<&mut OpenTransaction, Exception> {
        match self {
            Self::Transaction(transaction) => Ok(transaction),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }
}

impl Channel {
    pub(super) fn select_transactions(&mut self, cx: &mut Context<'_>) -> Result<(), Exception> {
        match self.mode {
            Mode::Plain => {
                self.mode = Mode::Transaction(Box::new(OpenTransaction::new(cx.out.frame_max())))
            }
            Mode::Transaction(_) => {}
            Mode::Confirm(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from confirm to tx mode")
                );
            }
        }
        cx.out.signal(self.number, id::TX_SELECT_OK);
        Ok(())
    }

    pub(super) fn commit(&mut self, cx: &mut Context<'_>) -> Result<Step, Exception> {
        let work = &mut self.mode.transaction()?.work;
        work.check_size()?;
        if work.has_publishes() {
            // One that could never fit is the engine's to refuse.
            let fits = work.size_bytes() as u64 <= cx.shard.config().largest_write_bytes();
            match cx.client.admission(if fits { work.size_bytes() } else { 0 }, &mut cx.shard) {
                Admission::Now => {}
                Admission::Soon => return Ok(Step::Stalled),
                Admission::Blocked(_) => return Ok(Step::Blocked),
            }
        }
        if work.is_empty() {
            self.committed(cx);
        } else {
            let waiting = Waiting { method: id::TX_COMMIT, no_wait: false, then: Then::CommitOk };
            let request = work.commit();
            self.request(request, waiting, cx);
        }
        Ok(Step::Took(0))
    }

    pub(super) fn committed(&mut self, cx: &mut Context<'_>) {
        if let Mode::Transaction(transaction) = &mut self.mode {
            let mut done = transaction.restart(cx);
            cx.out.append(&mut done.returns);
        }
        cx.out.signal(self.number, id::TX_COMMIT_OK);
    }

    pub(super) fn roll_back(&mut self, cx: &mut Context<'_>) -> Result<(), Exception> {
        self.mode.transaction()?.abandon(&mut self.unacked, cx);
        cx.out.signal(self.number, id::TX_ROLLBACK_OK);
        Ok(())
    }
}
