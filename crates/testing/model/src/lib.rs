//! A model of *views*, in which the members of an address change by two compare-and-swaps in the
//! subscription service.
//!
//! 1. The service stores the active view, and at most one proposal. Each has a higher epoch than
//!    the last.
//! 2. A shard takes a forwarded record only from the present origin of a member of its view, and
//!    otherwise pulls what members of that view have fsynced. A record is confirmed once a majority
//!    of its writer's view has acked it. Acks carry no epoch.
//! 3. Anybody may propose members, or replace the proposal. Those of them that are in the active view
//!    must meet every majority of it. Each proposed member hears of it from the service, and fsyncs
//!    its promise. It is then *sealed*: it sends nothing new, and takes only what it pulls from
//!    members of the active view that have made the same promise.
//! 4. Once all proposed members hold the same, the view is activated. What they lack of any origin
//!    but those that they are still writing is *void*.
//! 5. A shard that restarts closes its old origin without the service, once every member has answered
//!    and it has all that any has. Each takes no more forwarded records of that origin from the
//!    moment that it answers.
//! 6. A wiped service is seeded by a majority of one view, none of which is sealed or in a later view.
//!
//! The model follows one record of shard 0, which once sent may reach any shard at any time. Any step
//! may be put off for ever, which stands for every partition, pause and lost volume. `copies` only
//! asks for more acks than a majority, so what is safe here is safe for every `copies`. Topology, the
//! order between origins and disk space are left to the simulator.
//!
//! Each [`Flaw`] leaves one rule out, and the tests show that the checker then finds a broken promise.

#[cfg(test)]
mod exhaustive;
#[cfg(test)]
mod histories;
mod promises;
mod rules;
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
    /// A shard takes the records of a writer that has left its view.
    TakesFromNonMembers,
    /// A shard that joins takes records of an origin that a restart has closed.
    TakesClosedOrigin,
    /// A proposal needs only one member of the active view.
    AnyMemberProposes,
    /// A shard may promise a proposal that it has from a peer, and that a wipe has done away with.
    PromisesHearsay,
    /// A sealed shard goes on taking forwarded records.
    SealedTakes,
    /// A sealed shard goes on sending.
    SealedSends,
    /// The seal is not fsynced, so a restart forgets it.
    SealInMemory,
    /// A sealed shard pulls from any member of its view, whatever that has promised.
    PullsFromAnyMember,
    /// Members pull from shards that join.
    JoinersFeed,
    /// A view is activated once a majority of its members has promised.
    MostPromise,
    /// A view is activated before its members hold the same.
    ActivatesEarly,
    /// A member that has answered a restarting shard still takes records of its old origin.
    NoFenceAtRestart,
    /// A shard passes on a record that it may yet lose.
    PassesUnsynced,
    /// A restarting shard waits only for a majority.
    MostAnswer,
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
