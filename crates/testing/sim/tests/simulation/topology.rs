//! A queue is one queue, and a binding that was answered stays in force on every shard.

use std::sync::Arc;

use topicmesh_engine::{ClientEvent, QueueDeclaration, RefusalKind, Request, VhostId};
use topicmesh_log::{Limits, Log, Lookup};
use topicmesh_sim::Script;

use crate::{binding, declare, declare_exchange, is_granted, to_exchange, to_queue};

fn exclusive(name: &str) -> Request {
    let name = name.into();
    Request::DeclareQueue(QueueDeclaration { name, exclusive: true, ..Default::default() })
}

fn assert_all_route_to(script: &mut Script, queue: &str) {
    for ordinal in 0..3 {
        script.publish(ordinal, to_exchange("events", "event")).unwrap();
    }
    assert_eq!(script.take_all(1, queue).len(), 3);
}

#[test]
fn a_bind_that_races_the_last_unbind_of_an_auto_delete_exchange_is_refused_or_stays() {
    let mut outcomes = [0, 0];
    for (unbinder, binder) in [(0, 1), (1, 0), (1, 2)] {
        for lead_ms in (-60..60).step_by(10) {
            let mut script = Script::start(3, Script::config(2));
            declare_exchange(&mut script, 0, true);
            ["old", "new"].iter().for_each(|queue| declare(&mut script, 1, queue, &[]));
            script.request(0, Request::Bind(binding("events", "old")));
            let unbind = Request::Unbind(binding("events", "old"));
            if lead_ms < 0 {
                script.begin(unbinder, unbind.clone());
                script.pass(-lead_ms as u64);
            }
            let bind = script.begin(binder, Request::Bind(binding("events", "new")));
            if lead_ms >= 0 {
                script.pass(lead_ms as u64);
                script.begin(unbinder, unbind);
            }
            let answer = script.answer(bind);
            outcomes[usize::from(answer.is_ok())] += 1;
            script.pass(10_000);
            match answer {
                Ok(_) => assert_all_route_to(&mut script, "new"),
                Err(refusal) => assert_eq!(refusal.kind, RefusalKind::NotFound),
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 0), "each side wins at times: {outcomes:?}");
}

#[test]
fn a_bind_that_is_made_while_the_old_subscribers_shard_is_dead_outlasts_its_return() {
    for dead in [0, 2] {
        let mut script = Script::start(3, Script::config(2));
        declare_exchange(&mut script, dead, true);
        script.request(dead, exclusive("old"));
        script.request(dead, Request::Bind(binding("events", "old")));
        script.kill(dead);

        // As an application does, it starts again if the exchange goes with the old queue.
        declare(&mut script, 1, "new", &[]);
        declare_exchange(&mut script, 1, true);
        if script.try_request(1, Request::Bind(binding("events", "new"))).is_err() {
            declare_exchange(&mut script, 1, true);
            script.request(1, Request::Bind(binding("events", "new")));
        }
        script.revive(dead);
        script.pass(10_000);
        assert_all_route_to(&mut script, "new");
    }
}

#[test]
fn a_queue_that_every_shard_declares_at_once_is_one_queue() {
    let mut script = Script::start(3, Script::config(2));
    let queue = QueueDeclaration { name: "jobs".into(), durable: true, ..Default::default() };
    (0..3).for_each(|ordinal| _ = script.begin(ordinal, Request::DeclareQueue(queue.clone())));
    script.pass(1000);
    let is_granted = |event: &&_| matches!(event, ClientEvent::Reply { result: Ok(_), .. });
    assert_eq!(script.events().iter().filter(is_granted).count(), 3);
    (0..3).for_each(|ordinal| script.publish(ordinal, to_queue("jobs", "job")).unwrap());
    assert!((0..3).all(|ordinal| script.shard(ordinal).status().queues == 1));
    assert_eq!(script.take_all(0, "jobs").len(), 3);
}

#[test]
fn a_sender_is_told_within_seconds_that_the_caller_on_a_lost_shard_is_gone() {
    for (is_silent, limit_ms) in [(false, 500), (true, 4000)] {
        let mut script = Script::start(3, Script::config(2));
        script.request(0, exclusive("replies"));
        let lost_ms = script.now_ms();
        if is_silent {
            script.cut_off(0)
        } else {
            script.kill(0)
        }
        let reply = to_queue("replies", "reply");
        script
            .until("the return", |script| script.shard(1).check_publish(&reply, true) == Ok(true));
        assert!(script.now_ms() < lost_ms + limit_ms, "it took {} ms", script.now_ms() - lost_ms);
    }
}

#[test]
fn a_repeated_delete_waits_until_the_first_is_confirmed() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    script.kill(1);
    script.await_members(&[0]);
    let delete = || Request::DeleteQueue { name: "jobs".into(), if_unused: false, if_empty: false };
    script.begin(0, delete());
    script
        .until("the delete", |script| script.shard(0).declaration(VhostId::ROOT, "jobs").is_none());
    let repeat = script.begin(0, delete());
    script.throughout(3000, |script| !is_granted(script));

    script.launch(1);
    script.answer(repeat).unwrap();
}

#[test]
fn a_bind_stays_though_the_leader_comes_back_with_an_unbind_from_before() {
    let mut script = Script::start(3, Script::config(2));
    let (leader, other) = (script.leader(), (script.leader() + 1) % 3);
    declare_exchange(&mut script, other, false);
    declare(&mut script, other, "jobs", &[]);
    script.request(other, Request::Bind(binding("events", "jobs")));
    script.set_forwarding(leader, false);
    script.begin(leader, Request::Unbind(binding("events", "jobs")));
    script.until("the unbind", |script| {
        script.shard(leader).bindings(VhostId::ROOT, "jobs").is_empty()
    });
    script.isolate(leader);
    script.pass(100);
    script.mend();
    script.kill(leader);
    script.set_forwarding(leader, true);

    let bind = script.begin(other, Request::Bind(binding("events", "jobs")));
    script.pass(80);
    script.launch(leader);
    script.answer(bind).unwrap();
    script.await_all();
    assert_all_route_to(&mut script, "jobs");
}

#[test]
fn an_auto_delete_exchange_goes_in_one_write_with_its_last_binding() {
    let mut script = Script::start(1, Script::config(1));
    declare_exchange(&mut script, 0, true);
    declare(&mut script, 0, "jobs", &[]);
    script.request(0, Request::Bind(binding("events", "jobs")));
    script.pass(1000);
    let first = script.shard(0).issued().0;
    script.request(0, Request::Unbind(binding("events", "jobs")));

    let limits = Limits { segment_bytes: 4096, cache_bytes: 0 };
    let (mut log, _) = Log::open(Arc::new(script.backup(0)), limits).unwrap();
    let origin = *log.ends().keys().next().unwrap();
    let Lookup::Found(unbind) = log.read_blocking(origin, first) else {
        panic!("nothing was written")
    };
    assert!(unbind.bytes().windows(6).any(|bytes| bytes == b"events"), "the exchange goes later");
}

#[test]
fn a_bind_sees_the_unbind_of_a_leader_that_has_no_forwarder_and_cannot_be_replaced() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 2, "jobs", &[]);
    script.request(2, Request::Bind(binding("amq.fanout", "jobs")));
    script.registry().is_down = true;
    script.set_forwarding(0, false);
    script.begin(0, Request::Unbind(binding("amq.fanout", "jobs")));
    script.pass(4000);
    script.request(2, Request::Bind(binding("amq.fanout", "jobs")));

    script.set_forwarding(0, true);
    script.await_all();
    assert!((0..3).all(|ordinal| script.shard(ordinal).bindings(VhostId::ROOT, "jobs").len() == 1));
}
