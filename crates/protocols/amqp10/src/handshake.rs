//! What is said while a connection opens.

use topicmesh_session::{Login, Output, Settings};

use crate::wire::{Map, Open, PutFrame, Symbols, code};

pub(crate) const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub(crate) const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub(crate) const MECHANISMS: Symbols<'_> = Symbols(&["PLAIN", "ANONYMOUS"]);
pub(crate) const MIN_FRAME_BYTES: u32 = 512;

/// RabbitMQ's own client libraries refuse any other product, and take direct replies only from this
/// version on.
const COMPATIBLE_VERSION: &str = "4.2.0";

/// A client that gives no name tries the login that 0-9-1 clients fill in by themselves. It gets
/// nothing that anyone could not get by typing it.
pub(crate) fn anonymous() -> Login {
    Login { user: "guest".to_owned(), password: "guest".to_owned() }
}

pub(crate) fn plain(response: &[u8]) -> Option<Login> {
    let mut parts = str::from_utf8(response).ok()?.splitn(3, '\0').skip(1).map(str::to_owned);
    Some(Login { user: parts.next()?, password: parts.next()? })
}

/// The client's library and its version.
pub(crate) fn product(open: &Open<'_>) -> Option<String> {
    let text = |name| open.properties.get(name)?.text().map(label);
    let product = text("product")?;
    Some(text("version").map_or(product.clone(), |version| format!("{product} {version}")))
}

/// A client's text, cut to a length that is fit to show.
pub(crate) fn label(text: &str) -> String {
    text[..text.floor_char_boundary(255)].to_owned()
}

/// `is_refusal` tells Qpid JMS to wait for the close that follows, which has the reason.
pub(crate) fn send_open(settings: &Settings, is_refusal: bool, out: &mut Output) {
    let properties = Map(&[
        ("product", &"RabbitMQ"),
        ("version", &COMPATIBLE_VERSION),
        ("platform", &"Rust"),
        ("cluster_name", &settings.address.as_str()),
        ("implementation", &"topicmesh"),
        ("implementation_version", &env!("CARGO_PKG_VERSION")),
        ("amqp:connection-establishment-failed", &true),
    ]);
    let properties = Map(&properties.0[..properties.0.len() - usize::from(!is_refusal)]);
    out.send(
        0,
        code::OPEN,
        &[
            &settings.address.as_str(),
            &(),
            &settings.max_frame_bytes,
            &settings.max_channels.saturating_sub(1),
            &(u32::from(settings.heartbeat_s) * 1000),
            &(),
            &(),
            &Symbols(&["ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS"]),
            &(),
            &properties,
        ],
    );
}
