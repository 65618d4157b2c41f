//! The entry point for fuzzing the codec.

use topicmesh_engine::{Death, Dialect, Message};
use topicmesh_properties::{Amqp091Dialect, Properties, PropertyList, engine_table};
use topicmesh_session::{LastValueHeaders, Settings};

use crate::{
    Scratch,
    handshake::{ClientProperties, decode_login},
    prepare::{Publisher, prepare},
    preview,
    wire::{ContentHeader, Frame, FrameKind, Method, Parsed},
};

/// Decodes `bytes` as frames, and also as one bare method and as bare properties, as deeply as the
/// broker ever does. Panics if that breaks one of the codec's promises.
pub fn check_frames(mut bytes: &[u8]) {
    check_method(bytes);
    check_properties(bytes);
    while let Ok(Parsed::Frame(frame)) = Frame::parse(bytes, 128 << 10) {
        match (frame.kind, ContentHeader::decode(frame.payload)) {
            (FrameKind::Method, _) => check_method(frame.payload),
            (FrameKind::Header, Ok(header)) => check_properties(header.properties),
            _ => {}
        }
        bytes = &bytes[frame.size()..];
    }
}

fn check_method(payload: &[u8]) {
    let arguments = match Method::decode(payload) {
        Ok(Method::StartOk { properties, mechanism, response }) => {
            ClientProperties::decode(properties);
            decode_login(mechanism, response).ok();
            properties
        }
        Ok(Method::ExchangeDeclare { arguments, .. } | Method::QueueDeclare { arguments, .. }) => {
            arguments
        }
        Ok(Method::QueueBind(bind) | Method::QueueUnbind(bind)) => bind.arguments,
        Ok(Method::ExchangeBind(bind) | Method::ExchangeUnbind(bind)) => bind.arguments,
        Ok(Method::Consume(consume)) => consume.arguments,
        _ => return,
    };
    // Or a second declare, or an unbind, would not match the first.
    assert_eq!(engine_table(arguments), engine_table(arguments), "arguments equal themselves");
}

fn check_properties(bytes: &[u8]) {
    let Ok(list) = PropertyList::decode(bytes) else { return };
    let mut encoded = Vec::new();
    list.encode(&mut encoded);
    assert_eq!(encoded, bytes, "properties are written as they were read");

    check_preview(bytes);
    let names =
        LastValueHeaders { key: Some("k".into()), retain: "r".into(), reject_missing_key: false };
    let settings = Settings { last_value: Some(names), ..Settings::new("fuzz") };
    let scratch = &mut Scratch::default();
    let Ok(message) = prepare(&settings, "guest", b"fuzz", b"key", bytes, b"", scratch) else {
        return;
    };
    Properties::decode(message.properties).expect("what is accepted can be read");
    assert_eq!(Amqp091Dialect.header(&message, "BCC"), None, "blind copies stay blind");

    let death = Death { queue: "q", reason: "expired", time_ms: 0 };
    let dead = Amqp091Dialect.dead_letter(&message, &death);
    assert_eq!(dead.visited.first().map(String::as_str), Some("q"));
    let properties = Properties::decode(&dead.properties).expect("a dead letter can be read");
    assert_eq!(properties.expiration, None);
}

fn check_preview(properties: &[u8]) {
    let (settings, scratch) = (&Settings::new("fuzz"), &mut Scratch::default());
    let publisher = Publisher { settings, user: "guest", reply_queue: None };
    let Some(found) = publisher.preview(properties, scratch) else { return };
    let sent = Message { exchange: b"fuzz", routing_key: b"key", properties, ..Message::default() };
    let (mut previewed, mut parsed) = (sent, sent);
    preview::complete(&mut previewed, found);
    Publisher { reply_queue: Some("replies"), ..publisher }
        .complete(&mut parsed, scratch)
        .expect("what has a preview is accepted");
    assert_eq!(previewed, parsed, "a preview changes nothing");
}
