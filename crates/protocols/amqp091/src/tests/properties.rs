use amq_protocol::{
    frame::{AMQPContentHeader, AMQPFrame, parse_frame},
    protocol::basic::AMQPProperties,
};
use topicmesh_properties::{Field, MAX_DEPTH, Malformed, Properties};
use topicmesh_session::Output;

use super::{encode, for_seeds, generate};
use crate::{check_frames, output::PutFrames, wire::ContentHeader};

fn their_bytes(properties: AMQPProperties) -> Vec<u8> {
    let header = AMQPContentHeader { class_id: 60, body_size: 0, properties };
    let frame = encode(&AMQPFrame::Header(1, header));
    ContentHeader::decode(&frame[7..frame.len() - 1]).unwrap().properties.to_vec()
}

#[test]
fn properties_are_read_as_the_oracle_wrote_them() {
    for_seeds(1000, |rng| {
        let (theirs, ours) = generate::properties(rng);
        assert_eq!(Properties::decode(&their_bytes(theirs)), Ok(ours));
    });
}

#[test]
fn properties_survive_a_trip_through_the_oracle() {
    for_seeds(1000, |rng| {
        let (_, ours) = generate::properties(rng);
        let mut out = Output::new(128 << 10);
        out.content(1, &ours.encode().unwrap(), b"");
        let Ok((_, AMQPFrame::Header(_, header))) = parse_frame(&out.take().into_bytes()[..])
        else {
            panic!("the oracle cannot read {ours:?}");
        };
        assert_eq!(Properties::decode(&their_bytes(header.properties)), Ok(ours));
    });
}

#[test]
fn properties_that_are_cut_short_are_refused() {
    for_seeds(1000, |rng| {
        let bytes = their_bytes(generate::properties(rng).0);
        let cut = &bytes[..rng.usize(..bytes.len())];
        assert_eq!(Properties::decode(cut), Err(Malformed::Truncated));
    });
}

#[test]
fn damaged_properties_break_no_promise() {
    for_seeds(5000, |rng| {
        let mut bytes = their_bytes(generate::properties(rng).0);
        generate::damage(rng, &mut bytes);
        check_frames(&bytes);
    });
}

#[test]
fn any_mix_of_tables_and_arrays_nests_to_the_same_limit() {
    for_seeds(100, |rng| {
        let depth = rng.usize(MAX_DEPTH - 1..=MAX_DEPTH + 2);
        let field = (1..depth).fold(Field::Null, |inner, _| match rng.bool() {
            true => Field::Array(vec![inner]),
            false => Field::Table(vec![("k".into(), inner)]),
        });
        let sent = Properties { headers: Some(vec![("k".into(), field)]), ..Properties::default() };
        let read = Properties::decode(&sent.encode().unwrap());
        assert_eq!(read, if depth <= MAX_DEPTH { Ok(sent) } else { Err(Malformed::TooDeep) });
    });
}
