//! What one turn of a shard gets done.

use topicmesh_engine::{
    Binding, ClientId, ConsumeOptions, Message, Outcome, Reply, Request, Shard, VhostId,
};
use topicmesh_sim::Script;

use crate::{binding, declare, to_exchange, to_queue};

#[test]
fn an_ack_brings_a_consumer_on_the_home_its_next_message_in_the_same_turn() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "jobs", &[]);
    for body in ["1", "2"] {
        script.publish(0, to_queue("jobs", body)).unwrap();
    }
    let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
    let Reply::Consumer(id) = script.request(0, Request::Consume { queue: "jobs".into(), options })
    else {
        panic!("no consumer")
    };
    script.pass(500);

    let next = |shard: &mut Shard| shard.next_run(id, 10, usize::MAX);
    let shard = script.shard(0);
    let first = next(shard).expect("the first message");
    assert!(next(shard).is_none(), "the prefetch is 1");
    shard.settle(id, first.claim, Outcome::Ack);
    shard.finish_turn();
    assert_eq!(next(shard).expect("the second message").messages().next().unwrap().body, b"2");
}

#[test]
fn a_batch_that_goes_many_ways_reaches_each_queue_whole_and_in_order() {
    // Neighbours go to different queues, so that each makes events of its own, and the store must
    // pause many times in the batch. Every third is routed as it is published, for being mandatory.
    const COUNT: usize = 3000;
    let mut script = Script::start(2, Script::config(2));
    let queues =
        [(0, "even", "0"), (0, "odd", "1"), (0, "all", "*"), (1, "far", "*"), (1, "far odd", "1")];
    for (home, queue, key) in queues {
        declare(&mut script, home, queue, &[]);
        script
            .request(home, Request::Bind(Binding { key: key.into(), ..binding("prices", queue) }));
    }
    let bodies: Vec<_> = (0..COUNT).map(|number| number.to_string()).collect();
    for (number, body) in bodies.iter().enumerate() {
        let routing_key = [b"0", b"1"][number % 2];
        let message = Message { routing_key, ..to_exchange("prices", body) };
        script.shard(0).publish(ClientId(1), &message, number % 3 == 0).unwrap();
    }
    script.until("the confirms", |script| script.shard(0).confirmed() >= script.shard(0).issued());
    script.await_all();

    for (home, queue, key) in queues {
        let shard = script.shard(home);
        let positions = shard.peek(VhostId::ROOT, queue, COUNT);
        let body =
            |at| String::from_utf8_lossy(shard.read(at).unwrap().message().body).into_owned();
        let wanted = |(number, _): &(usize, &String)| key == "*" || key == (number % 2).to_string();
        let expected: Vec<_> =
            bodies.iter().enumerate().filter(wanted).map(|(_, it)| it.clone()).collect();
        assert_eq!(positions.into_iter().map(body).collect::<Vec<_>>(), expected, "{queue}");
    }
}
