//! Consumers that are not on their queue's home.

use topicmesh_engine::{ClientEvent, ConsumeOptions, Message, Reply, Request, Value, VhostId};
use topicmesh_sim::Script;

use crate::{declare, to_queue};

#[test]
fn a_consumer_has_credit_as_soon_as_its_home_knows_it() {
    for metered in [None, Some(1)] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "now", &[("x-message-ttl", Value::Integer(0))]);
        let options = ConsumeOptions { metered, ..ConsumeOptions::default() };
        script.begin(1, Request::Consume { queue: "now".into(), options });
        script.until("the consumer", |script| {
            script.shard(0).queue(VhostId::ROOT, "now").unwrap().consumers == 1
        });
        script.cut(0, 1);
        script.publish(0, to_queue("now", "or never")).unwrap();
        assert_eq!(script.shard(0).queue(VhostId::ROOT, "now").unwrap().backlog, 1);
    }
}

#[test]
fn a_new_consumer_gets_the_most_urgent_first_though_the_home_is_behind() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[("x-max-priority", Value::Integer(5))]);
    script.publish(1, to_queue("jobs", "idle")).unwrap();
    script.await_all();
    script.cut(0, 1);
    script.publish(1, Message { priority: 5, ..to_queue("jobs", "urgent") }).unwrap();
    let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
    let consume = script.begin(2, Request::Consume { queue: "jobs".into(), options });
    script.pass(300);
    script.mend();
    let Ok(Reply::Consumer(id)) = script.answer(consume) else { panic!("no consumer") };
    script.pass(300);
    let run = script.shard(2).next_run(id, 1, usize::MAX).unwrap();
    assert_eq!(run.messages().next().unwrap().body, b"urgent");
}

#[test]
fn what_a_consumer_takes_after_it_has_lost_its_home_is_flagged() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let request = Request::Consume { queue: "jobs".into(), options: ConsumeOptions::default() };
    let Reply::Consumer(id) = script.request(1, request) else { panic!("no consumer") };
    script.publish(0, to_queue("jobs", "job")).unwrap();
    script.pass(100);
    // Without the service, shard 1 stays in the view and keeps its clients.
    script.registry().is_down = true;
    script.cut(0, 1);
    script.pass(4000);
    assert_eq!(script.take_all(0, "jobs"), ["job"]);
    assert!(script.shard(1).next_run(id, 1, usize::MAX).unwrap().redelivered);
}

#[test]
fn a_consumer_that_starts_late_is_not_cancelled_before_its_client_knows_it() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let consume = |exclusive| Request::Consume {
        queue: "jobs".into(),
        options: ConsumeOptions { exclusive, ..ConsumeOptions::default() },
    };
    script.request(0, consume(true));

    // The home is silent for so long that the request does not wait for its refusal.
    script.registry().is_down = true;
    script.set_paused(0, true);
    script.begin(1, consume(false));
    script.pass(6000);
    script.set_paused(0, false);
    script.pass(5000);
    let events = script.events();
    let [ClientEvent::Reply { result: Ok(Reply::Consumer(id)), .. }, cancelled] = &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!(*cancelled, ClientEvent::Cancelled(*id));
}
