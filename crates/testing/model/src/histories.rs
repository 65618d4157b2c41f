//! Histories that break simpler rules, step by step. Shard 0 writes the record.

use stateright::Expectation;

use crate::{
    Flaw, State,
    Step::{self, *},
    Views,
    promises::*,
    state::ViewId,
};

struct History {
    model: Views,
    state: State,
    /// The promises that were broken at any time.
    broken: Vec<&'static str>,
}

impl History {
    /// Steps that the rules do not allow are passed over.
    fn play(shards: usize, founders: usize, flaw: Option<Flaw>, steps: &[Step]) -> Self {
        let model = Views { shards, founders, proposals: 3, restarts: true, wipes: true, flaw };
        let mut history = Self { model, state: State::new(shards, founders), broken: Vec::new() };
        history.go_on(steps);
        history
    }

    fn go_on(&mut self, steps: &[Step]) {
        for step in steps {
            self.state = step.take(&self.model, &self.state).unwrap_or(self.state);
            let promises = all().into_iter().filter(|it| it.expectation == Expectation::Always);
            let broken = promises.filter(|it| !(it.condition)(&self.model, &self.state));
            self.broken.extend(broken.map(|promise| promise.name));
        }
        assert!(self.model.flaw.is_some() || self.broken.is_empty(), "{:?}", self.broken);
    }
}

/// The history breaks the promise with the flaw, and none without. Gives where it then ends.
fn needs(flaw: Flaw, broken: &str, (shards, founders): (usize, usize), steps: &[Step]) -> State {
    let flawed = History::play(shards, founders, Some(flaw), steps);
    assert!(flawed.broken.contains(&broken), "even with {flaw:?}, {broken}");
    History::play(shards, founders, None, steps).state
}

fn propose(members: &[usize]) -> Step {
    Propose(members.iter().map(|member| 1 << member).sum())
}

/// A whole change. With `pulls`, the members first take from each other what they can.
fn change(view: ViewId, members: &[usize], pulls: bool) -> Vec<Step> {
    let mut steps = vec![propose(members)];
    steps.extend(members.iter().map(|&member| Seal(member, view)));
    steps.extend(members.iter().filter(|_| pulls).map(|&member| Pull(member)));
    steps.push(Activate);
    steps.extend(members.iter().map(|&member| Install(member, view)));
    steps
}

#[test]
fn the_three_of_five_that_confirmed_a_record_leave_one_after_another() {
    let confirm = vec![Send, Store(0), Store(3), Store(4), Confirm];
    let steps =
        |pulls| [confirm.clone(), change(1, &[0, 1, 2], pulls), change(2, &[1, 2], pulls)].concat();
    assert_eq!(needs(Flaw::ActivatesEarly, NEVER_VOID, (5, 5), &steps(false)).latest, 0);
    assert_eq!(History::play(5, 5, None, &steps(true)).state.latest, 2);
}

#[test]
fn a_shard_joins_through_one_member_while_the_other_two_are_apart() {
    let steps = [change(1, &[2, 3], true), vec![Send, Store(0), Store(1), Confirm]].concat();
    let state = needs(Flaw::AnyMemberProposes, NEVER_VOID, (4, 3), &steps);
    assert!(state.is_confirmed && state.latest == 0);
}

#[test]
fn a_proposed_member_dies_and_the_shard_that_was_leaving_returns() {
    let steps = [Send, Store(0), Store(1), Confirm, propose(&[1, 2]), Seal(2, 1), Activate];
    let mut history = History::play(3, 3, None, &steps);
    assert_eq!(history.state.latest, 0);
    history.go_on(&change(2, &[0, 2], true));
    assert!(history.state.latest == 2 && history.state.shards()[2].holds);
}

#[test]
fn a_sealed_member_loses_power_and_is_sent_more() {
    let sealing = [propose(&[1, 2]), Seal(1, 1), Seal(2, 1), Activate];
    let steps = [&sealing[..], &[Forget(1), Send, Store(0), Store(1), Confirm]].concat();
    assert!(!needs(Flaw::SealInMemory, NEVER_VOID, (3, 3), &steps).is_confirmed);
}

#[test]
fn the_one_of_two_that_left_returns_alone_to_a_wiped_service() {
    let steps = [change(1, &[0], true), vec![Wipe, Seed(0)], change(2, &[1], true)].concat();
    assert_eq!(needs(Flaw::HalfSeeds, ONE_LINE, (2, 2), &steps).service, None);
}

#[test]
fn a_holder_is_restored_from_a_snapshot_while_the_other_is_down() {
    let confirm = vec![Send, Store(0), Store(1), Confirm, Forget(1)];
    let steps = [confirm, change(1, &[1, 2], true)].concat();
    needs(Flaw::RestoredKeepsItsPlace, NEVER_VOID, (3, 3), &steps);
}

#[test]
fn a_shard_restarts_without_the_service_and_its_last_record_comes_late() {
    let steps = [Send, Wipe, Restart, Answer(0), Answer(1), Answer(2), CloseOrigin, Store(1)];
    assert!(needs(Flaw::NoFenceAtRestart, STAYS_VOID, (3, 3), &steps).is_void);
}
