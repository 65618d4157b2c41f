//! Acks, nacks and recovery.

use topicmesh_engine::Outcome;
use topicmesh_session::Authorized;

use super::{
    Channel, Mode,
    request::{Then, Waiting},
};
use crate::{
    context::Context,
    exception::{Code, Exception},
    wire::id,
};

impl Channel {
    #[inline]
    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let is_known = self.unacked.remove(tag, multiple, |delivery| match &mut self.mode {
            Mode::Transaction(transaction) => transaction.settle(delivery, outcome, cx),
            _ => cx.shard.settle(delivery.consumer, delivery.claim, outcome),
        });
        if !is_known {
            return Err(Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")));
        }
        self.offer_room(cx);
        Ok(())
    }

    pub(super) fn recover(
        &mut self,
        requeue: bool,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        self.unacked.remove(0, true, |delivery| {
            cx.shard.give_back(delivery.consumer, delivery.claim);
        });
        self.offer_room(cx);
        if !no_wait {
            let then = Then::RecoverOk;
            self.request(
                Authorized::flush(),
                Waiting { method: id::BASIC_RECOVER, no_wait, then },
                cx,
            );
        }
        Ok(())
    }
}
