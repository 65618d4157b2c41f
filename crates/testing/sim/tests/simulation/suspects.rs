//! Messages that were held in crashes, by a client with more than one consumer or a slow hand.

use topicmesh_engine::{
    ClientId, ConsumeOptions, ConsumerId, Outcome, Reply, Request, Run, Value, VhostId,
};
use topicmesh_sim::Script;

use crate::{declare, to_queue};

/// That of every script.
const CLIENT: ClientId = ClientId(u64::MAX);

fn consume(script: &mut Script, queue: &str) -> ConsumerId {
    let request = Request::Consume { queue: queue.into(), options: ConsumeOptions::default() };
    let Reply::Consumer(id) = script.request(0, request) else { panic!("no consumer") };
    script.pass(500);
    id
}

fn take(script: &mut Script, id: ConsumerId) -> Vec<Run> {
    std::iter::from_fn(|| script.shard(0).next_run(id, 1, usize::MAX)).collect()
}

#[test]
fn a_message_of_another_queue_is_not_blamed_for_a_crash() {
    let mut script = Script::start(1, Script::config(1));
    for queue in ["poison", "sound"] {
        declare(&mut script, 0, queue, &[("x-delivery-limit", Value::Integer(1))]);
        script.publish(0, to_queue(queue, queue)).unwrap();
    }
    for _ in 0..4 {
        let consumers = ["poison", "sound"].map(|queue| consume(&mut script, queue));
        consumers.into_iter().for_each(|id| _ = take(&mut script, id));
        script.shard(0).disconnect(CLIENT);
        script.pass(100);
    }
    assert_eq!(script.shard(0).dead_letters(VhostId::ROOT, "poison", None).count(), 1);
    assert_eq!(script.take_all(0, "sound"), ["sound"]);
}

#[test]
fn a_client_that_acks_only_in_batches_waits_once() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "jobs", &[]);
    (0..5).for_each(|_| script.publish(0, to_queue("jobs", "job")).unwrap());
    // As many as the default delivery limit.
    for _ in 0..20 {
        let id = consume(&mut script, "jobs");
        assert_eq!(take(&mut script, id).len(), 5);
        script.shard(0).disconnect(CLIENT);
    }
    let id = consume(&mut script, "jobs");
    let [first] = &take(&mut script, id)[..] else { panic!("a suspect comes alone") };
    script.shard(0).settle(id, first.claim, Outcome::Ack);
    assert_eq!(take(&mut script, id).len(), 1);
    script.pass(10_000);
    assert_eq!(take(&mut script, id).len(), 3);
}
