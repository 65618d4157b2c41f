//! The model, checked in every state: as it is, and with each rule left out.

use stateright::{Checker, HasDiscoveries, Model};

use crate::{Flaw, State, Views, promises::*};

const CALM: Views =
    Views { shards: 3, founders: 3, proposals: 2, restarts: false, wipes: false, flaw: None };
const STORMY: Views = Views { restarts: true, wipes: true, ..CALM };

/// Visits every state that the model can reach. A failure prints the steps that lead to it.
fn check(model: Views) {
    let checker = model.checker().symmetry_fn(State::canonical);
    let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    println!("{model:?}: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn two_and_three_shards_keep_the_promises() {
    for (shards, founders) in [(2, 1), (2, 2), (3, 1), (3, 3)] {
        check(Views { shards, founders, proposals: 3, ..STORMY });
    }
    check(Views { founders: 2, ..STORMY });
}

#[test]
fn four_shards_keep_the_promises() {
    check(Views { shards: 4, founders: 3, ..STORMY });
    check(Views { shards: 4, founders: 4, ..CALM });
}

#[test]
fn five_shards_keep_the_promises() {
    for founders in [4, 5] {
        check(Views { shards: 5, founders, ..CALM });
        check(Views { shards: 5, founders, proposals: 1, ..STORMY });
    }
}

#[test]
fn every_rule_is_needed() {
    let five = Views { shards: 5, founders: 5, ..CALM };
    let cases = [
        (Flaw::TwoCopiesConfirm, five, NEVER_VOID),
        (Flaw::TakesFromNonMembers, CALM, NEVER_VOID),
        (Flaw::TakesClosedOrigin, Views { founders: 2, ..STORMY }, STAYS_VOID),
        (Flaw::AnyMemberProposes, CALM, NEVER_VOID),
        (Flaw::PromisesHearsay, Views { proposals: 3, wipes: true, ..CALM }, NEVER_VOID),
        (Flaw::SealedTakes, CALM, NEVER_VOID),
        (Flaw::SealedSends, CALM, ON_A_MAJORITY),
        (Flaw::SealInMemory, CALM, NEVER_VOID),
        (Flaw::PullsFromAnyMember, CALM, NEVER_VOID),
        (Flaw::JoinersFeed, CALM, STAYS_VOID),
        (Flaw::MostPromise, five, NEVER_VOID),
        (Flaw::ActivatesEarly, five, NEVER_VOID),
        (Flaw::NoFenceAtRestart, STORMY, STAYS_VOID),
        (Flaw::PassesUnsynced, STORMY, STAYS_VOID),
        (Flaw::MostAnswer, STORMY, STAYS_VOID),
        (Flaw::HalfSeeds, Views { shards: 2, founders: 2, ..STORMY }, ONE_LINE),
        (Flaw::SealedSeed, Views { proposals: 3, wipes: true, ..CALM }, ONE_LINE),
        (Flaw::RestoredKeepsItsPlace, CALM, NEVER_VOID),
    ];
    for (flaw, model, broken) in cases {
        let checker = Views { flaw: Some(flaw), ..model }.checker().symmetry_fn(State::canonical);
        let checker =
            checker.finish_when(HasDiscoveries::AllOf([broken].into())).spawn_dfs().join();
        assert!(checker.discovery(broken).is_some(), "even with {flaw:?}, {broken}");
    }
}
