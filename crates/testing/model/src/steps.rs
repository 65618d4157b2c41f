//! The protocol: what a shard or the service may do next.

use crate::{
    Flaw, Views,
    state::{Origin, Proposal, Service, Shard, State, View, ViewId, WRITER, Writer},
};

/// A number stands for a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// The record reaches a shard, from its writer or from another, and is fsynced.
    Store(usize),
    Ack(usize),
    Confirm,
    /// With a bit for each member.
    Propose(u8),
    /// A shard fsyncs a proposal, and reports.
    Seal(usize, ViewId),
    Activate,
    Install(usize, ViewId),
    Restart,
    /// A member tells the restarting writer what it has of the old origin.
    Answer(usize),
    CloseOrigin,
    Wipe,
    Seed(ViewId),
    /// A shard loses what a [`Flaw`] lets it lose.
    Forget(usize),
}

impl Step {
    /// Most of them cannot be [taken](Self::take).
    pub(crate) fn candidates(model: &Views, state: &State) -> Vec<Self> {
        let mut steps = vec![Self::Confirm, Self::Activate, Self::CloseOrigin];
        steps.extend(model.restarts.then_some(Self::Restart));
        steps.extend(model.wipes.then_some(Self::Wipe));
        steps.extend(state.view_ids().map(Self::Seed));
        if state.view_ids().count() <= model.proposals {
            steps.extend((1..1 << model.shards).map(Self::Propose));
        }
        for shard in 0..model.shards {
            steps.extend(
                [Self::Store, Self::Ack, Self::Answer, Self::Forget].map(|step| step(shard)),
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
            Self::Store(shard) => next.store(shard),
            Self::Ack(shard) => next.ack(shard),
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
        Some(next.state)
    }
}

struct Next<'a> {
    model: &'a Views,
    state: State,
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Rule 2: confirming.
impl Next<'_> {
    fn store(&mut self, index: usize) -> Option<()> {
        let shard = self.shard(index);
        let origin = self.origin_for(shard);
        let is_in_cut =
            self.state.service.and_then(|it| it.proposal).is_some_and(|it| it.has_record);
        let is_kept = is_in_cut
            || origin == Origin::Kept
            || self.state.writer == Writer::Restarted { has_kept: true };
        require(origin != Origin::Void || self.model.has(Flaw::AcksAcrossViews))?;
        require(!shard.is_fenced || is_kept)?;
        self.state.shards_mut()[index].holds = true;
        Some(())
    }

    fn ack(&mut self, index: usize) -> Option<()> {
        let (shard, writer) = (self.shard(index), self.shard(WRITER));
        require(self.can_confirm() && shard.holds && shard.is_in(writer.view))?;
        require(!self.state.is_sealed(&shard) || self.model.has(Flaw::NoSeal))?;
        require(shard.view == writer.view || self.model.has(Flaw::AcksAcrossViews))?;
        self.state.shards_mut()[index].has_acked = true;
        Some(())
    }

    fn confirm(&mut self) -> Option<()> {
        let (view, has_acked) = (self.shard(WRITER).view, |shard: &Shard| shard.has_acked);
        let has_two = self.state.count(view, has_acked).0 >= 2;
        require(self.can_confirm())?;
        require(
            self.state.most(view, has_acked) || has_two && self.model.has(Flaw::TwoCopiesConfirm),
        )?;
        self.state.is_confirmed = true;
        self.forget_acks();
        Some(())
    }

    fn can_confirm(&self) -> bool {
        let writer = self.shard(WRITER);
        !self.state.is_confirmed
            && self.state.writer == Writer::Running
            && !self.state.is_sealed(&writer)
            && self.origin_for(writer) == Origin::Open
    }

    fn forget_acks(&mut self) {
        self.state.shards_mut().iter_mut().for_each(|shard| shard.has_acked = false);
    }
}

/// Rules 3 and 4: changing the view.
impl Next<'_> {
    fn propose(&mut self, members: u8) -> Option<()> {
        let Service { active, epoch, .. } = self.state.service?;
        let epoch = epoch + 1;
        let view = self.state.add_view(View { epoch, base: active, origin: None }, members);
        let (staying, size) = self.state.count(active, |shard| shard.is_in(view));
        require(2 * staying >= size || staying > 0 && self.model.has(Flaw::AnyMemberProposes))?;
        let proposal = Some(Proposal { view, has_record: false, is_open: false });
        self.set_service(Some(Service { active, epoch, proposal }));
        Some(())
    }

    fn seal(&mut self, index: usize, id: ViewId) -> Option<()> {
        let (shard, View { epoch, base, .. }) = (self.shard(index), self.state.view(id));
        require(
            shard.is_in(id) && epoch >= shard.epoch && epoch > self.state.view(shard.view).epoch,
        )?;
        require(shard.is_in(base) || self.model.has(Flaw::JoinersReport))?;
        if shard.is_in(base) && !self.model.has(Flaw::ReportsFromOldView) {
            // It may be there already.
            self.install(index, base);
        }
        self.state.shards_mut()[index].epoch = epoch;
        if index == WRITER {
            self.forget_acks();
        }
        let (holds, is_running) = (self.shard(index).holds, self.state.writer == Writer::Running);
        let proposal = self.state.service.as_mut().and_then(|service| service.proposal.as_mut());
        if let Some(proposal) = proposal.filter(|it| it.view == id && !shard.has_reported) {
            proposal.has_record |= holds;
            proposal.is_open |=
                index == WRITER && (is_running || self.model.has(Flaw::ClosesOnlyLeavers));
            self.state.shards_mut()[index].has_reported = true;
        }
        Some(())
    }

    fn activate(&mut self) -> Option<()> {
        let Service { active, epoch, proposal } = self.state.service?;
        let Proposal { view, has_record, is_open } = proposal?;
        require(self.state.all(view, |shard| shard.has_reported || !shard.is_in(active)))?;
        let holds_cut = !has_record || self.state.most(view, |shard| shard.holds);
        require(holds_cut || self.model.has(Flaw::ActivatesEarly))?;
        // The cut covers every origin, also one that an earlier view has closed.
        let origin = match has_record {
            _ if is_open && self.state.view(active).origin == Some(Origin::Open) => Origin::Open,
            true => Origin::Kept,
            false => Origin::Void,
        };
        self.state.activate(view, origin);
        self.set_service(Some(Service { active: view, epoch, proposal: None }));
        Some(())
    }

    /// A shard that holds a later proposal stays sealed.
    fn install(&mut self, index: usize, id: ViewId) -> Option<()> {
        let view = self.state.view(id);
        require(
            self.shard(index).is_in(id)
                && view.epoch > self.state.view(self.shard(index).view).epoch,
        )?;
        let (origin, shard) = (view.origin?, &mut self.state.shards_mut()[index]);
        (shard.view, shard.epoch) = (id, shard.epoch.max(view.epoch));
        shard.holds &= origin != Origin::Void;
        if index == WRITER {
            self.forget_acks();
            self.state.shards_mut().iter_mut().for_each(|shard| shard.has_answered = false);
        }
        Some(())
    }

    fn set_service(&mut self, service: Option<Service>) {
        self.state.service = service;
        self.state.shards_mut().iter_mut().for_each(|shard| shard.has_reported = false);
    }
}

/// Rules 5 and 6: restarts, and losses.
impl Next<'_> {
    fn restart(&mut self) -> Option<()> {
        require(self.state.writer == Writer::Running)?;
        self.state.writer = Writer::Restarting { has_found: false };
        self.forget_acks();
        Some(())
    }

    fn answer(&mut self, index: usize) -> Option<()> {
        let Writer::Restarting { has_found } = self.state.writer else { return None };
        let (shard, writer) = (self.shard(index), self.shard(WRITER));
        require(self.origin_for(writer) == Origin::Open && !shard.has_answered)?;
        require(
            shard.view == writer.view && shard.is_in(shard.view) && !self.state.is_sealed(&shard),
        )?;
        self.state.writer = Writer::Restarting { has_found: has_found || shard.holds };
        let shard = &mut self.state.shards_mut()[index];
        (shard.has_answered, shard.is_fenced) = (true, !self.model.has(Flaw::NoFenceAtRestart));
        Some(())
    }

    fn close_origin(&mut self) -> Option<()> {
        let Writer::Restarting { has_found } = self.state.writer else { return None };
        require(self.state.all(self.shard(WRITER).view, |shard| shard.has_answered))?;
        self.state.writer = Writer::Restarted { has_kept: has_found };
        self.state.is_void |= !has_found;
        self.state.shards_mut().iter_mut().for_each(|shard| shard.has_answered = false);
        Some(())
    }

    fn wipe(&mut self) -> Option<()> {
        require(!self.state.was_wiped)?;
        self.state.was_wiped = true;
        self.set_service(None);
        Some(())
    }

    /// The shards are asked only once the service is seen to be empty. No view can be activated from
    /// then on, so their answers may as well be taken all at once.
    fn seed(&mut self, view: ViewId) -> Option<()> {
        require(self.state.service.is_none())?;
        let may_vouch = |it: &Shard| !self.state.is_sealed(it) || self.model.has(Flaw::SealedSeed);
        let (count, size) = self.state.count(view, |shard| shard.view == view && may_vouch(shard));
        require(2 * count > size || 2 * count == size && self.model.has(Flaw::HalfSeeds))?;
        let epoch = self.state.view(view).epoch;
        self.set_service(Some(Service { active: view, epoch, proposal: None }));
        Some(())
    }

    fn forget(&mut self, index: usize) -> Option<()> {
        let epoch = self.state.view(self.shard(index).view).epoch;
        let shard = &mut self.state.shards_mut()[index];
        match self.model.flaw? {
            Flaw::SealInMemory => shard.epoch = epoch,
            Flaw::RestoredKeepsItsPlace => shard.holds = false,
            _ => return None,
        }
        Some(())
    }

    fn shard(&self, index: usize) -> Shard {
        self.state.shards()[index]
    }

    /// What the view that a shard has installed says of the writer's origin.
    fn origin_for(&self, shard: Shard) -> Origin {
        self.state.view(shard.view).origin.expect("only an active view is installed")
    }
}
