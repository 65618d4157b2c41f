//! Messages, and publishing and following them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Count, replies, requests, route};

route!(Post "/publish": Publish => Published);
route!(Post "/tails": OpenTail => Tail);
route!(Post "/tails/next": ReadTail => Vec<Message>);
route!(Post "/tails/close": CloseTail => Count);

requests! {
    /// Publishes persistent messages in order, and answers once they are confirmed.
    pub struct Publish {
        /// The default is the address's own.
        pub exchange: Option<String>,
        pub messages: Vec<NewMessage>,
    }

    pub struct NewMessage {
        pub routing_key: String,
        #[serde(default)]
        pub headers: BTreeMap<String, Value>,
        pub content_type: Option<String>,
        pub body: String,
        #[serde(default)]
        pub encoding: Encoding,
    }

    /// Starts following messages. A tail lives on one shard, until it is unread for a minute.
    pub struct OpenTail {
        /// The default is the address's own.
        pub exchange: Option<String>,
        /// Without one, a queue that exists keeps its bindings, and a new one is bound to `#`.
        pub pattern: Option<String>,
        /// A durable queue to declare and consume from, in place of a temporary one.
        pub queue: Option<String>,
        /// Starts with the retained messages: `first`, a time, or an age such as `2h`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub since: Option<String>,
    }

    /// Acknowledges the messages of the last read, and waits up to 10 s for more.
    pub struct ReadTail {
        pub id: String,
        pub limit: Option<usize>,
    }

    /// Acknowledges the first `handled` messages of the last read, and gives back the rest.
    pub struct CloseTail {
        pub id: String,
        pub handled: u64,
    }
}

replies! {
    pub struct Message {
        pub id: String,
        pub time: Timestamp,
        pub exchange: String,
        pub routing_key: String,
        /// Those that are set, such as `contentType`.
        pub properties: BTreeMap<String, Value>,
        pub headers: BTreeMap<String, Value>,
        /// Of the whole body.
        pub size_bytes: usize,
        pub body: String,
        pub encoding: Encoding,
        /// Whether `body` is only the start.
        pub truncated: bool,
    }

    pub struct Published {
        pub confirmed: u64,
        /// Of those confirmed, how many reached no queue.
        pub unroutable: u64,
        /// Refused by a full queue.
        pub rejected: u64,
    }

    pub struct Tail {
        pub id: String,
    }
}

/// How a body is written in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
}

impl Encoding {
    /// Writes at most `limit` bytes of `body`, as text if that is UTF-8.
    pub fn encode(body: &[u8], limit: usize) -> (String, Self) {
        let start = &body[..body.len().min(limit)];
        match str::from_utf8(start) {
            Ok(text) => (text.to_owned(), Self::Text),
            // The limit fell inside a character.
            Err(error) if error.error_len().is_none() && limit < body.len() => {
                Self::encode(start, error.valid_up_to())
            }
            Err(_) => (Self::base64(start), Self::Base64),
        }
    }

    pub fn base64(body: &[u8]) -> String {
        BASE64_STANDARD.encode(body)
    }

    /// `None` for malformed base64.
    pub fn decode(self, body: &str) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(body.into()),
            Self::Base64 => BASE64_STANDARD.decode(body).ok(),
        }
    }
}

/// A header as people are shown it. Text has quotes where it could be taken for something else.
pub fn pair(name: &str, value: &Value) -> String {
    let is_plain = |text: &str| {
        !text.is_empty() && text == text.trim() && serde_json::from_str::<Value>(text).is_err()
    };
    match value {
        Value::String(text) if is_plain(text) => format!("{name}={text}"),
        other => format!("{name}={other}"),
    }
}
