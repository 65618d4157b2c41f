//! The steps of messages that a shell can make spans of. Which messages are sampled is its
//! business.

use std::sync::Arc;

use topicmesh_log::Batch;

use crate::{Claim, ConsumerId, Message, Outcome, Position, Receipt, Run, position::PositionSet};

#[derive(Debug)]
pub enum Step {
    Published(Publishes),
    Delivered { consumer: ConsumerId, queue: String, run: Run, is_settled: bool },
    Settled { consumer: ConsumerId, claim: Claim, outcome: Option<Outcome> },
    Died { queue: String, reason: &'static str, messages: Dead },
}

#[derive(Debug)]
pub struct Publishes(pub(crate) Arc<Batch>);

impl Publishes {
    pub fn messages(&self) -> impl Iterator<Item = (Receipt, Message<'_>)> {
        (0..self.0.len()).filter_map(|it| {
            Some((Receipt(self.0.offset(it)), Message::decode(self.0.record(it))?))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Dead(pub(crate) PositionSet);

impl Dead {
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.0.positions()
    }
}
