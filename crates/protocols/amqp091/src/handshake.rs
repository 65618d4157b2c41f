//! What is said while a connection opens: who we are, who the client is, and the limits.

use topicmesh_properties::{Put, RawField, RawTable, lossy};

use topicmesh_session::Login;

use crate::{
    exception::{Code, Exception},
    wire::Tuning,
};

pub(crate) const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// AMQP 0-9, which some clients announce while they speak 0-9-1.
pub(crate) const OLD_PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x01\x01\x00\x09";
const MIN_FRAME_BYTES: u32 = 4096;

/// Clients choose their way by the server's `product` and `version`, so these name the RabbitMQ
/// whose ways all work here. Celery adjusts a prefetch for the whole channel only on RabbitMQ 3.3 to
/// 3.x, and on anything else stalls behind the countdown tasks that it holds. NServiceBus refuses a
/// version below 3.10.
const COMPATIBLE_PRODUCT: &str = "RabbitMQ";
const COMPATIBLE_VERSION: &str = "3.13.7";

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

pub(crate) fn decode_login(mechanism: &[u8], response: &[u8]) -> Result<Login, Exception> {
    let pair = match mechanism {
        b"PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            parts.next().zip(parts.next())
        }
        b"AMQPLAIN" => {
            let text = |name| RawTable(response).get(name)?.text();
            text("LOGIN").zip(text("PASSWORD"))
        }
        other => {
            return Err(Code::CommandInvalid.because(format!(
                "unknown authentication mechanism '{}'; use PLAIN or AMQPLAIN",
                lossy(other)
            )));
        }
    };
    let (user, password) = pair.ok_or_else(|| {
        Code::AccessRefused.because("the login does not hold a user name and a password")
    })?;
    Ok(Login { user: lossy(user), password: lossy(password) })
}

/// What a client says about itself.
#[derive(Debug, Default)]
pub(crate) struct ClientProperties {
    pub(crate) name: Option<String>,
    pub(crate) product: Option<String>,
    pub(crate) hears_cancel: bool,
    pub(crate) hears_blocked: bool,
    pub(crate) hears_login_failure: bool,
}

impl ClientProperties {
    pub(crate) fn decode(table: RawTable<'_>) -> Self {
        let text = |name| table.get(name)?.text().map(|text| lossy(&text[..text.len().min(255)]));
        let capabilities = table.get("capabilities").and_then(RawField::table).unwrap_or_default();
        let has = |name| capabilities.get(name).and_then(RawField::boolean) == Some(true);
        Self {
            name: text("connection_name"),
            product: text("product").map(|product| match text("version") {
                Some(version) => format!("{product} {version}"),
                None => product,
            }),
            hears_cancel: has("consumer_cancel_notify"),
            hears_blocked: has("connection.blocked"),
            hears_login_failure: has("authentication_failure_close"),
        }
    }
}

/// Writes the arguments of `connection.start`.
pub(crate) fn encode_start(cluster_name: &str, out: &mut Vec<u8>) {
    let mut capabilities = Vec::new();
    for capability in CAPABILITIES {
        capabilities.put_entry(capability, RawField::TRUE);
    }
    out.extend_from_slice(&[0, 9]);
    out.put_sized(|out| {
        out.put_entry("capabilities", RawField { kind: b'F', bytes: &capabilities });
        out.put_entry("cluster_name", RawField::string(cluster_name));
        out.put_entry("platform", RawField::string("Rust"));
        out.put_entry("product", RawField::string(COMPATIBLE_PRODUCT));
        out.put_entry("version", RawField::string(COMPATIBLE_VERSION));
        out.put_entry("implementation", RawField::string("topicmesh"));
        out.put_entry("implementation_version", RawField::string(env!("CARGO_PKG_VERSION")));
    });
    out.put_long(b"PLAIN AMQPLAIN");
    out.put_long(b"en_US");
}

/// A client may lower the limits, and picks the heartbeat as it likes.
pub(crate) fn negotiate(offer: Tuning, answer: Tuning) -> Result<Tuning, Exception> {
    let agreed = Tuning {
        channel_max: if answer.channel_max == 0 { offer.channel_max } else { answer.channel_max },
        frame_max: if answer.frame_max == 0 { offer.frame_max } else { answer.frame_max },
        heartbeat_s: answer.heartbeat_s,
    };
    if agreed.channel_max > offer.channel_max {
        return Err(Code::NotAllowed.because(format!(
            "negotiated channel_max = {} is higher than the maximum allowed value ({})",
            agreed.channel_max, offer.channel_max
        )));
    }
    if !(MIN_FRAME_BYTES..=offer.frame_max).contains(&agreed.frame_max) {
        return Err(Code::NotAllowed.because(format!(
            "negotiated frame_max = {} is outside the allowed range ({MIN_FRAME_BYTES} to {})",
            agreed.frame_max, offer.frame_max
        )));
    }
    Ok(agreed)
}
