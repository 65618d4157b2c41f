//! A message as text.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
};

use serde_json::Value;
use topicmesh_admin::{Encoding, Message};

use super::{Format, field, safe, section, units};

pub const NOT_HERE: &str =
    "the message has not reached this shard yet; try again, or another --shard";
/// More than any body.
pub const WHOLE_BODY: usize = 1 << 30;
/// How much of a body fits in a table.
const PREVIEW_BYTES: usize = 60;
const HEX_DUMP_WIDTH: usize = 16;

/// How much of each body a list asks for.
pub fn listed_bytes(format: Format) -> usize {
    if format == Format::Text { PREVIEW_BYTES } else { WHOLE_BODY }
}

/// The body on one line. It is not yet safe to print.
pub fn preview(message: &Message) -> String {
    match message.encoding {
        Encoding::Base64 => format!("<binary, {}>", units::bytes(message.size_bytes as u64)),
        Encoding::Text if message.truncated => format!("{}...", message.body),
        Encoding::Text => message.body.clone(),
    }
}

/// Everything about the message, safe to print.
pub fn describe(message: &Message) -> String {
    let size = units::bytes(message.size_bytes as u64);
    let body = match message.encoding {
        Encoding::Text => message.body.split('\n').map(str::to_owned).collect(),
        Encoding::Base64 => hex_dump(&bytes(message)),
    };
    [
        field("Published", &message.time.to_string()),
        field(
            "Exchange",
            if message.exchange.is_empty() { "(default)" } else { &message.exchange },
        ),
        field("Routing key", &message.routing_key),
        section("Properties", pairs(&message.properties)),
        section("Headers", pairs(&message.headers)),
        section(&format!("Body ({size}{})", if message.truncated { ", cut" } else { "" }), body),
    ]
    .concat()
}

/// The body as it is, except on a terminal, which would obey it.
pub fn raw(message: &Message) -> Vec<u8> {
    let body = bytes(message);
    if !io::stdout().is_terminal() {
        return body;
    }
    let lines: Vec<_> = String::from_utf8_lossy(&body).split('\n').map(safe::line).collect();
    lines.join("\n").into()
}

fn bytes(message: &Message) -> Vec<u8> {
    message.encoding.decode(&message.body).unwrap_or_default()
}

/// Each entry as `name=value`.
pub fn pairs(table: &BTreeMap<String, Value>) -> impl Iterator<Item = String> {
    table.iter().map(|(name, value)| topicmesh_admin::pair(name, value))
}

fn hex_dump(body: &[u8]) -> Vec<String> {
    let line = |(index, chunk): (usize, &[u8])| {
        let hex: Vec<_> = chunk.iter().map(|byte| format!("{byte:02x}")).collect();
        let shown = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '.' };
        let text: String = chunk.iter().map(shown).collect();
        format!("{:08x}  {:<48} {text}", index * HEX_DUMP_WIDTH, hex.join(" "))
    };
    body.chunks(HEX_DUMP_WIDTH).enumerate().map(line).collect()
}
