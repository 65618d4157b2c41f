//! A model of *views*, in which the members of an address change by two compare-and-swaps in the
//! subscription service. The engine does not work this way yet; this is the protocol that it is to get.
//!
//! 1. The service stores the active view, and at most one proposal. Each has a higher epoch than
//!    the last.
//! 2. A record is confirmed once a majority of its writer's view has acked it in that view.
//! 3. Anybody may propose members, or replace the proposal. Those of them that are in the active view
//!    must meet every majority of it. Each of those installs the active view, fsyncs the proposal,
//!    stops acking and confirming (it is *sealed*), and reports what it holds. The highest report is
//!    the *cut*.
//! 4. Once a majority of the proposed members holds the cut, the view is activated. It closes, at the
//!    cut, every origin but those that its members were still writing. What lies past that is *void*.
//! 5. A shard that restarts closes its old origin without the service, if every member answers and
//!    none is sealed. Each takes no more of that origin from the moment that it answers.
//! 6. A wiped service is seeded by a majority of one view, none of which is sealed or in a later view.
//!
//! The model follows one record of shard 0, which may reach any shard at any time. Any step may be
//! put off for ever, which stands for every partition, pause and lost volume. `copies` only asks for
//! more acks than a majority, so what is safe here is safe for every `copies`. Topology, the order
//! between origins and disk space are not modelled.
//!
//! Each [`Flaw`] leaves one rule out, and the tests show that the checker then finds a broken promise.

#[cfg(test)]
mod exhaustive;
mod promises;
mod state;
mod steps;

use stateright::{Model, Property};

pub use self::{state::State, steps::Step};

/// What may happen in one run.
#[derive(Clone, Copy, Debug)]
pub struct Views {
    pub shards: usize,
    /// How many of them are in the first view. The others may join.
    pub founders: usize,
    /// How many proposals are made, whether they are activated or replaced.
    pub proposals: usize,
    /// Whether the record's writer may restart.
    pub restarts: bool,
    /// Whether the service may lose what it stores.
    pub wipes: bool,
    pub flaw: Option<Flaw>,
}

/// A simpler protocol, which is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Two copies confirm a record, however large the view.
    TwoCopiesConfirm,
    /// A proposal needs only one member of the active view.
    AnyMemberProposes,
    /// A sealed shard goes on acking.
    NoSeal,
    /// The seal is not fsynced, so a restart forgets it.
    SealInMemory,
    /// A view is activated before its members hold the cut.
    ActivatesEarly,
    /// Shards that join report too.
    JoinersReport,
    /// A shard reports without first installing the active view, and dropping what that voids.
    ReportsFromOldView,
    /// A shard acks for a writer that has left its view, and the writer counts that.
    AcksAcrossViews,
    /// A view closes only the origins of shards that leave it.
    ClosesOnlyLeavers,
    /// A member that has answered a restarting shard still takes records of its old origin.
    NoFenceAtRestart,
    /// Half of a view may seed a wiped service.
    HalfSeeds,
    /// A sealed shard may help to seed a wiped service.
    SealedSeed,
    /// A volume that is restored from a backup stays the member that it was.
    RestoredKeepsItsPlace,
}

impl Views {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }
}

impl Model for Views {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self.shards, self.founders)]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend(Step::candidates(self, state));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        step.take(self, state).filter(|next| next != state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        promises::all()
    }
}
