//! What consumers on shards 1 and 2 see when their queue's home, on shard 0, is lost.

use topicmesh_engine::{
    Claim, ConsumeOptions, ConsumerId, Message, Outcome, Piece, Reply, Request, Transaction, Value,
    VhostId,
};
use topicmesh_sim::Script;

use crate::{declare, piece, text, to_queue};

struct Consumer {
    ordinal: u32,
    id: ConsumerId,
    held: Vec<Claim>,
}

impl Consumer {
    fn start(script: &mut Script, ordinal: u32, prefetch: u32) -> Self {
        let options = ConsumeOptions { prefetch, ..ConsumeOptions::default() };
        let request = Request::Consume { queue: "jobs".into(), options };
        let Reply::Consumer(id) = script.request(ordinal, request) else { panic!("no consumer") };
        Self { ordinal, id, held: Vec::new() }
    }

    /// The bodies that come within a second, each with `!` if it is flagged.
    fn take(&mut self, script: &mut Script) -> Vec<String> {
        script.pass(1000);
        let mut bodies = Vec::new();
        while let Some(run) = script.shard(self.ordinal).next_run(self.id, 1, usize::MAX) {
            let body = String::from_utf8_lossy(run.messages().next().unwrap().body);
            bodies.push(format!("{body}{}", if run.redelivered { "!" } else { "" }));
            self.held.push(run.claim);
        }
        bodies
    }

    fn settle(&mut self, script: &mut Script, outcome: Outcome) {
        let shard = script.shard(self.ordinal);
        self.held.drain(..).for_each(|claim| shard.settle(self.id, claim, outcome));
    }
}

fn start(arguments: &[(&str, Value)]) -> Script {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", arguments);
    script
}

fn publish_group(script: &mut Script, group: &str) {
    for sequence in [1, 2] {
        script.publish(2, piece(group, sequence, &format!("{group}{sequence}"))).unwrap();
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn an_ack_that_the_home_never_wrote_down_still_counts() {
    let mut script = start(&[]);
    script.publish(2, to_queue("jobs", "job")).unwrap();
    let mut worker = Consumer::start(&mut script, 1, 1);
    assert_eq!(worker.take(&mut script), ["job"]);
    script.set_paused(0, true);
    worker.settle(&mut script, Outcome::Ack);
    script.pass(100);
    script.kill(0);
    assert_eq!(worker.take(&mut script), NOTHING);
    assert_eq!(script.take_all(1, "jobs"), NOTHING);
}

#[test]
fn a_group_that_is_rejected_while_there_is_no_home_fails_whole() {
    let mut script = start(&[("x-group-mode", text("complete"))]);
    publish_group(&mut script, "a");
    let mut reducer = Consumer::start(&mut script, 1, 1);
    assert_eq!(reducer.take(&mut script), ["a1"]);
    script.kill(0);
    script.pass(50);
    reducer.settle(&mut script, Outcome::Reject);
    assert_eq!(reducer.take(&mut script), NOTHING);
    let rows: Vec<_> = script.shard(1).dead_letters(VhostId::ROOT, "jobs", None).collect();
    assert_eq!(rows.iter().map(|row| row.group.unwrap().1).collect::<Vec<_>>(), [2, 2]);
}

#[test]
fn a_consumer_whose_group_went_to_another_gets_no_more_and_cannot_commit() {
    let mut script = start(&[("x-group-mode", text("complete"))]);
    publish_group(&mut script, "a");
    let mut cut_off = Consumer::start(&mut script, 1, 1);
    assert_eq!(cut_off.take(&mut script), ["a1"]);
    let mut heir = Consumer::start(&mut script, 2, 2);
    // Without the service, shard 1 stays in the view and keeps its clients.
    script.registry().is_down = true;
    script.cut(1, 0);
    script.pass(7000);
    assert_eq!(heir.take(&mut script), ["a1!", "a2!"]);
    script.mend();
    script.await_all();
    publish_group(&mut script, "b");

    let mut transaction = Transaction::default();
    transaction.settle(cut_off.id, cut_off.held[0], Outcome::Ack);
    script.shard(1).stage(cut_off.id, cut_off.held[0]);
    assert_eq!(cut_off.take(&mut script), NOTHING);
    let refusal = script.try_request(1, Request::Commit(transaction)).unwrap_err();
    assert!(refusal.text.contains("went to another"), "{refusal}");
}

#[test]
fn an_idle_sticky_group_stays_with_its_consumer() {
    for mode in ["sticky", "exclusive"] {
        let mut script = start(&[("x-group-mode", text(mode))]);
        let mut consumers = [1, 2].map(|ordinal| Consumer::start(&mut script, ordinal, 0));
        // The size comes only with the first piece.
        let last = |group: &'static str| {
            let rest = Piece { size: None, ..piece(group, 2, "").piece.unwrap() };
            Message { piece: Some(rest), ..to_queue("jobs", group) }
        };
        for (consumer, group) in consumers.iter_mut().zip(["a", "b"]) {
            script.publish(2, piece(group, 1, group)).unwrap();
            assert_eq!(consumer.take(&mut script), [group]);
            consumer.settle(&mut script, Outcome::Ack);
        }
        script.kill(0);
        script.pass(1000);
        for (consumer, group) in consumers.iter_mut().zip(["a", "b"]).rev() {
            script.publish(2, last(group)).unwrap();
            assert_eq!(consumer.take(&mut script), [group], "{mode}");
            consumer.settle(&mut script, Outcome::Ack);
        }
        // Both groups have ended, so even an exclusive consumer is free again.
        publish_group(&mut script, "c");
        let taken: Vec<_> = consumers.iter_mut().flat_map(|it| it.take(&mut script)).collect();
        assert_eq!(taken, ["c1", "c2"], "{mode}");
    }
}

#[test]
fn the_active_consumer_stays_active_though_it_holds_nothing() {
    for (active, standby) in [(1, 2), (2, 1)] {
        let mut script = start(&[("x-single-active-consumer", Value::Boolean(true))]);
        let mut active = Consumer::start(&mut script, active, 0);
        Consumer::start(&mut script, standby, 0);
        script.kill(0);
        script.pass(1000);
        script.publish(2, to_queue("jobs", "job")).unwrap();
        assert_eq!(active.take(&mut script), ["job"]);
    }
}

#[test]
fn the_active_consumer_stays_active_through_a_broken_session() {
    let mut script = start(&[("x-single-active-consumer", Value::Boolean(true))]);
    let mut active = Consumer::start(&mut script, 1, 0);
    let mut standby = Consumer::start(&mut script, 0, 0);
    script.publish(0, to_queue("jobs", "held")).unwrap();
    assert_eq!(active.take(&mut script), ["held"]);
    script.reset(0, 1);
    script.publish(0, to_queue("jobs", "next")).unwrap();
    assert_eq!(standby.take(&mut script), NOTHING);
    assert_eq!(active.take(&mut script), ["next"]);
}

#[test]
fn a_crash_flags_what_was_sent_in_any_order_and_little_else() {
    let mut script = start(&[("x-max-priority", Value::Integer(1))]);
    for number in 0..500 {
        let priority = u8::from(number >= 490);
        script.publish(1, Message { priority, ..to_queue("jobs", &number.to_string()) }).unwrap();
    }
    let sent = Consumer::start(&mut script, 0, 20).take(&mut script);
    assert_eq!(sent.len(), 20);
    script.kill(0);
    let mut flagged = script.take_flagged(1, "jobs");
    flagged.retain(|(_, is_flagged)| *is_flagged);
    assert!(sent.iter().all(|sent| flagged.iter().any(|(body, _)| body == sent)));
    assert!(flagged.len() <= 100, "{} of 500 are flagged", flagged.len());
}

#[test]
fn a_majority_delivers_unflagged_though_a_confirm_needs_every_shard() {
    let mut script = Script::start(3, Script::config(3));
    declare(&mut script, 0, "jobs", &[]);
    script.publish(0, to_queue("jobs", "job")).unwrap();
    script.pass(500);
    script.kill(2);
    assert_eq!(Consumer::start(&mut script, 1, 0).take(&mut script), ["job"]);
}

#[test]
fn an_exclusive_group_ends_with_its_last_piece_in_whatever_order_they_came() {
    let mut script = start(&[("x-group-mode", text("exclusive"))]);
    let mut consumer = Consumer::start(&mut script, 1, 0);
    let of_three = |sequence| {
        let piece = Piece { size: Some(3), ..piece("a", sequence, "").piece.unwrap() };
        Message { piece: Some(piece), ..to_queue("jobs", "a") }
    };
    [3, 2].into_iter().for_each(|sequence| script.publish(2, of_three(sequence)).unwrap());
    assert_eq!(consumer.take(&mut script), ["a", "a"]);
    consumer.settle(&mut script, Outcome::Ack);
    script.kill(0);
    script.pass(1000);
    publish_group(&mut script, "b");
    script.pass(20_000);
    script.publish(2, of_three(1)).unwrap();
    assert_eq!(consumer.take(&mut script), ["a"]);
    consumer.settle(&mut script, Outcome::Ack);
    assert_eq!(consumer.take(&mut script), ["b1", "b2"]);
}

#[test]
fn an_exclusive_group_goes_on_if_its_last_piece_was_returned_as_the_home_died() {
    let mut script = start(&[("x-group-mode", text("exclusive"))]);
    let mut consumer = Consumer::start(&mut script, 1, 0);
    script.publish(2, piece("a", 1, "a1")).unwrap();
    assert_eq!(consumer.take(&mut script), ["a1"]);
    consumer.settle(&mut script, Outcome::Ack);
    script.publish(2, piece("b", 1, "b1")).unwrap();
    script.publish(2, piece("a", 2, "a2")).unwrap();
    assert_eq!(consumer.take(&mut script), ["a2"]);

    script.set_paused(0, true);
    consumer.settle(&mut script, Outcome::Requeue);
    script.pass(100);
    script.kill(0);
    assert_eq!(consumer.take(&mut script), ["a2!"]);
}
