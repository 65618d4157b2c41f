//! What a shard or the service may do next.

use crate::{
    Views,
    rules::Next,
    state::{State, ViewId},
};

/// A number stands for a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Send,
    /// The forwarded record reaches a shard, and is fsynced.
    Store(usize),
    /// It does so from a shard that has it.
    Pull(usize),
    Confirm,
    /// With a bit for each member.
    Propose(u8),
    /// A shard fsyncs its promise.
    Seal(usize, ViewId),
    Activate,
    Install(usize, ViewId),
    Restart,
    /// A member tells the restarting writer what it has of the old origin.
    Answer(usize),
    CloseOrigin,
    Wipe,
    Seed(ViewId),
    /// A shard loses what a [`Flaw`](crate::Flaw) lets it lose.
    Forget(usize),
}

impl Step {
    /// Most of them cannot be [taken](Self::take).
    pub(crate) fn candidates(model: &Views, state: &State) -> Vec<Self> {
        let mut steps = vec![Self::Send, Self::Confirm, Self::Activate, Self::CloseOrigin];
        steps.extend(model.restarts.then_some(Self::Restart));
        steps.extend(model.wipes.then_some(Self::Wipe));
        steps.extend(state.view_ids().map(Self::Seed));
        if state.view_ids().count() <= model.proposals {
            steps.extend((1..1 << model.shards).map(Self::Propose));
        }
        for shard in 0..model.shards {
            steps.extend(
                [Self::Store, Self::Pull, Self::Answer, Self::Forget].map(|step| step(shard)),
            );
            steps.extend(state.view_ids().map(|view| Self::Seal(shard, view)));
            steps.extend(state.view_ids().map(|view| Self::Install(shard, view)));
        }
        steps
    }

    /// `None` if the rules do not allow it.
    pub(crate) fn take(self, model: &Views, state: &State) -> Option<State> {
        let mut next = Next { model, state: *state };
        match self {
            Self::Send => next.send(),
            Self::Store(shard) => next.store(shard),
            Self::Pull(shard) => next.pull(shard),
            Self::Confirm => next.confirm(),
            Self::Propose(members) => next.propose(members),
            Self::Seal(shard, view) => next.seal(shard, view),
            Self::Activate => next.activate(),
            Self::Install(shard, view) => next.install(shard, view),
            Self::Restart => next.restart(),
            Self::Answer(shard) => next.answer(shard),
            Self::CloseOrigin => next.close_origin(),
            Self::Wipe => next.wipe(),
            Self::Seed(view) => next.seed(view),
            Self::Forget(shard) => next.forget(shard),
        }?;
        Some(next.finish())
    }
}
