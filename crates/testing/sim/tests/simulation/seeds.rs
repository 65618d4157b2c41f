//! Random runs, and the bugs that they must be able to catch.

use topicmesh_engine::Flaw;
use topicmesh_sim::{Bug, Fault, Plan, Promise, World, run_seeds};

#[test]
fn five_hundred_seeds_keep_every_promise() {
    let outcome = run_seeds(0..500, 5, Plan::from_seed);
    assert!(
        outcome.failures.is_empty(),
        "see one with `make simulate SEEDS=1 FIRST=seed`: {:#?}",
        outcome.failures
    );

    // The runs prove nothing about what they never reached.
    let tally = outcome.tally;
    assert!(Fault::ALL.iter().all(|fault| tally.faults.contains_key(fault)), "{tally}");
    assert!(tally.events.len() > 10 && tally.events.values().all(|&count| count > 0), "{tally}");
}

#[test]
fn a_seed_plays_the_same_way_twice() {
    let run = |seed| World::new(Plan::from_seed(seed)).run().unwrap();
    assert!((0..5).all(|seed| run(seed) == run(seed)));
}

fn caught(bug: Bug) -> Vec<Promise> {
    let outcome = run_seeds(0..100, 10, |seed| Plan { bug: Some(bug), ..Plan::from_seed(seed) });
    outcome.failures.iter().map(|(_, violation)| violation.promise).collect()
}

#[test]
fn a_confirm_before_the_fsync_is_caught() {
    assert!(caught(Bug::ConfirmBeforeFsync).contains(&Promise::Durability));
}

#[test]
fn an_ack_before_the_peer_has_stored_is_caught() {
    assert!(caught(Bug::AckBeforePeerStores).contains(&Promise::Durability));
}

#[test]
fn collecting_too_early_is_caught() {
    assert!(caught(Bug::CollectTooEarly).contains(&Promise::Durability));
}

/// Whether some run with a flaw in the engine, and these faults, breaks one of these promises.
fn is_caught(flaw: Flaw, faults: &[Fault], promises: &[Promise]) -> bool {
    (0..500).any(|seed| {
        let outcome = run_seeds(seed..seed + 1, 1, |seed| {
            let mut plan = Plan { faults: faults.into(), ..Plan::from_seed(seed) };
            plan.config.flaw = Some(flaw);
            plan
        });
        outcome.failures.iter().any(|(_, violation)| promises.contains(&violation.promise))
    })
}

const PARTITIONS: [Fault; 3] = [Fault::Partition, Fault::OneWayPartition, Fault::Split];

#[test]
fn skipping_the_seal_is_caught() {
    // Members that go on writing never hold the same, so no view is activated.
    assert!(is_caught(Flaw::SkipSeal, &PARTITIONS, &[Promise::Progress]));
}

#[test]
fn accepting_a_stale_origin_is_caught() {
    // What was void comes unflagged, as well as in the copy that its shard publishes again.
    assert!(is_caught(Flaw::AcceptStaleOrigin, &PARTITIONS, &[Promise::Resumption]));
}

#[test]
fn answering_a_bind_early_is_caught() {
    assert!(is_caught(Flaw::AnswerBindEarly, &PARTITIONS, &[Promise::Delivery]));
}

#[test]
fn losing_a_checkpoint_is_caught() {
    let promises = [Promise::Delivery, Promise::Resumption];
    assert!(is_caught(Flaw::LoseCheckpoint, &[Fault::Crash], &promises));
}

#[test]
fn a_new_home_that_forgets_delays_is_caught() {
    assert!(is_caught(Flaw::ForgetDelays, &[Fault::Crash], &[Promise::Delay]));
}

#[test]
fn a_new_home_that_forgets_ids_is_caught() {
    assert!(is_caught(Flaw::ForgetIds, &[Fault::Crash], &[Promise::Deduplication]));
}

#[test]
fn a_replay_that_leaves_out_a_batch_is_caught() {
    assert!(is_caught(Flaw::SkipReplayed, &[], &[Promise::Replay]));
}

#[test]
fn keeping_superseded_values_is_caught() {
    assert!(is_caught(Flaw::SkipConflation, &[], &[Promise::Conflation]));
}
