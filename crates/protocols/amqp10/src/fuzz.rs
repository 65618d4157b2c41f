//! The entry point for fuzzing the codec.

use topicmesh_engine::{Death, Dialect, Format, Message};
use topicmesh_properties::Properties;
use topicmesh_session::{LastValueHeaders, Settings};

use crate::{
    BothDialects,
    address::{Hint, Node},
    handshake,
    message::{History, Publish, Scratch, Stamp, max_encoded_bytes, put_head},
    to_amqp091,
    wire::{Encode, Frame, Parsed, Performative, Raw},
};

/// Decodes `bytes` as frames, and also as one bare performative, as a message and as 0-9-1
/// properties, as deeply as the broker ever does. Panics if that breaks one of the codec's promises.
pub fn check_frames(mut bytes: &[u8]) {
    let names =
        LastValueHeaders { key: Some("k".into()), retain: "r".into(), reject_missing_key: false };
    let settings = &Settings { last_value: Some(names), ..Settings::new("fuzz") };
    check_performative(bytes, settings);
    check_message(bytes, settings);
    if let Ok(properties) = Properties::decode(bytes) {
        let ttl_ms = properties.expiration.and_then(|text| text.parse().ok());
        let format = Format::Amqp091;
        check_delivery(&Message { format, properties: bytes, ttl_ms, ..Message::default() });
    }
    while let Ok(Parsed::Frame(frame)) = Frame::parse(bytes, 128 << 10) {
        check_performative(frame.body, settings);
        bytes = &bytes[frame.size..];
    }
}

fn check_performative(body: &[u8], settings: &Settings) {
    let mut rest = body;
    if let Ok(value) = Raw::read(&mut rest) {
        assert_eq!(
            value.to_bytes(),
            body[..body.len() - rest.len()],
            "values are echoed as they came"
        );
    }
    match Performative::decode(body) {
        Ok(Performative::SaslInit { response: Some(response), .. }) => {
            _ = handshake::plain(response)
        }
        Ok(Performative::Open(open)) => _ = handshake::product(&open),
        Ok(Performative::Transfer(transfer)) => check_message(transfer.payload, settings),
        Ok(Performative::Attach(attach)) => {
            let termini = [attach.source, attach.target].into_iter().filter_map(Raw::described);
            for field in termini.flat_map(|(_, list)| list.items()) {
                _ = (field.has("topic"), field.get("selector").and_then(Raw::described));
                _ = field.text().map(|address| Node::parse(address, Hint::None, "fuzz"));
            }
        }
        _ => {}
    }
}

fn check_message(payload: &[u8], settings: &Settings) {
    let publish =
        Publish { settings, user: "guest", stamp: Stamp::default(), has_queue: &|_| false };
    let topic = Node::Topic { exchange: "fuzz".into(), key: None, mandatory: false, create: false };
    _ = publish.prepare(None, payload, &mut Scratch::default());
    let scratch = &mut Scratch::default();
    check_preview(payload, &publish);
    let Ok((message, _)) = publish.prepare(Some(&topic), payload, scratch) else { return };
    check_delivery(&message);

    let death = Death { queue: "q", reason: "expired", time_ms: 0 };
    let dead = BothDialects.dead_letter(&message, &death);
    assert_eq!(dead.visited.first().map(String::as_str), Some("q"));
    check_delivery(&Message { properties: &dead.properties, ..message });
}

fn check_preview(payload: &[u8], publish: &Publish<'_>) {
    let (mut one, mut other) = Default::default();
    let Some(preview) = publish.preview(payload, &mut one) else { return };
    let topic = |exchange: &str, key| Node::Topic {
        exchange: exchange.into(),
        key,
        mandatory: true,
        create: false,
    };
    let queue = Node::queue("q", false);
    for node in [topic("fuzz", None), topic("other", None), topic("other", Some("k".into())), queue]
    {
        let previewed = publish.prepare_with(Some(preview.clone()), Some(&node), payload, &mut one);
        let parsed = publish.prepare(Some(&node), payload, &mut other);
        assert_eq!(previewed.ok(), parsed.ok(), "a preview changes nothing");
    }
}

/// Whatever was accepted can be filtered, and read by consumers of both protocols.
fn check_delivery(message: &Message<'_>) {
    for name in ["k", "JMSMessageID", "JMSTimestamp", "x-death", Stamp::CONTAINER] {
        BothDialects.header(message, name);
    }
    if message.format == Format::Amqp10 {
        Properties::decode(&to_amqp091(message).0).expect("a converted message can be read");
    }
    let mut delivered = Vec::new();
    put_head(
        message,
        History { redelivered: true, failures: 1, kept: Some(topicmesh_engine::Kept::Last) },
        &mut delivered,
    );
    delivered.extend_from_slice(message.body);
    let parts = [message.exchange, message.routing_key, message.properties, message.body];
    assert!(delivered.len() <= max_encoded_bytes(parts.map(<[u8]>::len).iter().sum()));
    let mut sections = &delivered[..];
    while !sections.is_empty() {
        Raw::read(&mut sections).expect("a delivered message can be read");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Binary, Composite, Described, Map, Symbol, Symbols, Timestamp, code};

    fn message() -> Vec<u8> {
        let uuid = Raw { code: 0x98, bytes: &[7; 16] };
        let nested = Composite(9, &[&Map(&[("a", &Symbols(&["b", "c"]))]), &Timestamp(-1)]);
        let sections: [&dyn Encode; 5] = [
            &Composite(code::HEADER, &[&true, &9u8, &70_000u32]),
            &Described(code::MESSAGE_ANNOTATIONS, Map(&[("x-death", &nested), ("x-a", &u64::MAX)])),
            &Composite(code::PROPERTIES, &[&uuid, &Binary(b"guest"), &"/queues/a%20b", &"s"]),
            &Described(code::APPLICATION_PROPERTIES, Map(&[("k", &7u16), ("r", &Symbol("true"))])),
            &Described(code::DATA, Binary(b"body")),
        ];
        sections.iter().flat_map(|section| section.to_bytes()).collect()
    }

    #[test]
    fn mutations_of_valid_input_break_no_promise() {
        let settings = &Settings::new("fuzz");
        let publish =
            Publish { settings, user: "guest", stamp: Stamp::default(), has_queue: &|_| false };
        publish.prepare(None, &message(), &mut Scratch::default()).expect("the seed is valid");

        let source = Composite(code::SOURCE, &[&"/exchanges/a/%41", &Map(&[("selector", &())])]);
        let attach = Composite(code::ATTACH, &[&"name", &0u32, &true, &(), &(), &source]);
        let transfer = Composite(code::TRANSFER, &[&0u32, &300u32, &Binary(b"tag")]).to_bytes();
        let old =
            to_amqp091(&publish.prepare(None, &message(), &mut Scratch::default()).unwrap().0).0;
        let seeds = [message(), attach.to_bytes(), [transfer, message()].concat(), old];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let mut bytes = seeds[random.usize(..seeds.len())].clone();
            for _ in 0..random.usize(1..4) {
                let (at, other) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
                bytes[at] = if random.bool() { random.u8(..) } else { bytes[other] };
            }
            check_frames(&bytes);
        }
    }
}
