//! What a later release has written is an error, and is never skipped.

use topicmesh_log::{Batch, BatchBuilder, Header};
use topicmesh_sim::Script;

use crate::to_queue;

/// Hands shard 1 a batch of shard 0's, with this record and these flags. Gives why it exits.
fn exit_at(record: impl Fn(&[u8]) -> Vec<u8>, flags: u8) -> String {
    let mut script = Script::start(2, Script::config(2));
    script.pass(1000);
    let holdings = script.shard(1).holdings().unwrap();
    let link = script.shard(0).open_link(&holdings).unwrap();
    script.send(0, to_queue("nobody", "message"));
    script.shard(0).finish_turn();
    let batch = Batch::take(&mut script.shard(0).next_pack(link).unwrap().concat().into()).unwrap();

    let mut builder = BatchBuilder::default();
    builder.push(|out| out.extend(record(batch.record(0))));
    let header = Header { flags: batch.header().flags | flags, ..*batch.header() };
    let later = builder.finish_with(header, batch.preface());
    script.shard(1).store_pack(later.bytes().clone()).unwrap();
    (0..1000).find_map(|_| script.step().err()).expect("the shard has gone on").detail
}

#[test]
fn a_shard_stops_at_a_record_or_a_flag_that_it_does_not_know() {
    let of_unknown_kind = exit_at(|_| vec![200], 0);
    // A control record, with only field 99.
    let of_unknown_control = exit_at(|_| vec![3, 0x98, 0x06, 1], 0);
    let with_unknown_flag = exit_at(<[u8]>::to_vec, 1 << 4);
    for reason in [of_unknown_kind, of_unknown_control, with_unknown_flag] {
        assert!(reason.starts_with("shard 1 exits") && reason.contains("release"), "{reason}");
    }
}
