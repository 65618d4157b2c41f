use super::*;

fn ready() -> Shard {
    Shard { ready: true, running: true, ..Shard::default() }
}

fn view(members: impl IntoIterator<Item = u32>) -> Option<View> {
    Some(View { members: members.into_iter().collect(), copies: 2 })
}

fn restart(ordinal: u32) -> Step {
    Step::Restart(vec![ordinal])
}

fn settled(count: u32) -> State<'static> {
    State {
        name: "prices",
        wanted: count,
        wanted_copies: 2,
        target_members: count,
        has_current_crd: true,
        view: view(0..count),
        shards: (0..count).map(|ordinal| (ordinal, ready())).collect(),
        claims: (0..count).map(|ordinal| (ordinal, false)).collect(),
        ..State::default()
    }
}

fn outdated(count: u32) -> State<'static> {
    let mut state = settled(count);
    state.shards.values_mut().for_each(|shard| shard.outdated = true);
    state
}

fn before_views(count: u32) -> State<'static> {
    State { view: None, old_members: (0..count).collect(), ..outdated(count) }
}

/// Plays Kubernetes and the shards, as slowly as they can go, and returns the operator's steps.
fn settle(state: &mut State) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..100 {
        let progress = state.next();
        steps.extend(progress.step.clone());
        let replicas = state.replicas();
        let members = &mut state.view.as_mut().unwrap().members;
        match progress.step {
            Some(Step::SetTargetMembers(target_members)) => state.target_members = target_members,
            Some(Step::Restart(ordinals)) => state.shards.retain(|i, _| !ordinals.contains(i)),
            Some(Step::DeleteClaim(ordinal)) => {
                assert!(!members.contains(&ordinal) && !state.shards.contains_key(&ordinal));
                state.claims.remove(&ordinal);
            }
            None if progress.is_settled() => return steps,
            None => {
                members.retain(|&ordinal| ordinal < state.target_members);
                state.shards.retain(|&ordinal, _| ordinal < replicas);
                if let Some(new) = (0..replicas).find(|ordinal| !state.shards.contains_key(ordinal))
                {
                    state.shards.insert(new, ready());
                    state.claims.insert(new, false);
                    members.insert(new);
                }
            }
        }
    }
    panic!("stuck at {:?}", state.next());
}

#[test]
fn shards_leave_one_at_a_time_and_parking_keeps_all_volumes() {
    use Step::{DeleteClaim, SetTargetMembers};
    let mut state = settled(4);
    for (wanted, expected) in [
        (0, &[][..]),
        (2, &[SetTargetMembers(3), DeleteClaim(3), SetTargetMembers(2), DeleteClaim(2)]),
        (5, &[SetTargetMembers(5)]),
    ] {
        state.wanted = wanted;
        assert_eq!(settle(&mut state), expected);
        assert_eq!(state.shards.len(), wanted as usize);
    }
}

#[test]
fn a_shard_that_cannot_drain_keeps_its_pod_and_says_why() {
    let draining = Draining { ordinal: 2, waiting_for: "shard 1 lacks 5 records".into() };
    let state = State { wanted: 1, target_members: 2, draining: Some(&draining), ..settled(3) };
    assert_eq!((state.replicas(), state.next().step), (3, None));
    assert!(state.next().message.ends_with("shard 1 lacks 5 records"));
}

#[test]
fn nothing_is_removed_or_added_while_the_members_are_unknown() {
    for wanted in [1, 5] {
        let mut state = State { wanted, view: None, ..settled(3) };
        assert_eq!(state.first_target_members(), 3);
        state.claims.insert(3, false);
        assert_eq!((state.replicas(), state.next().step), (3, None));
        assert!(!state.next().is_settled());
    }
}

#[test]
fn no_shard_is_asked_to_drain_into_one_that_is_down() {
    let mut state = State { wanted: 2, ..settled(3) };
    state.shards.insert(0, Shard::default());
    assert_eq!(state.next().step, None);
}

#[test]
fn a_shard_that_never_started_can_be_scaled_away() {
    let mut state = State { wanted: 3, target_members: 4, ..outdated(3) };
    state.shards.insert(3, Shard::default());
    assert_eq!(settle(&mut state).last(), Some(&Step::SetTargetMembers(3)));
}

#[test]
fn a_roll_restarts_each_shard_once_and_only_while_the_others_are_ready() {
    assert_eq!(settle(&mut outdated(3)), [2, 1, 0].map(restart));
    for down in [Shard::default(), Shard { outdated: true, stopping: true, ..Shard::default() }] {
        let mut state = outdated(3);
        state.shards.insert(0, down);
        assert_eq!(state.next().step, None);
    }
}

#[test]
fn a_bad_spec_stops_at_one_shard_and_its_fix_reaches_that_shard_first() {
    let mut state = outdated(3);
    let broken =
        Shard { trouble: Some("its broker is in ErrImagePull".into()), ..Shard::default() };
    state.shards.insert(2, broken.clone());
    assert_eq!(state.next().message, "prices-2 cannot run: its broker is in ErrImagePull");
    state.shards.insert(1, Shard { ready: false, outdated: true, ..ready() });
    assert_eq!(state.next().step, None);

    state.shards.insert(2, Shard { outdated: true, ..broken });
    assert_eq!(state.next().step, Some(restart(2)));
}

#[test]
fn a_roll_waits_until_the_last_shard_is_back_in_the_view() {
    let mut state = State { view: view(0..2), ..outdated(3) };
    state.shards.insert(2, ready());
    assert_eq!(state.next(), Progress::underway("Rolling", "prices-2 is out of the view"));
    (state.view, state.proposed) = (view(0..3), [1, 2].into());
    assert_eq!(state.next().step, None);
    state.proposed.clear();
    assert_eq!(state.next().step, Some(restart(1)));
}

#[test]
fn a_shard_that_is_down_keeps_its_pod_and_its_claim() {
    let mut state = State { view: view(0..2), ..settled(3) };
    state.shards.remove(&2);
    assert_eq!((state.replicas(), state.next().step), (3, None));
}

#[test]
fn a_claim_stays_while_it_is_proposed_or_the_view_is_short_of_copies() {
    let mut left = settled(2);
    left.claims.insert(2, false);
    assert_eq!(left.next().step, Some(Step::DeleteClaim(2)));
    for state in [
        State { proposed: (0..3).collect(), ..left.clone() },
        State { view: view([0]), wanted_copies: 1, ..left.clone() },
        State { view: Some(View { members: [0].into(), copies: 1 }), ..left.clone() },
    ] {
        assert!(state.next().step.is_none() && !state.next().is_settled(), "{state:?}");
        assert_eq!(state.replicas(), 3);
    }
}

#[test]
fn an_address_is_not_ready_until_its_copies_are_in_force() {
    assert_eq!(State { wanted_copies: 3, ..settled(3) }.next().reason, "Updating");
}

#[test]
fn a_founding_that_is_stuck_can_be_scaled_down() {
    let state = State { wanted: 3, view: None, is_founding: true, ..settled(5) };
    assert_eq!(state.next().step, Some(Step::SetTargetMembers(3)));
}

#[test]
fn shards_from_before_views_stop_at_once_and_each_old_member_starts_again() {
    let mut state = State { wanted: 2, target_members: 2, ..before_views(3) };
    assert_eq!(state.next().step, Some(Step::Restart(vec![0, 1, 2])));
    state.shards.insert(0, Shard { ready: false, ..ready() });
    state.shards.insert(1, Shard { stopping: true, outdated: true, ready: false, ..ready() });
    assert_eq!(state.next().step, None);
    state.shards.insert(1, Shard { ready: false, ..ready() });
    assert_eq!(state.next().step, Some(restart(2)));

    state.shards.clear();
    state.proposed = [0].into();
    assert_eq!((state.replicas(), state.next().step), (3, None));
}

#[test]
fn old_shards_serve_on_while_another_cannot_start() {
    let mut state = before_views(3);
    state.shards.insert(2, Shard { outdated: true, ..Shard::default() });
    assert_eq!(state.next().step, Some(restart(2)));
    state.shards.insert(2, Shard { trouble: Some("no node has room".into()), ..Shard::default() });
    assert_eq!(state.next().step, None);
    assert!(state.next().message.ends_with("prices-2 cannot run: no node has room"));
}

#[test]
fn old_shards_serve_on_while_one_is_on_a_dead_node_or_the_crd_is_old() {
    let mut state = before_views(3);
    state.shards.insert(2, Shard { outdated: true, ready: false, ..ready() });
    assert_eq!(state.next().step, Some(restart(2)));
    state.shards.insert(2, Shard { outdated: true, stopping: true, ready: false, ..ready() });
    assert_eq!(state.next().step, None);

    let state = State { has_current_crd: false, ..before_views(3) };
    assert_eq!(state.next().step, None);
    assert!(state.next().message.contains("deploy/crds.yaml"));
}

#[test]
fn a_halt_names_the_pod_that_does_not_run_and_asks_for_no_recovery_until_all_do() {
    let unready = Shard { ready: false, ..ready() };
    let mut state = State { halted: [("prices-0".into(), "it waits".into())].into(), ..settled(2) };
    state.shards.insert(0, unready.clone());
    state.shards.insert(1, Shard { trouble: Some("ErrImagePull".into()), ..Shard::default() });
    let Progress { reason, message, .. } = state.next();
    assert_eq!(reason, "ShardsNotReady");
    assert_eq!(message, "prices-1 cannot run: ErrImagePull, and prices-0 says: it waits");
    state.shards.insert(1, unready);
    assert_eq!(state.next().reason, NEEDS_RECOVERY);
}

#[test]
fn shards_that_are_pinned_to_an_old_release_run_on_until_the_image_changes() {
    let mut state = State { is_pinned: true, ..before_views(2) };
    assert_eq!(state.next().step, None);
    state.has_old_release = true;
    assert_eq!((state.next().reason, state.next().step), ("OldRelease", None));
    state.shards.values_mut().for_each(|shard| shard.has_other_image = true);
    assert_eq!(state.next().step, Some(Step::Restart(vec![0, 1])));
}
