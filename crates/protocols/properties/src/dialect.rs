//! What the engine needs done to properties: reading a header, and recording a death.

use topicmesh_engine::{DeadLettered, Death, Dialect, LastDeath, Message, Value};

use crate::{Property, PropertyList, Put, RawField, RawTable, engine_value, lossy};

/// Reads and rewrites AMQP 0-9-1 properties, with RabbitMQ's dead-letter headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amqp091Dialect;

impl Amqp091Dialect {
    /// The header that says how often a message has been redriven.
    pub const REDRIVE_COUNT: &str = "x-redrive-count";

    /// Whether a header is one of those that record a message's deaths.
    pub fn is_history(name: &[u8]) -> bool {
        name == b"x-death"
            || name.starts_with(b"x-first-death-")
            || name.starts_with(b"x-last-death-")
    }
}

impl Dialect for Amqp091Dialect {
    fn header(&self, message: &Message<'_>, name: &str) -> Option<Value> {
        PropertyList::decode(message.properties).ok()?.headers().get(name).map(engine_value)
    }

    fn message_id(&self, message: &Message<'_>) -> Option<Value> {
        let id = PropertyList::decode(message.properties).ok()?[Property::MessageId]?;
        Some(engine_value(RawField::string(id)))
    }

    fn redriven(&self, message: &Message<'_>) -> Vec<u8> {
        let list = PropertyList::decode(message.properties).unwrap_or_default();
        let count =
            list.headers().get(Self::REDRIVE_COUNT).and_then(RawField::integer).unwrap_or(0);
        list.with_header(
            Self::REDRIVE_COUNT,
            RawField { kind: b'l', bytes: &count.saturating_add(1).to_be_bytes() },
        )
    }

    fn dead_letter(&self, message: &Message<'_>, death: &Death<'_>) -> DeadLettered {
        let mut list = PropertyList::decode(message.properties).unwrap_or_default();
        let old = list.headers();
        let history = history(message, &list, death);
        let history = RawField { kind: b'A', bytes: &history };

        let mut headers = Vec::new();
        old.copy_entries(&mut headers, |name| {
            name != b"x-death" && !name.starts_with(b"x-last-death-")
        });
        headers.put_entry("x-death", history);
        let facts = [
            ("queue", death.queue.as_bytes()),
            ("reason", death.reason.as_bytes()),
            ("exchange", message.exchange),
        ];
        for (fact, value) in facts {
            let first = format!("x-first-death-{fact}");
            if old.get(&first).is_none() {
                headers.put_entry(&first, RawField::string(value));
            }
            headers.put_entry(&format!("x-last-death-{fact}"), RawField::string(value));
        }

        list[Property::Headers] = Some(&headers);
        list[Property::Expiration] = None;
        let mut properties = Vec::new();
        list.encode(&mut properties);
        let entries = history.items().filter_map(RawField::table);
        let visited = entries.filter_map(|entry| text(entry, "queue").map(lossy)).collect();
        DeadLettered { properties, visited }
    }

    fn last_death(&self, message: &Message<'_>) -> Option<LastDeath> {
        let entry = PropertyList::decode(message.properties)
            .ok()?
            .headers()
            .get("x-death")?
            .items()
            .next()?
            .table()?;
        let short = |bytes: &[u8]| (bytes.len() <= 255).then(|| bytes.to_vec());
        let key = entry.get("routing-keys").and_then(|keys| keys.items().next()?.text());
        Some(LastDeath {
            queue: lossy(text(entry, "queue")?),
            reason: text(entry, "reason").map(lossy).unwrap_or_default(),
            published_to: text(entry, "exchange").and_then(short).zip(key.and_then(short)),
        })
    }
}

/// The items of `x-death`: one for each queue and reason, the latest first.
fn history(message: &Message<'_>, list: &PropertyList<'_>, death: &Death<'_>) -> Vec<u8> {
    let earlier = || {
        list.headers()
            .get("x-death")
            .into_iter()
            .flat_map(RawField::items)
            .filter_map(RawField::table)
    };
    let is_repeat = |entry: &RawTable<'_>| {
        text(*entry, "queue") == Some(death.queue.as_bytes())
            && text(*entry, "reason") == Some(death.reason.as_bytes())
    };

    let mut entry = Vec::new();
    let repeated = earlier().find(is_repeat);
    let count = repeated.and_then(|entry| entry.get("count")?.integer()).unwrap_or(0);
    entry
        .put_entry("count", RawField { kind: b'l', bytes: &count.saturating_add(1).to_be_bytes() });
    match repeated {
        Some(repeated) => repeated.copy_entries(&mut entry, |name| name != b"count"),
        None => describe(message, list, death, &mut entry),
    }

    let mut items = Vec::new();
    for table in std::iter::once(RawTable(&entry)).chain(earlier().filter(|e| !is_repeat(e))) {
        RawField { kind: b'F', bytes: table.0 }.encode(&mut items);
    }
    items
}

fn describe(
    message: &Message<'_>,
    list: &PropertyList<'_>,
    death: &Death<'_>,
    entry: &mut Vec<u8>,
) {
    // Taken from the header, not from the message's keys, which would give away the `BCC`.
    let copies = list.headers().get("CC").into_iter().flat_map(RawField::items);
    let mut keys = Vec::new();
    RawField::string(message.routing_key).encode(&mut keys);
    // The header outlives its keys if a dead-letter routing key has replaced them.
    let applies = |key: &RawField<'_>| key.kind == b'S' && !message.extra_keys.is_empty();
    copies.filter(applies).for_each(|key| key.encode(&mut keys));

    entry.put_entry("reason", RawField::string(death.reason));
    entry.put_entry("queue", RawField::string(death.queue));
    entry.put_entry("time", RawField { kind: b'T', bytes: &(death.time_ms / 1000).to_be_bytes() });
    entry.put_entry("exchange", RawField::string(message.exchange));
    entry.put_entry("routing-keys", RawField { kind: b'A', bytes: &keys });
    if let Some(expiration) = list[Property::Expiration] {
        entry.put_entry("original-expiration", RawField::string(expiration));
    }
}

fn text<'a>(table: RawTable<'a>, name: &str) -> Option<&'a [u8]> {
    table.get(name)?.text()
}
