//! The bodies of management requests and responses, which are maps with strings for keys.

use std::hash::{DefaultHasher, Hasher};

use topicmesh_engine::{Binding, Destination, Table, Value};

use super::Response;
use crate::{
    address::encode,
    context::Context,
    message,
    wire::{Binary, Encode, Raw, Texts, put_list, put_map},
};

#[derive(Clone, Copy)]
pub(super) struct Body<'a>(pub(super) Raw<'a>);

pub(super) struct Fields<'a>(pub(super) &'a [(&'a str, &'a dyn Encode)]);

struct Arguments<'a>(&'a Table);

impl<'a> Body<'a> {
    pub(super) fn flag(self, name: &str, default: bool) -> Result<bool, Response> {
        Ok(self.field(name, "true or false", Raw::boolean)?.unwrap_or(default))
    }

    pub(super) fn name(self, name: &str) -> Result<Option<String>, Response> {
        self.field(name, "text of at most 255 bytes", short_text)
    }

    pub(super) fn arguments(self) -> Result<Table, Response> {
        let entry = |(key, value)| Some((short_text(key)?, message::value(value)?));
        let table = |map: Raw<'a>| map.is_map().then(|| map.entries().map(entry).collect())?;
        Ok(self.field("arguments", "a map with short text for keys", table)?.unwrap_or_default())
    }

    fn field<T>(
        self,
        name: &str,
        expected: &str,
        read: impl FnOnce(Raw<'a>) -> Option<T>,
    ) -> Result<Option<T>, Response> {
        let given = self.0.get(name).filter(|value| !value.is_null());
        given
            .map(|value| {
                read(value).ok_or_else(|| Response::bad(&format!("'{name}' must be {expected}")))
            })
            .transpose()
    }
}

fn short_text(raw: Raw<'_>) -> Option<String> {
    raw.text().filter(|text| text.len() <= 255).map(str::to_owned)
}

/// Every shard holds every queue, so the address stands for its leader and its replicas.
pub(super) fn queue(
    name: &str,
    messages: u64,
    consumers: u32,
    cx: &Context<'_>,
) -> Option<Vec<u8>> {
    let (queue, address) = (cx.shard.declaration(name)?, cx.client.settings.address.as_str());
    let classic = Value::Text("classic".into());
    let fields = Fields(&[
        ("name", &name),
        ("vhost", &&*cx.client.user.vhost().name),
        ("durable", &queue.durable),
        ("auto_delete", &queue.auto_delete),
        ("exclusive", &queue.exclusive),
        ("type", queue.arguments.get("x-queue-type").unwrap_or(&classic)),
        ("arguments", &Arguments(&queue.arguments)),
        ("leader", &address),
        ("replicas", &Texts(&[address])),
        ("message_count", &messages),
        ("consumer_count", &consumers),
    ])
    .to_bytes();
    Some(fields)
}

pub(super) fn bindings(bindings: &[Binding]) -> Vec<u8> {
    let mut out = Vec::new();
    put_list(&mut out, |out| {
        for Binding { source, destination, key, arguments } in bindings {
            let (field, short, name) = match destination {
                Destination::Queue(name) => ("destination_queue", "dstq", name),
                Destination::Exchange(name) => ("destination_exchange", "dste", name),
            };
            let location = format!(
                "/bindings/src={};{short}={};key={};args={}",
                encode(source),
                encode(name),
                encode(key),
                digest(arguments)
            );
            Fields(&[
                ("source", &source.as_str()),
                (field, &name.as_str()),
                ("binding_key", &key.as_str()),
                ("arguments", &Arguments(arguments)),
                ("location", &location.as_str()),
            ])
            .encode(out);
        }
        bindings.len()
    });
    out
}

/// Stands for a binding's arguments in its location, which a client uses at once on this
/// connection.
pub(super) fn digest(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&Arguments(arguments).to_bytes());
    format!("{:x}", hasher.finish())
}

fn put_entries<'a>(entries: impl Iterator<Item = (&'a str, &'a dyn Encode)>, out: &mut Vec<u8>) {
    put_map(out, |out| {
        entries.fold(0, |count, (key, value)| {
            key.encode(out);
            value.encode(out);
            count + 1
        })
    });
}

impl Encode for Fields<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_entries(self.0.iter().copied(), out);
    }
}

impl Encode for Arguments<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_entries(self.0.iter().map(|(name, value)| (name.as_str(), value as &dyn Encode)), out);
    }
}

impl Encode for Value {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => ().encode(out),
            Self::Boolean(flag) => flag.encode(out),
            Self::Integer(number) => Raw { code: 0x81, bytes: &number.to_be_bytes() }.encode(out),
            Self::Float(number) => Raw { code: 0x82, bytes: &number.to_be_bytes() }.encode(out),
            Self::Text(text) => text.as_str().encode(out),
            Self::Opaque(bytes) => Binary(bytes).encode(out),
        }
    }
}
