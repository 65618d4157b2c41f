//! `tx`: publishes and acks that are gathered here, and reach the engine as one batch.

use std::mem;

use topicmesh_engine::{Message, Outcome, Request, Transaction};

use super::{
    Channel, Mode, Step,
    publish::{wait_for_room, write_return},
    request::{Then, Waiting},
    unacked::{Delivery, Unacked},
};
use crate::{
    budget::Account,
    exception::{Code, Exception},
    output::Output,
    session::Context,
    wire::id,
};

pub(super) struct OpenTransaction {
    work: Transaction,
    has_publishes: bool,
    /// What a rollback makes unacked again, with the first tag of each.
    settled: Vec<(u64, Delivery)>,
    /// Unroutable messages are returned only if the transaction commits.
    returns: Output,
    charged_bytes: usize,
}

impl OpenTransaction {
    fn new(frame_max: usize) -> Self {
        Self {
            work: Transaction::default(),
            has_publishes: false,
            settled: Vec::new(),
            returns: Output::new(frame_max),
            charged_bytes: 0,
        }
    }

    pub(super) fn publish(
        &mut self,
        message: &Message<'_>,
        unroutable: bool,
        channel: u16,
        account: &mut Account,
    ) -> Result<(), Exception> {
        if !account.has_room() {
            return Err(Code::PreconditionFailed.because(format!(
                "open transactions hold all the {} bytes that this shard has for them; commit sooner",
                account.limit()
            )));
        }
        self.has_publishes = true;
        self.work.publish(message);
        if unroutable {
            write_return(message, channel, &mut self.returns);
        }
        let size_bytes = self.work.size_bytes() + self.returns.unsent_bytes();
        account.add(size_bytes - mem::replace(&mut self.charged_bytes, size_bytes));
        self.check_size()
    }

    fn check_size(&self) -> Result<(), Exception> {
        if self.work.size_bytes() <= Transaction::MAX_BYTES {
            return Ok(());
        }
        Err(Code::PreconditionFailed.because(format!(
            "the transaction is larger than {} bytes; commit sooner",
            Transaction::MAX_BYTES
        )))
    }

    pub(super) fn settle(
        &mut self,
        first_tag: u64,
        delivery: Delivery,
        outcome: Outcome,
        cx: &mut Context<'_>,
    ) {
        self.work.settle(delivery.consumer, delivery.claim, outcome);
        self.settled.push((first_tag, delivery));
        if outcome == Outcome::Ack {
            cx.shard.stage(delivery.consumer, delivery.claim);
        }
    }

    /// Undoes everything since the last commit.
    pub(super) fn abandon(&mut self, unacked: &mut Unacked, cx: &mut Context<'_>) {
        for (first_tag, delivery) in self.restart(cx).settled {
            unacked.insert(first_tag, delivery);
        }
    }

    fn restart(&mut self, cx: &mut Context<'_>) -> Self {
        cx.session.transactions.remove(self.charged_bytes);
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
        let transaction = self.mode.transaction()?;
        transaction.check_size()?;
        if transaction.has_publishes
            && let Some(wait) = wait_for_room(cx.shard)
        {
            return Ok(wait);
        }
        if transaction.has_publishes || !transaction.settled.is_empty() {
            let request = Request::Commit(mem::take(&mut transaction.work));
            self.request(
                request,
                Waiting { method: id::TX_COMMIT, no_wait: false, then: Then::CommitOk },
                cx,
            );
        } else {
            self.committed(cx);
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
