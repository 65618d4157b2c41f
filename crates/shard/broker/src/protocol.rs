//! The wire protocols that the broker speaks. A new one is added here, and nowhere else in the broker.

use std::sync::Arc;

use topicmesh_amqp10::{Amqp10, BothDialects};
use topicmesh_amqp091::Amqp091;
use topicmesh_engine::{ClientId, Dialect};
use topicmesh_session::{Connection, Endpoint, Settings, Translate};

use crate::random;

/// The first bytes that a client sends, which name its protocol.
pub type Header = [u8; 8];

/// Shows a message from any other protocol to 0-9-1 consumers and the admin routes.
pub const TRANSLATE: Translate = topicmesh_amqp10::to_amqp091;

/// Picks a client's protocol. The header must still be given to it as input.
pub fn for_client(
    header: Header,
    client: ClientId,
    settings: Arc<Settings>,
    now_ms: u64,
) -> Box<dyn Endpoint> {
    let entropy = u128::from_le_bytes(random());
    if topicmesh_amqp10::is_protocol_header(&header) {
        Box::new(Connection::<Amqp10>::new(client, settings, entropy, now_ms))
    } else {
        // It also answers a header that no protocol knows.
        Box::new(Connection::<Amqp091>::new(client, settings, entropy, now_ms))
    }
}

/// Lets the engine read the headers of every protocol's messages.
pub fn dialect() -> Box<dyn Dialect> {
    Box::new(BothDialects)
}
