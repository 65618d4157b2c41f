//! Virtual hosts, policies and moves, through compaction, lost volumes and crashes.

use topicmesh_engine::{Policy, Request, Value, VhostId};
use topicmesh_sim::Script;

use crate::{declare, evict_shard_1, heal, lose_volume, table, to_queue};

fn cap(length: i64) -> Request {
    let definition = table(&[("max-length", Value::Integer(length))]);
    Request::SetPolicy(Policy {
        name: "cap".into(),
        apply_to: "all".into(),
        definition,
        ..Policy::default()
    })
}

fn send_each(script: &mut Script, ordinal: u32, queue: &str, bodies: &[&str]) {
    bodies.iter().for_each(|body| script.publish(ordinal, to_queue(queue, body)).unwrap());
}

#[test]
fn a_rebuilt_shard_has_each_virtual_hosts_own_queue_and_policy() {
    let mut script = Script::start(3, Script::config(2));
    for (vhost, length) in [("shop", 2), ("gone", 1), ("/", 3)] {
        script.request(0, Request::DeclareVhost { name: vhost.into() });
        script.enter(0, vhost);
        script.request(0, cap(length));
        declare(&mut script, 0, "jobs", &[]);
        send_each(&mut script, 2, "jobs", &["1", "2", vhost]);
    }
    script.kill(1);
    script.request(0, Request::DeleteVhost { name: "gone".into() });
    evict_shard_1(&mut script);
    lose_volume(&mut script, 1);
    heal(&mut script);
    script.restart(1);
    script.await_all();
    script.kill(0);
    script.await_members(&[1, 2]);

    assert!(script.shard(1).vhost("gone").is_err());
    for (vhost, left) in [("shop", &["shop", "3"][..]), ("/", &["2", "/", "3"])] {
        script.enter(1, vhost);
        send_each(&mut script, 1, "jobs", &["3"]);
        assert_eq!(script.take_all(1, "jobs"), left);
    }
}

#[test]
fn a_crash_at_any_moment_of_a_move_leaves_each_message_in_one_queue() {
    for (victim, after_ms) in (0..3).flat_map(|victim| (0..12).map(move |step| (victim, 5 * step)))
    {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "failed", &[]);
        declare(&mut script, 1, "jobs", &[]);
        send_each(&mut script, 1, "failed", &["1", "2", "3"]);
        script.pass(100);
        let ids = script.shard(0).backlog(VhostId::ROOT, "failed", None, 3);
        assert_eq!(ids.len(), 3);
        script.begin(2, Request::Move { queue: "failed".into(), ids, to: "jobs".into() });
        script.pass(after_ms);
        script.cut_power(victim);
        script.pass(3000);
        script.launch(victim);
        heal(&mut script);
        let mut all = [script.take_all(1, "failed"), script.take_all(1, "jobs")].concat();
        all.sort();
        assert_eq!(all, ["1", "2", "3"], "shard {victim} crashed after {after_ms} ms");
    }
}
