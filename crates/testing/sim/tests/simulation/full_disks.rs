//! A disk must not fill with what nobody needs, and one that is full must drain.

use topicmesh_sim::Script;

use crate::{declare, to_queue};

#[test]
fn a_backlog_of_most_messages_and_few_bytes_does_not_fill_the_disk() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "offline", &[]);
    let large = ".".repeat(8000);
    // Twice what the disk takes.
    for _ in 0..500 {
        (0..8).for_each(|_| _ = script.send(0, to_queue("offline", "small")));
        script.publish(0, to_queue("nobody", &large)).unwrap();
        script.pass(100);
        assert_eq!(script.shard(0).blocked(), None);
    }
    assert_eq!(script.shard(0).queue("offline").unwrap().backlog, 4000);
}
