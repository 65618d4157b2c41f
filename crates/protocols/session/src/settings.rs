//! The limits and names that all of a shard's client connections share.

use std::borrow::Cow;

use topicmesh_engine::Message;

use crate::Budget;

/// Gives the 0-9-1 properties and body of a message that another protocol published.
pub type Translate = for<'a> fn(&Message<'a>) -> (Vec<u8>, Cow<'a, [u8]>);

#[derive(Clone, Debug)]
pub struct Settings {
    /// The address's name, which is also the exchange that last values apply to.
    pub address: String,
    /// The largest body. A larger one is refused on its content header, before it is read.
    pub max_message_bytes: usize,
    /// The setting that `max_message_bytes` comes from, for a refusal to name.
    pub max_message_setting: &'static str,
    /// Per connection.
    pub max_channels: u16,
    /// Also bounds a message's properties, which cannot be split over frames.
    pub max_frame_bytes: u32,
    /// Only a suggestion: the client's answer wins.
    pub heartbeat_s: u16,
    /// From the first byte until the connection is open.
    pub handshake_ms: u64,
    pub last_value: Option<LastValueHeaders>,
    pub budget: Budget,
    /// The default gives another protocol's message no properties, and its body as it is stored.
    pub translate: Translate,
}

#[derive(Clone, Debug)]
pub struct LastValueHeaders {
    /// The header that holds a message's key. Without one, that is the routing key.
    pub key: Option<String>,
    /// The boolean header that stores a message (true or absent) or removes its key (false).
    pub retain: String,
    /// Refuse a message with no key, rather than pass it on uncached.
    pub reject_missing_key: bool,
}

impl Settings {
    /// The headers that count for last values in a message to this exchange.
    #[inline]
    pub fn last_value_for(&self, exchange: &[u8]) -> Option<&LastValueHeaders> {
        self.last_value.as_ref().filter(|_| exchange == self.address.as_bytes())
    }

    /// RabbitMQ's defaults, which clients are built around.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            max_message_bytes: 16 << 20,
            max_message_setting: "limits.maxMessageSize",
            max_channels: 2047,
            max_frame_bytes: 128 << 10,
            heartbeat_s: 60,
            handshake_ms: 10_000,
            last_value: None,
            budget: Budget::new(256 << 20, 256 << 20),
            translate: |message| (vec![0, 0], message.body.into()),
        }
    }
}
