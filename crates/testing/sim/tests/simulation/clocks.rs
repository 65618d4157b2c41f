//! Times that count from a publish, when the shards' clocks are a minute apart.

use topicmesh_engine::{Config, LastValueConfig, Message, Value, VhostId};
use topicmesh_sim::Script;

use crate::{declare, piece, price, text, to_queue};

const LIFE_MS: u64 = 20_000;

/// Publishes through shard 1, whose clock is off. `is_there` must then hold for a lifetime and only
/// a little longer, whatever `meanwhile` does in its first ten seconds.
fn lives_its_time(
    arguments: &[(&str, Value)],
    message: Message<'_>,
    is_there: impl Fn(&mut Script) -> bool,
) {
    let nothing = |_: &mut Script| {};
    let crash = |script: &mut Script| script.crash(0);
    let takeover = |script: &mut Script| script.kill(0);
    let restart_alone = |script: &mut Script| {
        script.kill(1);
        script.restart(0);
    };
    for skew_ms in [-60_000, 60_000] {
        for meanwhile in [nothing, crash, takeover, restart_alone] {
            let last_value = Some(LastValueConfig::default());
            let mut script = Script::start(3, Config { last_value, ..Script::config(2) });
            declare(&mut script, 0, "jobs", arguments);
            script.set_skew(1, skew_ms);
            let published_ms = script.now_ms();
            script.publish(1, message).unwrap();
            script.pass(200);
            meanwhile(&mut script);
            script.pass(published_ms + LIFE_MS - 200 - script.now_ms());
            assert!(is_there(&mut script), "it went early, at a skew of {skew_ms}");
            // A shard that has lost what it noted cannot tell that a writer's clock was fast.
            script.pass(1000 + skew_ms.max(0) as u64);
            assert!(!is_there(&mut script), "it stayed, at a skew of {skew_ms}");
        }
    }
}

fn is_queued(script: &mut Script) -> bool {
    script.shard(2).queue(VhostId::ROOT, "jobs").unwrap().backlog == 1
}

#[test]
fn a_messages_own_ttl() {
    lives_its_time(&[], Message { ttl_ms: Some(LIFE_MS), ..to_queue("jobs", "job") }, is_queued);
}

#[test]
fn a_queues_ttl() {
    let arguments = [("x-message-ttl", Value::Integer(LIFE_MS as i64))];
    lives_its_time(&arguments, to_queue("jobs", "job"), is_queued);
}

#[test]
fn a_groups_timeout() {
    let arguments =
        [("x-group-mode", text("complete")), ("x-group-timeout", Value::Integer(LIFE_MS as i64))];
    lives_its_time(&arguments, piece("a", 1, "a1"), is_queued);
}

#[test]
fn a_last_values_ttl() {
    let is_cached =
        |script: &mut Script| script.shard(2).last_value(VhostId::ROOT, b"eur").is_some();
    lives_its_time(&[], Message { ttl_ms: Some(LIFE_MS), ..price("eur", true) }, is_cached);
}

#[test]
fn a_clock_that_was_set_back_while_the_home_was_down_shortens_no_ttl() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "jobs", &[("x-message-ttl", Value::Integer(LIFE_MS as i64))]);
    script.publish(1, to_queue("jobs", "before")).unwrap();
    script.restart(0);
    script.registry().is_down = true;
    script.kill(0);
    script.set_skew(1, -60_000);
    script.send(1, to_queue("jobs", "after"));
    script.revive(0);
    script.pass(1000);
    assert_eq!(script.take_all(0, "jobs"), ["before", "after"]);
}
