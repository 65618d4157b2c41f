use amq_protocol::frame::{AMQPFrame, parse_frame};
use bytes::Bytes;
use topicmesh_session::{Input, Output, Progress};

use super::{encode, for_seeds, generate};
use crate::{
    output::PutFrames,
    wire::{Frame, Parsed},
};

#[test]
fn frames_are_the_same_however_reads_are_split_and_stalled() {
    for_seeds(500, |rng| {
        let sent: Vec<_> = (0..20).map(|_| (rng.u16(1..), generate::bytes(rng, 60))).collect();
        let body_frame = |(channel, body): (u16, _)| encode(&AMQPFrame::Body(channel, body));
        let stream: Vec<u8> = sent.iter().cloned().flat_map(body_frame).collect();

        let (mut received, mut stalls) = (Vec::new(), rng.fork());
        let mut handle = |bytes: &[u8]| {
            let mut used = 0;
            loop {
                match Frame::parse(&bytes[used..], 4096).unwrap() {
                    Parsed::Needs(size) => return Progress { used, needs: Some(size) },
                    Parsed::Frame(_) if stalls.u8(..4) == 0 => {
                        return Progress { used, needs: None };
                    }
                    Parsed::Frame(frame) => {
                        received.push((frame.channel, frame.payload.to_vec()));
                        used += frame.size();
                    }
                }
            }
        };
        let (mut input, mut rest) = (Input::default(), &stream[..]);
        while !rest.is_empty() || input.is_stalled() {
            let read = rest.split_off(..rng.usize(..100).min(rest.len())).unwrap();
            input.feed(read, &mut handle);
            if rng.bool() {
                input.resume(&mut handle);
            }
        }
        assert_eq!(received, sent);
    });
}

#[test]
fn the_oracle_reads_a_body_back_from_frames_of_the_agreed_size() {
    for_seeds(200, |rng| {
        let frame_max = rng.usize(4096..40_000);
        let parts: Vec<Bytes> =
            (0..rng.usize(..4)).map(|_| generate::bytes(rng, 50_000).into()).collect();
        let (body, mut out) = (parts.concat(), Output::new(frame_max));
        match rng.bool() {
            true => out.content(7, &[0, 0], &body),
            false => out.shared_content(7, &[0, 0], parts),
        }
        let stream = out.take().into_bytes();
        assert_eq!(out.unsent_bytes(), stream.len());

        let Ok((mut rest, AMQPFrame::Header(7, header))) = parse_frame(&stream[..]) else {
            panic!("no content header");
        };
        let mut received = Vec::new();
        while let Ok((after, AMQPFrame::Body(7, piece))) = parse_frame(rest) {
            assert!(!piece.is_empty() && rest.len() - after.len() <= frame_max);
            received.extend(piece);
            rest = after;
        }
        assert!(rest.is_empty() && header.body_size == body.len() as u64 && received == body);
    });
}
