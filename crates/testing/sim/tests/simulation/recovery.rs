//! An address that has lost too many shards says so, and waits to be told to go on.

use topicmesh_engine::{Config, Outcome, Reply, Request, Transaction};
use topicmesh_sim::Script;

use crate::{await_halt, declare, evict_shard_1, lose_volume, to_queue};

/// Shard 0 is all that is left of three.
fn halted() -> Script {
    let mut script = Script::start(3, Script::config(3));
    declare(&mut script, 1, "audit", &[]);
    script.publish(2, to_queue("audit", "confirmed")).unwrap();
    (1..3).for_each(|ordinal| script.kill(ordinal));
    (1..3).for_each(|ordinal| lose_volume(&mut script, ordinal));
    script
}

#[test]
fn the_address_says_what_may_be_lost_and_both_remedies_and_waits() {
    let mut script = halted();
    let plan = await_halt(&mut script, 0);
    assert_eq!(plan.missing, [1, 2]);
    assert!(plan.survivors.contains(&0) && plan.loss.contains("lost"), "{plan:?}");
    script.throughout(30_000, |script| (0..3).all(|ordinal| !script.is_serving(ordinal)));

    let status = script.shard(0).status().halted.unwrap();
    for words in [&plan.name(), "topicmesh recover", "topicmesh.io/recover"] {
        assert!(status.contains(words), "{status}");
    }
    assert_eq!(script.registry().last_report(0).unwrap().halted, status);
}

#[test]
fn the_command_and_the_annotation_each_go_on_from_the_survivors() {
    for is_annotated in [false, true] {
        let mut script = halted();
        let plan = await_halt(&mut script, 0);
        match is_annotated {
            true => script.annotate_recover(&plan.name()),
            false => script.recover(0, &plan.name()).unwrap(),
        }
        script.await_all();
        script.publish(1, to_queue("audit", "new")).unwrap();
        assert_eq!(script.take_all(2, "audit"), ["confirmed", "new"]);
        assert!((0..3).all(|ordinal| script.shard(ordinal).status().halted.is_none()));

        // An annotation that was left in Git does not agree to the next loss.
        (1..3).for_each(|ordinal| script.kill(ordinal));
        await_halt(&mut script, 0);
        script.throughout(20_000, |script| !script.is_serving(0));
    }
}

#[test]
fn recovery_is_refused_for_another_view_and_for_an_address_that_is_not_halted() {
    let mut script = Script::start(3, Script::config(2));
    let view = script.shard(0).status().view.unwrap().name;
    assert!(script.recover(0, &view).is_err());

    let mut script = halted();
    await_halt(&mut script, 0);
    assert!(script.recover(0, "0000000000000001-1").is_err());
    script.annotate_recover("0000000000000001-1");
    script.throughout(10_000, |script| !script.is_serving(0));
}

#[test]
fn the_only_volume_is_not_replaced_by_an_empty_one_without_a_word() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    lose_volume(&mut script, 0);
    let plan = await_halt(&mut script, 0);
    assert_eq!(plan.missing, [0]);
    script.throughout(20_000, |script| !script.is_serving(0));

    script.recover(0, &plan.name()).unwrap();
    script.await_all();
    declare(&mut script, 0, "audit", &[]);
}

#[test]
fn the_only_volume_goes_on_from_its_backup_once_that_is_agreed() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.publish(0, to_queue("audit", "backed up")).unwrap();
    let backup = script.backup(0);
    script.restore(0, backup);
    script.launch(0);
    let plan = await_halt(&mut script, 0);
    script.recover(0, &plan.name()).unwrap();
    script.await_all();
    assert_eq!(script.take_all(0, "audit"), ["backed up"]);
}

#[test]
fn shards_that_were_given_up_for_lost_never_serve_until_their_volumes_are_replaced() {
    let mut script = Script::start(3, Script::config(1));
    declare(&mut script, 1, "audit", &[]);
    (1..3).for_each(|ordinal| script.kill(ordinal));
    let plan = await_halt(&mut script, 0);
    script.recover(0, &plan.name()).unwrap();
    script.until("shard 0 to serve", |script| script.is_serving(0));
    script.publish(0, to_queue("audit", "recovered")).unwrap();

    // They are a majority of the old view, and only the service or shard 0 can tell them better.
    (1..3).for_each(|ordinal| script.launch(ordinal));
    script.throughout(20_000, |script| !script.is_serving(1) && !script.is_serving(2));
    let status = script.shard(1).status();
    assert!(status.is_foreign && status.halted.is_some(), "{status:?}");

    (1..3).for_each(|ordinal| lose_volume(&mut script, ordinal));
    script.await_all();
    assert_eq!(script.take_all(2, "audit"), ["recovered"]);
}

#[test]
fn a_restored_volume_keeps_what_the_members_in_reach_lack_for_a_recovery() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    script.registry().is_down = true;
    script.kill(0);
    script.publish(2, to_queue("jobs", "confirmed")).unwrap();
    let backup = script.backup(1);
    script.kill(2);
    script.restore(1, backup);
    script.registry().is_down = false;
    [0, 1].into_iter().for_each(|ordinal| script.launch(ordinal));

    let plan = await_halt(&mut script, 0);
    script.recover(0, &plan.name()).unwrap();
    script.until("the recovery", |script| script.is_serving(0));
    assert_eq!(script.take_all(0, "jobs"), ["confirmed"]);
}

#[test]
fn a_recovery_prefers_a_whole_volume_to_half_a_copy_and_then_takes_both_back() {
    let mut script = Script::start(3, Config { max_lag_bytes: 64 << 10, ..Script::config(1) });
    declare(&mut script, 0, "jobs", &[]);
    script.kill(1);
    script.await_members(&[0, 2]);
    script.publish(0, to_queue("jobs", "confirmed")).unwrap();
    evict_shard_1(&mut script);
    script.kill(2);
    script.await_members(&[0]);
    script.publish(0, to_queue("jobs", "only on shard 0")).unwrap();

    script.launch(1);
    script.until("the tables", |script| script.shard(1).status().counters.rebuilds > 0);
    lose_volume(&mut script, 0);
    script.launch(2);
    let plan = await_halt(&mut script, 2);
    script.recover(2, &plan.name()).unwrap();
    script.await_all();
    assert_eq!(script.take_all(1, "jobs"), ["confirmed"]);
    assert!((0..3).all(|ordinal| script.shard(ordinal).status().counters.lost_records == 0));
}

#[test]
fn an_order_to_recover_lapses_with_a_survivor() {
    let mut script = halted();
    let plan = await_halt(&mut script, 0);
    script.kill(0);
    script.annotate_recover(&plan.name());
    script.throughout(20_000, |script| !script.is_serving(1));

    script.launch(0);
    script.await_all();
    assert_eq!(script.take_all(1, "audit"), ["confirmed"]);
}

#[test]
fn half_a_copy_goes_back_to_what_its_volume_had_if_it_is_all_that_is_left() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    script.publish(0, to_queue("jobs", "confirmed")).unwrap();
    script.set_forwarding(1, false);
    script.cut_off(1);
    script.send(1, to_queue("jobs", "void"));
    script.await_members(&[0]);
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(0, get) else { panic!("no job") };
    let mut transaction = Transaction::default();
    transaction.publish(&to_queue("jobs", "only on shard 0"));
    transaction.settle(getter, run.claim, Outcome::Ack);
    script.begin(0, Request::Commit(transaction));
    script.pass(1000);

    script.set_forwarding(1, true);
    script.mend();
    script.until("the tables", |script| script.shard(1).status().counters.rebuilds > 0);
    lose_volume(&mut script, 0);
    script.pass(200);
    script.kill(1);
    script.launch(1);
    let plan = await_halt(&mut script, 1);
    script.recover(1, &plan.name()).unwrap();
    script.await_all();
    assert_eq!(script.take_all(0, "jobs"), ["confirmed", "void"]);
}

#[test]
fn half_a_copy_counts_for_more_than_an_older_backup() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    let backup = script.backup(0);
    script.publish(0, to_queue("jobs", "confirmed")).unwrap();
    script.cut_off(1);
    script.send(1, to_queue("nobody", "void"));
    script.await_members(&[0]);
    script.send(0, to_queue("nobody", "only on shard 0"));
    script.pass(1000);

    script.mend();
    script.until("the tables", |script| script.shard(1).status().counters.rebuilds > 0);
    script.restore(0, backup);
    script.launch(0);
    let plan = await_halt(&mut script, 0);
    script.recover(0, &plan.name()).unwrap();
    script.await_all();
    assert_eq!(script.take_all(0, "jobs"), ["confirmed"]);
}
