//! The protocol: when a step is allowed, and what comes of it.

use crate::{
    Flaw, Views,
    state::{Origin, Service, Shard, State, View, ViewId, WRITER, Writer},
};

/// Each method gives `None` if the rules do not allow its step.
pub(crate) struct Next<'a> {
    pub model: &'a Views,
    pub state: State,
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Rule 2: confirming.
impl Next<'_> {
    pub fn send(&mut self) -> Option<()> {
        require(self.is_writing())?;
        require(!self.shard(WRITER).is_sealed() || self.model.has(Flaw::SealedSends))?;
        self.state.is_sent = true;
        Some(())
    }

    pub fn store(&mut self, index: usize) -> Option<()> {
        require(self.takes_forwarded(&self.shard(index)))?;
        self.state.shards_mut()[index].holds = true;
        Some(())
    }

    fn takes_forwarded(&self, shard: &Shard) -> bool {
        self.state.is_sent
            && shard.is_in(shard.view)
            && !shard.is_fenced
            && (!shard.is_sealed() || self.model.has(Flaw::SealedTakes))
            && (self.origin_for(shard) == Origin::Open || self.model.has(Flaw::TakesFromNonMembers))
    }

    pub fn pull(&mut self, index: usize) -> Option<()> {
        let shard = self.shard(index);
        let has_offer = |view| shard.is_in(view) && self.state.view(view).has_offer;
        let is_lax = self.model.has(Flaw::PullsFromAnyMember);
        require(has_offer(shard.promise) || is_lax && has_offer(shard.view))?;
        self.state.shards_mut()[index].holds = true;
        Some(())
    }

    /// Even a sealed writer may, on the acks that it has.
    pub fn confirm(&mut self) -> Option<()> {
        let (view, has_acked) = (self.shard(WRITER).view, |shard: &Shard| shard.has_acked);
        let has_two = self.state.count(view, has_acked).0 >= 2;
        require(
            self.state.most(view, has_acked) || has_two && self.model.has(Flaw::TwoCopiesConfirm),
        )?;
        self.state.is_confirmed = true;
        Some(())
    }

    /// Whoever holds the record has acked it, and has answered every pull, for all that anybody knows.
    /// Acks that can no longer count are forgotten, so that they tell no states apart.
    pub fn finish(mut self) -> State {
        let acks_count = self.is_writing() && !self.state.is_confirmed;
        for index in 0..self.model.shards {
            let shard = self.shard(index);
            let is_cached = self.model.has(Flaw::PassesUnsynced) && self.takes_forwarded(&shard);
            if (shard.holds || is_cached) && shard.is_in(shard.view) {
                self.state.offer(shard.view);
            }
            let is_joining = !shard.is_in(self.state.view(shard.promise).base);
            if shard.holds && (!is_joining || self.model.has(Flaw::JoinersFeed)) {
                self.state.offer(shard.promise);
            }
            let has_acked = acks_count && (shard.has_acked || shard.holds);
            self.state.shards_mut()[index].has_acked = has_acked;
        }
        self.state
    }

    fn is_writing(&self) -> bool {
        self.state.writer == Writer::Running && self.origin_for(&self.shard(WRITER)) == Origin::Open
    }
}

/// Rules 3 and 4: changing the view.
impl Next<'_> {
    pub fn propose(&mut self, members: u8) -> Option<()> {
        let Service { active, epoch, .. } = self.state.service?;
        let epoch = epoch + 1;
        let view = self.state.add_view(View { epoch, base: active, ..View::default() }, members);
        let (staying, size) = self.state.count(active, |shard| shard.is_in(view));
        require(2 * staying >= size || staying > 0 && self.model.has(Flaw::AnyMemberProposes))?;
        self.state.service = Some(Service { active, epoch, proposal: Some(view) });
        Some(())
    }

    /// A watch may be late, but it tells of proposals in the order of their making.
    pub fn seal(&mut self, index: usize, id: ViewId) -> Option<()> {
        let (shard, View { epoch, base, .. }) = (self.shard(index), self.state.view(id));
        require(shard.is_in(id) && epoch > self.state.view(shard.promise).epoch)?;
        require(id > shard.promise || self.model.has(Flaw::PromisesHearsay))?;
        // It may be there already.
        self.install(index, base);
        let has_written = index == WRITER && self.state.is_sent && self.is_writing();
        let keeps_its_log = shard.is_in(base) || self.model.has(Flaw::JoinersFeed);
        let shard = &mut self.state.shards_mut()[index];
        (shard.promise, shard.holds) = (id, keeps_its_log && (shard.holds || has_written));
        Some(())
    }

    /// What a member holds only grows while it is sealed, and only by what another has held since its
    /// own promise. So reports that agree are as good as a look at all members at once.
    pub fn activate(&mut self) -> Option<()> {
        let Service { active, epoch, proposal } = self.state.service?;
        let view = proposal?;
        let (promised, size) = self.state.count(view, |shard| shard.promise == view);
        require(promised == size || 2 * promised > size && self.model.has(Flaw::MostPromise))?;
        let (holding, _) = self.state.count(view, |shard| shard.promise == view && shard.holds);
        require(holding == 0 || holding == promised || self.model.has(Flaw::ActivatesEarly))?;
        let is_closed =
            self.state.writer == Writer::Restarted && !self.model.has(Flaw::TakesClosedOrigin);
        let was_open = self.state.view(active).origin == Some(Origin::Open);
        let origin = match holding {
            _ if was_open && self.shard(WRITER).is_in(view) && !is_closed => Origin::Open,
            0 => Origin::Void,
            _ => Origin::Kept,
        };
        self.state.activate(view, origin);
        self.state.service = Some(Service { active: view, epoch, proposal: None });
        Some(())
    }

    /// A shard that has made a later promise stays sealed.
    pub fn install(&mut self, index: usize, id: ViewId) -> Option<()> {
        let (shard, view) = (self.shard(index), self.state.view(id));
        let is_after = |other| view.epoch > self.state.view(other).epoch;
        require(shard.is_in(id) && view.origin.is_some() && is_after(shard.view))?;
        let promise = if is_after(shard.promise) { id } else { shard.promise };
        let shard = &mut self.state.shards_mut()[index];
        (shard.view, shard.promise) = (id, promise);
        if index == WRITER {
            self.forget_answers();
        }
        Some(())
    }
}

/// Rules 5 and 6: restarts, and losses.
impl Next<'_> {
    pub fn restart(&mut self) -> Option<()> {
        require(self.is_writing() && self.state.is_sent)?;
        self.state.writer = Writer::Restarting { has_found: false };
        self.state.shards_mut()[WRITER].is_fenced = true;
        Some(())
    }

    pub fn answer(&mut self, index: usize) -> Option<()> {
        let Writer::Restarting { has_found } = self.state.writer else { return None };
        let (shard, writer) = (self.shard(index), self.shard(WRITER));
        require(self.origin_for(&writer) == Origin::Open && !shard.has_answered)?;
        require(shard.view == writer.view && shard.is_in(shard.view) && !shard.is_sealed())?;
        self.state.writer = Writer::Restarting { has_found: has_found || shard.holds };
        let shard = &mut self.state.shards_mut()[index];
        shard.has_answered = true;
        shard.is_fenced |= !self.model.has(Flaw::NoFenceAtRestart);
        Some(())
    }

    pub fn close_origin(&mut self) -> Option<()> {
        let Writer::Restarting { has_found } = self.state.writer else { return None };
        let (writer, has_answered) = (self.shard(WRITER), |shard: &Shard| shard.has_answered);
        let has_most =
            self.model.has(Flaw::MostAnswer) && self.state.most(writer.view, has_answered);
        require(self.state.all(writer.view, has_answered) || has_most)?;
        require(!writer.is_sealed() && (writer.holds || !has_found))?;
        self.state.writer = Writer::Restarted;
        self.state.is_void |= !writer.holds;
        self.forget_answers();
        Some(())
    }

    fn forget_answers(&mut self) {
        self.state.shards_mut().iter_mut().for_each(|shard| shard.has_answered = false);
        if let Writer::Restarting { has_found } = &mut self.state.writer {
            *has_found = false;
        }
    }

    pub fn wipe(&mut self) -> Option<()> {
        require(!self.state.was_wiped)?;
        (self.state.was_wiped, self.state.service) = (true, None);
        Some(())
    }

    /// The shards are asked only once the service is seen to be empty. No view can be activated from
    /// then on, so their answers may as well be taken all at once.
    pub fn seed(&mut self, view: ViewId) -> Option<()> {
        require(self.state.service.is_none())?;
        let may_vouch = |shard: &Shard| !shard.is_sealed() || self.model.has(Flaw::SealedSeed);
        let (count, size) = self.state.count(view, |shard| shard.view == view && may_vouch(shard));
        require(2 * count > size || 2 * count == size && self.model.has(Flaw::HalfSeeds))?;
        let epoch = self.state.view(view).epoch;
        self.state.service = Some(Service { active: view, epoch, proposal: None });
        Some(())
    }

    pub fn forget(&mut self, index: usize) -> Option<()> {
        let shard = &mut self.state.shards_mut()[index];
        match self.model.flaw? {
            Flaw::SealInMemory => shard.promise = shard.view,
            Flaw::RestoredKeepsItsPlace => shard.holds = false,
            _ => return None,
        }
        Some(())
    }

    fn shard(&self, index: usize) -> Shard {
        self.state.shards()[index]
    }

    /// What the view that a shard has installed says of the writer's origin.
    fn origin_for(&self, shard: &Shard) -> Origin {
        self.state.view(shard.view).origin.expect("only an active view is installed")
    }
}
