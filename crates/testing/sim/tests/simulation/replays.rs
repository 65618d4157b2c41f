//! Retention, and giving queues what it has kept.

use topicmesh_engine::{
    Binding, Config, Due, Message, ReplayFrom, Reply, Request, RetentionConfig, Rewind, Value,
};
use topicmesh_sim::Script;

use crate::{binding, declare, jobs, lose_volume, table, text, to_exchange, to_queue};

const UNLIMITED: RetentionConfig = RetentionConfig { max_age_ms: u64::MAX, max_bytes: u64::MAX };

fn retaining(retention: RetentionConfig) -> Script {
    Script::start(3, Config { retention: Some(retention), ..Script::config(2) })
}

fn event<'a>(key: &'a str, body: &'a str) -> Message<'a> {
    Message { routing_key: key.as_bytes(), ..to_exchange("amq.topic", body) }
}

fn replaying(key: &str, from: &str) -> Binding {
    let arguments = table(&[(ReplayFrom::ARGUMENT, text(from))]);
    Binding { key: key.into(), arguments, ..binding("amq.topic", "jobs") }
}

fn rewind(to: ReplayFrom, bindings: &[Binding]) -> Rewind {
    Rewind { queue: "jobs".into(), to, bindings: bindings.into() }
}

/// Numbered messages of 1 KiB, through the shards in turn.
fn publish_numbers(script: &mut Script, numbers: std::ops::Range<u32>) {
    for number in numbers {
        script.publish(number / 10 % 3, event("a", &format!("{number:<1024}"))).unwrap();
        assert_eq!(script.shard(0).blocked(), None);
    }
}

fn take_numbers(script: &mut Script, ordinal: u32) -> Vec<u32> {
    script.take_all(ordinal, "jobs").iter().map(|body| body.trim().parse().unwrap()).collect()
}

fn replay_numbers(script: &mut Script, from: &str) -> Vec<u32> {
    declare(script, 1, "jobs", &[]);
    script.request(1, Request::Bind(replaying("#", from)));
    take_numbers(script, 2)
}

#[test]
fn a_replay_that_loses_its_home_midway_goes_on_into_live_traffic() {
    let mut script = retaining(UNLIMITED);
    publish_numbers(&mut script, 0..600);
    script.restart(1);
    declare(&mut script, 1, "jobs", &[]);
    script.set_read_ms(1, 300);
    script.request(0, Request::Bind(replaying("#", "first")));
    script.until("a part of it", |script| jobs(script, 0).backlog > 0);
    publish_numbers(&mut script, 600..601);
    assert!(jobs(&mut script, 0).is_replaying);
    script.kill(1);
    script.await_members(&[0, 2]);
    assert!(take_numbers(&mut script, 2).into_iter().eq(0..601));
}

#[test]
fn bindings_that_overlap_bring_a_message_once_and_in_order() {
    let mut script = retaining(UNLIMITED);
    declare(&mut script, 1, "jobs", &[]);
    script.publish(0, event("a.x", "1")).unwrap();
    script.publish(0, event("b.x", "2")).unwrap();
    script.request(0, Request::Bind(Binding { key: "a.*".into(), ..binding("amq.topic", "jobs") }));
    script.publish(0, event("a.x", "live")).unwrap();
    assert_eq!(script.take_all(0, "jobs"), ["live"]);
    script.request(0, Request::Bind(replaying("b.*", "first")));
    script.request(0, Request::Bind(replaying("*.x", "first")));
    assert_eq!(script.take_all(0, "jobs"), ["1", "2"]);
    script.request(0, Request::Bind(replaying("#", "first")));
    script.request(0, Request::Bind(replaying("b.*", "first")));
    assert!(script.take_all(0, "jobs").is_empty());
}

#[test]
fn a_time_is_found_in_the_index() {
    let mut script = retaining(UNLIMITED);
    publish_numbers(&mut script, 0..900);
    script.pass(60_000);
    script.restart(1);
    publish_numbers(&mut script, 900..905);
    // Reading the old segments would take longer than any request waits.
    script.set_read_ms(1, 2000);
    assert!(replay_numbers(&mut script, "30s").into_iter().eq(900..905));
}

#[test]
fn the_oldest_give_way_and_no_publisher_is_blocked() {
    let mut script = retaining(UNLIMITED);
    publish_numbers(&mut script, 0..5000);
    let replayed = replay_numbers(&mut script, "first");
    assert!((700..2000).contains(&replayed.len()), "{}", replayed.len());
    assert!(replayed.ends_with(&Vec::from_iter(4400..5000)));
}

#[test]
fn each_limit_gives_the_disk_back_and_then_the_address_is_silent() {
    let by_size = RetentionConfig { max_bytes: 128 << 10, ..UNLIMITED };
    for (retention, kept) in
        [(by_size, 50..128), (RetentionConfig { max_age_ms: 5000, ..UNLIMITED }, 0..1)]
    {
        let mut script = retaining(retention);
        publish_numbers(&mut script, 0..800);
        script.pass(30_000);
        let writes = script.disk(2).writes();
        script.pass(30_000);
        assert_eq!(script.disk(2).writes(), writes);
        assert!(script.disk(2).used_bytes() < 320 << 10, "{}", script.disk(2).used_bytes());
        let replayed = replay_numbers(&mut script, "first").len();
        assert!(kept.contains(&replayed), "{replayed}");
    }
}

#[test]
fn a_shard_with_a_new_volume_gets_what_is_retained() {
    let mut script = retaining(RetentionConfig { max_bytes: 512 << 10, ..UNLIMITED });
    publish_numbers(&mut script, 0..900);
    lose_volume(&mut script, 2);
    script.await_all();
    assert!(replay_numbers(&mut script, "first").ends_with(&Vec::from_iter(600..900)));
}

#[test]
fn a_rewind_brings_what_its_forecast_said_though_the_home_is_lost() {
    let mut script = retaining(UNLIMITED);
    let bound = [Binding { key: "a".into(), ..binding("amq.topic", "jobs") }];
    declare(&mut script, 0, "jobs", &[]);
    script.request(0, Request::Bind(bound[0].clone()));
    script.publish(1, event("a", "too old")).unwrap();
    script.pass(10_000);
    for message in [event("a", "bound"), event("b", "not bound"), to_queue("jobs", "by name")] {
        script.publish(1, message).unwrap();
    }
    assert_eq!(script.take_all(2, "jobs").len(), 3);
    script.publish(1, event("a", "still there")).unwrap();
    let rewind = rewind(ReplayFrom::AgeMs(8000), &bound);
    let forecast = script.request(2, Request::ForecastRewind(rewind.clone()));
    assert_eq!(forecast, Reply::Forecast { messages: 2, is_exact: true });
    script.request(2, Request::Rewind(rewind));
    script.pass(500);
    script.kill(0);
    script.await_members(&[1, 2]);
    let again = script.take_flagged(2, "jobs");
    assert_eq!(again[..2], [("bound".into(), true), ("by name".into(), true)]);
    assert_eq!(again[2..].iter().map(|it| &it.0).collect::<Vec<_>>(), ["still there"]);
}

#[test]
fn a_replay_keeps_to_delays_and_to_deduplication() {
    let mut script = retaining(UNLIMITED);
    let with_id = |id: &'static str| Message { properties: id.as_bytes(), ..event("a", id) };
    let delayed = Message { delay: Some(Due::AfterMs(20_000).into()), ..with_id("delayed") };
    for message in [with_id("retried"), delayed, with_id("retried"), delayed] {
        script.publish(0, message).unwrap();
    }
    declare(&mut script, 1, "jobs", &[("x-message-deduplication", Value::Boolean(true))]);
    script.request(1, Request::Bind(replaying("#", "first")));
    script.publish(2, with_id("retried")).unwrap();
    assert_eq!(script.take_all(1, "jobs"), ["retried"]);
    script.request(2, Request::Rewind(rewind(ReplayFrom::First, &[replaying("#", "first")])));
    assert_eq!(script.take_all(1, "jobs"), ["retried"]);
    script.pass(20_000);
    assert_eq!(script.take_all(1, "jobs"), ["delayed"]);
}
