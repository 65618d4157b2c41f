//! What must hold in every state, and what some run must reach for that to mean anything.

use stateright::Property;

use crate::{
    Step, Views,
    state::{Origin, Shard, State},
};

pub const NEVER_VOID: &str = "a confirmed record is never void, so only one side confirms";
pub const ON_A_MAJORITY: &str = "a confirmed record is on a majority of the latest view";
pub const STAYS_VOID: &str = "no later view keeps a void record, and no member at work holds it";
pub const ONE_LINE: &str = "each view follows the one before";
pub const GOES_ON: &str = "once all shards are back, all can be at work in one view";

pub fn all() -> Vec<Property<Views>> {
    vec![
        Property::always(NEVER_VOID, |_, state: &State| !(state.is_confirmed && state.is_void)),
        Property::always(ON_A_MAJORITY, |_, state: &State| {
            !state.is_confirmed || state.most(state.latest, |shard| shard.holds)
        }),
        Property::always(STAYS_VOID, |_, state| stays_void(state)),
        Property::always(ONE_LINE, |_, state: &State| !state.has_forked),
        Property::always(GOES_ON, goes_on),
        Property::sometimes(
            "a confirmed record outlives its writer's membership",
            |_, state: &State| {
                state.is_confirmed && state.view(state.latest).origin == Some(Origin::Kept)
            },
        ),
        Property::sometimes("a shard holds a void record", |_, state: &State| {
            state.is_void && state.shards().iter().any(|shard| shard.holds)
        }),
    ]
}

fn stays_void(state: &State) -> bool {
    let latest = state.latest;
    !state.is_void
        || state.view(latest).origin != Some(Origin::Kept)
            && state.all(latest, |shard| shard.view != latest || !shard.holds)
}

/// Tries the way out that needs no luck: propose every shard, until none holds a later proposal.
fn goes_on(model: &Views, state: &State) -> bool {
    let mut state = *state;
    let take = |state: &mut State, step: Step| *state = step.take(model, state).unwrap_or(*state);
    let (shards, latest) = (0..model.shards, state.latest);
    shards.clone().for_each(|shard| take(&mut state, Step::Install(shard, latest)));
    take(&mut state, Step::Seed(latest));
    if state.service.is_none() {
        // The service was wiped in the middle of a change. That takes a person's decision.
        return state.shards().iter().any(Shard::is_sealed);
    }
    let highest = state.shards().iter().map(|shard| state.view(shard.promise).epoch).max();
    loop {
        take(&mut state, Step::Propose((1 << model.shards) - 1));
        if state.service.map(|service| service.epoch) > highest {
            break;
        }
    }
    let view = state.view_ids().last().expect("it has just been proposed");
    shards.clone().for_each(|shard| take(&mut state, Step::Seal(shard, view)));
    shards.clone().for_each(|shard| take(&mut state, Step::Pull(shard)));
    take(&mut state, Step::Activate);
    shards.for_each(|shard| take(&mut state, Step::Install(shard, view)));
    state.shards().iter().all(|shard| shard.view == view && !shard.is_sealed())
}
