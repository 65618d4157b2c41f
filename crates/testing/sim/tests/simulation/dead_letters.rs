//! Sending dead letters again loses none, whatever is in the queue by then.

use topicmesh_engine::{Message, Piece, Position, Reply, Request, Value, VhostId};
use topicmesh_sim::Script;

use crate::{declare, piece, reject_next, text, to_queue};

fn with_jobs(more: &[(&str, Value)]) -> Script {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "jobs", &[&[("x-group-mode", text("complete"))], more].concat());
    script
}

fn fail_job(script: &mut Script, bodies: [&str; 2]) {
    script.publish(0, piece("job", 1, bodies[0])).unwrap();
    script.publish(0, piece("job", 2, bodies[1])).unwrap();
    reject_next(script, 0, "jobs");
}

fn rows(script: &mut Script, queue: &str) -> Vec<Position> {
    script.shard(1).dead_letters(VhostId::ROOT, queue, None).map(|row| row.id).collect()
}

fn redrive(script: &mut Script, queue: &str) -> Request {
    Request::Redrive { queue: queue.into(), ids: rows(script, queue), to: None }
}

#[test]
fn groups_that_failed_under_one_id_come_again_apart_from_each_other_and_from_its_next_use() {
    let mut script = with_jobs(&[]);
    fail_job(&mut script, ["a1", "a2"]);
    fail_job(&mut script, ["b1", "b2"]);
    script.publish(0, piece("job", 1, "c1")).unwrap();

    let request = redrive(&mut script, "jobs");
    assert_eq!(script.request(1, request), Reply::Count(4));
    script.publish(0, piece("job", 2, "c2")).unwrap();
    assert_eq!(script.take_all(0, "jobs"), ["a1", "a2", "b1", "b2", "c1", "c2"]);
}

#[test]
fn groups_that_failed_under_one_id_stay_apart_through_a_dead_letter_exchange() {
    let mut script = with_jobs(&[
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("failed")),
    ]);
    declare(&mut script, 1, "failed", &[("x-group-mode", text("complete"))]);
    fail_job(&mut script, ["a1", "a2"]);
    fail_job(&mut script, ["b1", "b2"]);
    assert_eq!(script.take_all(1, "failed"), ["a1", "a2", "b1", "b2"]);
}

#[test]
fn a_group_that_was_closed_by_minus_one_comes_again_whole_from_any_origins() {
    for (first, second) in [(0, 1), (1, 0)] {
        let mut script = with_jobs(&[]);
        for (ordinal, sequence, body) in [(first, 1, "1"), (first, 2, "2"), (second, -1, "end")] {
            let piece = Some(Piece { group: b"job", sequence: Some(sequence), ..Piece::default() });
            script.publish(ordinal, Message { piece, ..to_queue("jobs", body) }).unwrap();
        }
        reject_next(&mut script, 0, "jobs");
        let request = redrive(&mut script, "jobs");
        script.request(1, request);
        assert_eq!(script.take_all(0, "jobs"), ["1", "2", "end"]);
    }
}

#[test]
fn a_row_that_can_never_fit_holds_up_no_other() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "any", &[]);
    declare(&mut script, 0, "small", &[("x-max-length-bytes", Value::Integer(3))]);
    for body in ["large", "ok"] {
        script.publish(0, to_queue("any", body)).unwrap();
        reject_next(&mut script, 0, "any");
    }
    let (ids, to) = (rows(&mut script, "any"), Some("small".into()));
    script.request(1, Request::Redrive { queue: "any".into(), ids: ids.clone(), to });
    assert_eq!(script.take_all(0, "small"), ["ok"]);
    assert_eq!(rows(&mut script, "any"), ids[..1]);
}

#[test]
fn a_group_that_timed_out_joins_its_late_pieces_and_what_it_repeats_stays_a_dead_letter() {
    let mut script = with_jobs(&[("x-group-timeout", Value::Integer(1000))]);
    let of_three = |sequence, body| {
        let piece = Piece { group: b"job", sequence: Some(sequence), size: Some(3), last: false };
        Message { piece: Some(piece), ..to_queue("jobs", body) }
    };
    script.publish(0, of_three(1, "1")).unwrap();
    script.publish(0, of_three(2, "early 2")).unwrap();
    script.until("the timeout", |script| rows(script, "jobs").len() == 2);
    script.publish(0, of_three(2, "late 2")).unwrap();
    script.publish(0, of_three(3, "3")).unwrap();

    let request = redrive(&mut script, "jobs");
    script.request(1, request);
    assert_eq!(script.take_all(0, "jobs"), ["1", "late 2", "3"]);
    let [row] = rows(&mut script, "jobs")[..] else { panic!("expected one row") };
    assert_eq!(script.shard(1).read(row).unwrap().message().body, b"early 2");
}

#[test]
fn a_purge_of_one_row_takes_its_group() {
    let mut script = with_jobs(&[]);
    fail_job(&mut script, ["a1", "a2"]);
    fail_job(&mut script, ["b1", "b2"]);
    let all = rows(&mut script, "jobs");
    let purge = Request::PurgeDeadLetters { queue: "jobs".into(), ids: vec![all[1]] };
    assert_eq!(script.request(1, purge), Reply::Count(2));
    assert_eq!(rows(&mut script, "jobs"), all[2..]);
}

#[test]
fn a_redrive_stops_at_a_length_limit_and_keeps_the_rest() {
    for limit in ["x-max-length", "x-max-length-bytes"] {
        let mut script = Script::start(2, Script::config(2));
        declare(&mut script, 0, "short", &[(limit, Value::Integer(2))]);
        for body in ["a", "b", "c"] {
            script.publish(0, to_queue("short", body)).unwrap();
            reject_next(&mut script, 0, "short");
        }
        let request = redrive(&mut script, "short");
        assert_eq!(script.request(1, request.clone()), Reply::Count(2));
        let refusal = script.try_request(1, request.clone()).unwrap_err();
        assert!(refusal.text.contains("length limit"), "{refusal}");
        assert_eq!(script.take_all(0, "short"), ["a", "b"]);
        assert_eq!(script.request(1, request), Reply::Count(1));
        assert_eq!(script.take_all(0, "short"), ["c"]);
    }
}

#[test]
fn a_confirmed_message_does_not_expire_into_a_copy_that_only_one_disk_could_take() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let delay = [
        ("x-message-ttl", Value::Integer(2000)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("jobs")),
    ];
    declare(&mut script, 0, "delay", &delay);
    script.publish(0, to_queue("delay", "job")).unwrap();
    script.kill(1);
    script.pass(5000);
    assert!(script.take_all(0, "jobs").is_empty());

    script.revive(1);
    script.pass(1000);
    assert_eq!(script.take_all(0, "jobs"), ["job"]);
}
