use super::*;

fn ready() -> Shard {
    Shard { ready: true, running: true, ..Shard::default() }
}

fn settled(count: u32) -> State<'static> {
    State {
        name: "prices",
        wanted: count,
        copies: 2,
        target_members: count,
        members: Some((0..count).collect()),
        draining: None,
        shards: (0..count).map(|ordinal| (ordinal, ready())).collect(),
        claims: (0..count).map(|ordinal| (ordinal, false)).collect(),
    }
}

fn outdated(count: u32) -> State<'static> {
    let mut state = settled(count);
    state.shards.values_mut().for_each(|shard| shard.outdated = true);
    state
}

/// Plays Kubernetes and the shards, as slowly as they can go, and returns the operator's steps.
fn settle(state: &mut State) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..100 {
        let progress = state.next();
        steps.extend(progress.step);
        let replicas = state.replicas();
        let members = state.members.get_or_insert_default();
        match progress.step {
            Some(Step::SetTargetMembers(target_members)) => state.target_members = target_members,
            Some(Step::Restart(ordinal)) => drop(state.shards.remove(&ordinal)),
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
        let mut state = State { wanted, members: None, ..settled(3) };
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
    assert_eq!(settle(&mut outdated(3)), [2, 1, 0].map(Step::Restart));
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
    assert_eq!(state.next().step, Some(Step::Restart(2)));
}
