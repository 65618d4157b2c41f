//! Consumers that are not on their queue's home.

use topicmesh_engine::{ConsumeOptions, Request, Value};
use topicmesh_sim::Script;

use crate::{declare, to_queue};

#[test]
fn a_consumer_has_credit_as_soon_as_its_home_knows_it() {
    for metered in [None, Some(1)] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "now", &[("x-message-ttl", Value::Integer(0))]);
        let options = ConsumeOptions { metered, ..ConsumeOptions::default() };
        script.begin(1, Request::Consume { queue: "now".into(), options });
        script.until("the consumer", |script| script.shard(0).queue("now").unwrap().consumers == 1);
        script.cut(0, 1);
        script.publish(0, to_queue("now", "or never")).unwrap();
        assert_eq!(script.shard(0).queue("now").unwrap().backlog, 1);
    }
}
