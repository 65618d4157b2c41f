//! An open transaction's work, and the memory that it is charged for.

use std::mem;

use topicmesh_engine::{Claim, ConsumerId, Message, Outcome, Request, Transaction};

use crate::{Account, Authorized, Gate};

#[derive(Debug, Default)]
pub struct Uncommitted {
    work: Transaction,
    has_publishes: bool,
    charged_bytes: usize,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("the transaction is larger than {} bytes; commit sooner", Transaction::MAX_BYTES)]
    ForOneBatch,
    #[error("open transactions hold all the {0} bytes that this shard has for them; commit sooner")]
    ForTheShard(usize),
}

impl Uncommitted {
    pub fn has_publishes(&self) -> bool {
        self.has_publishes
    }

    pub fn size_bytes(&self) -> usize {
        self.work.size_bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.work.size_bytes() == 0
    }

    /// `other_bytes` is all that the caller keeps beside the transaction until it ends.
    pub fn publish(
        &mut self,
        message: Authorized<&Message<'_>>,
        other_bytes: usize,
        account: &mut Account,
    ) -> Result<(), TooLarge> {
        if !account.has_room() {
            return Err(TooLarge::ForTheShard(account.limit()));
        }
        self.has_publishes = true;
        self.work.publish(*message);
        let size_bytes = self.work.size_bytes() + other_bytes;
        account.add(size_bytes - mem::replace(&mut self.charged_bytes, size_bytes));
        self.check_size()
    }

    pub fn settle(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome, shard: &mut Gate<'_>) {
        self.work.settle(id, claim, outcome);
        if outcome == Outcome::Ack {
            shard.stage(id, claim);
        }
    }

    pub fn check_size(&self) -> Result<(), TooLarge> {
        let fits = self.work.size_bytes() <= Transaction::MAX_BYTES;
        if fits { Ok(()) } else { Err(TooLarge::ForOneBatch) }
    }

    /// The memory stays charged until the engine has answered, and the caller [ends](Self::end) it.
    pub fn commit(&mut self) -> Authorized<Request> {
        Authorized::commit(mem::take(&mut self.work))
    }

    /// Gives back the memory of a transaction that is committed or rolled back.
    pub fn end(&mut self, account: &mut Account) {
        account.remove(mem::take(self).charged_bytes);
    }
}
