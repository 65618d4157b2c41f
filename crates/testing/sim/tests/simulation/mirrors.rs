//! `DurableSubscription`s, as an input and as a mirror.

use topicmesh_engine::{Request, VhostId};
use topicmesh_proto::v1::{DesiredBinding, Subscription};
use topicmesh_sim::Script;

use crate::{declare, declare_exchange, to_exchange, to_queue};

#[test]
fn an_applied_binding_takes_force_with_its_exchanges_declare() {
    for ordinal in 0..3 {
        let mut script = Script::start(3, Script::config(2));
        script.registry().apply(Subscription {
            name: "audit".into(),
            id: 7,
            durable: true,
            bindings: vec![DesiredBinding { exchange: "events".into(), ..Default::default() }],
            applied: vec!["audit".into()],
            ..Default::default()
        });
        script.pass(2000);
        // Not even the service is needed by now.
        script.registry().is_down = true;
        declare_exchange(&mut script, ordinal, false);
        (0..3).for_each(|ordinal| _ = script.send(ordinal, to_exchange("events", "event")));
        script.pass(500);
        assert_eq!(script.take_all(ordinal, "audit").len(), 3);
    }
}

#[test]
fn a_queue_whose_mirror_cannot_be_written_works_and_the_status_says_so() {
    let mut script = Script::start(3, Script::config(2));
    script.registry().mirror_error = Some("exceeded quota".into());
    declare(&mut script, 1, "jobs", &[]);
    script.publish(2, to_queue("jobs", "job")).unwrap();
    assert_eq!(script.take_all(0, "jobs"), ["job"]);

    let leader = script.leader();
    let reported = |script: &mut Script| {
        script.registry().last_report(leader).map_or(String::new(), |it| it.unmirrored.clone())
    };
    script.until("the report", |script| reported(script).contains("exceeded quota"));
    assert!(reported(&mut script).contains("jobs"));
    assert_eq!(script.shard(leader).status().unmirrored_queues, 1);

    script.registry().mirror_error = None;
    script.until("the mirror", |script| script.registry().subscription("jobs").is_some());
    script.until("the next report", |script| reported(script).is_empty());
    assert_eq!(script.shard(leader).status().unmirrored_queues, 0);
}

#[test]
fn queues_come_and_go_without_the_service_and_their_mirrors_follow_later() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 1, "old", &[]);
    script.until("the mirror", |script| script.registry().subscription("old").is_some());
    script.registry().is_down = true;
    declare(&mut script, 1, "new", &[]);
    script
        .request(2, Request::DeleteQueue { name: "old".into(), if_unused: false, if_empty: false });

    // The next leader has only the log to go by.
    script.kill(script.leader());
    script.registry().is_down = false;
    script.until("the mirrors", |script| {
        let registry = script.registry();
        registry.subscription("old").is_none() && registry.subscription("new").is_some()
    });
    let leader = script.leader();
    script.throughout(5000, |script| {
        script.shard(leader).declaration(VhostId::ROOT, "old").is_none()
    });
}

#[test]
fn a_wiped_service_gets_its_view_and_its_mirrors_back_and_no_client_notices() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    script.until("the mirror", |script| script.registry().subscription("jobs").is_some());
    let view = script.registry().views().active.clone();
    script.wipe_registry();
    script.until("the mirror", |script| script.registry().subscription("jobs").is_some());
    script.until("the view", |script| script.registry().views().active == view);
    assert!((0..3).all(|ordinal| script.closings(ordinal) == 0));
}

#[test]
fn a_queue_that_has_rested_is_reported_on_again_when_its_backlog_changes() {
    let mut script = Script::start(2, Script::config(2));
    let leader = script.leader();
    declare(&mut script, 1 - leader, "jobs", &[]);
    let await_report = |script: &mut Script, backlog| {
        script.until("the report", |script| {
            let report = script.registry().last_report(leader);
            report.is_some_and(|it| it.subscriptions.iter().any(|queue| queue.backlog == backlog))
        });
        script.pass(20_000);
    };
    await_report(&mut script, 0);
    script.publish(0, crate::to_queue("jobs", "one")).unwrap();
    await_report(&mut script, 1);
    script.take_all(0, "jobs");
    await_report(&mut script, 0);
}
