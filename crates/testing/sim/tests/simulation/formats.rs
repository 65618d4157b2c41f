//! What a later release has written is an error, and is never skipped.

use topicmesh_log::{Batch, BatchBuilder};
use topicmesh_sim::Script;

use crate::to_queue;

/// Hands shard 1 a batch of shard 0's, with this record. Gives why it exits.
fn exit_at(record: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut script = Script::start(2, Script::config(2));
    script.pass(1000);
    let holdings = script.shard(1).holdings().unwrap();
    let link = script.shard(0).open_link(&holdings).unwrap();
    script.send(0, to_queue("nobody", "message"));
    script.shard(0).finish_turn();
    let batch = Batch::take(&mut script.shard(0).next_pack(link).unwrap().concat().into()).unwrap();

    let mut builder = BatchBuilder::default();
    builder.push(|out| out.extend(record(batch.record(0))));

    let later = builder.finish_with(*batch.header(), batch.preface());
    script.shard(1).store_pack(later.bytes().clone()).unwrap();
    (0..1000).find_map(|_| script.step().err()).expect("the shard has gone on").detail
}

#[test]
fn a_shard_stops_at_a_record_or_a_flag_that_it_does_not_know() {
    let of_unknown_kind = exit_at(|_| vec![200]);
    // A control record, with only field 99.
    let of_unknown_control = exit_at(|_| vec![3, 0x98, 0x06, 1]);
    // A message with a second byte of flags, whose highest bit means nothing yet.
    let with_unknown_flag = exit_at(|it| [&[it[0], it[1] | 0x80, it[2], 0x80], &it[3..]].concat());
    for reason in [of_unknown_kind, of_unknown_control, with_unknown_flag] {
        assert!(reason.starts_with("shard 1 exits") && reason.contains("release"), "{reason}");
    }
}
