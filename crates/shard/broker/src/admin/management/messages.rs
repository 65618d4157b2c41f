//! Publishing one message, and getting a few.

use serde::Deserialize;
use serde_json::{Value, json};
use topicmesh_admin::{Encoding, MAX_PAGE, rabbitmq};
use topicmesh_engine::{Format, Message, Outcome, Reply, Request, Run};
use topicmesh_properties::Properties;
use topicmesh_session::{Action, Authorized};

use super::{Answer, Call, Fault, Input, ok, queues};
use crate::{
    admin::{
        call::{fresh_names, in_time},
        message::{escaped, field_from_json, fields},
        publish::{self, Draft},
    },
    protocol::TRANSLATE,
};

/// A get ends once it has this much.
const GET_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
struct Publish {
    routing_key: String,
    #[serde(default, deserialize_with = "rabbitmq::arguments")]
    properties: rabbitmq::Arguments,
    payload: String,
    #[serde(default)]
    payload_encoding: PayloadEncoding,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

/// One that is misspelt is refused, or the message would lack it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    content_type: Option<String>,
    content_encoding: Option<String>,
    #[serde(default, deserialize_with = "rabbitmq::arguments")]
    headers: rabbitmq::Arguments,
    #[serde(default, deserialize_with = "rabbitmq::spelt")]
    delivery_mode: Option<u8>,
    #[serde(default, deserialize_with = "rabbitmq::spelt")]
    priority: Option<u8>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    expiration: Option<String>,
    message_id: Option<String>,
    #[serde(default, deserialize_with = "rabbitmq::spelt")]
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
    user_id: Option<String>,
    app_id: Option<String>,
}

#[derive(Deserialize)]
struct Get {
    #[serde(deserialize_with = "rabbitmq::spelt")]
    count: usize,
    ackmode: AckMode,
    #[serde(default)]
    encoding: PayloadEncoding,
    #[serde(default, deserialize_with = "rabbitmq::spelt")]
    truncate: Option<usize>,
}

#[derive(Clone, Copy, Deserialize)]
enum AckMode {
    #[serde(rename = "ack_requeue_true", alias = "reject_requeue_true")]
    GiveBack,
    #[serde(rename = "ack_requeue_false")]
    Ack,
    #[serde(rename = "reject_requeue_false")]
    Reject,
}

pub async fn publish(call: &Call, exchange: &str, input: Input) -> Answer {
    call.require(Action::Publish { exchange, routing_key: "#" })?;
    let _place = call.state.publishes.acquire().await;
    let Publish { routing_key, properties, payload, payload_encoding } =
        input.parse(2 * call.broker().limits.protocol.max_message_bytes).await?;
    let given: Given = serde_path_to_error::deserialize(json!(properties))
        .map_err(|error| Fault::invalid(format!("the body is wrong: properties.{error}")))?;
    let encoding =
        if payload_encoding == PayloadEncoding::Base64 { Encoding::Base64 } else { Encoding::Text };
    let draft = Draft::new(routing_key, &given.into(), &payload, encoding)?;
    let published = publish::send(call, exchange.into(), vec![draft]).await?;
    if published.rejected > 0 {
        return Err(Fault::invalid("a queue is at its length limit, and has refused the message"));
    }
    ok(json!({"routed": published.unroutable == 0}))
}

impl From<Given> for Properties {
    fn from(given: Given) -> Self {
        let headers: Vec<_> =
            given.headers.into_iter().map(|(name, json)| (name, field_from_json(json))).collect();
        Self {
            content_type: given.content_type,
            content_encoding: given.content_encoding,
            headers: Some(headers).filter(|headers| !headers.is_empty()),
            delivery_mode: given.delivery_mode,
            priority: given.priority,
            correlation_id: given.correlation_id,
            reply_to: given.reply_to,
            expiration: given.expiration,
            message_id: given.message_id,
            timestamp: given.timestamp,
            kind: given.kind,
            user_id: given.user_id,
            app_id: given.app_id,
        }
    }
}

/// Nothing is settled until all are read, so a failure on the way leaves every message in the
/// queue.
pub async fn get(call: &Call, queue: &str, input: Input) -> Answer {
    let mode = queues::find(call, queue).await?.declaration.arguments.remove("x-group-mode");
    if mode == Some(topicmesh_engine::Value::Text("complete".into())) {
        return Err(Fault::invalid(format!(
            "queue '{queue}' hands out whole groups; consume it, or use `topicmesh subscriptions \
             peek`"
        )));
    }
    let (terms, user): (Get, _) = (input.parse(0).await?, call.acting_user(fresh_names()));
    let _place = call.state.publishes.acquire().await;
    in_time(async {
        let mut caller = call.caller().await?;
        let (mut getter, mut claims, mut messages, mut size_bytes) =
            (None, Vec::new(), Vec::new(), 0);
        while messages.len() < terms.count.min(MAX_PAGE) && size_bytes < GET_BYTES {
            let request =
                user.authorize(Request::Get { queue: queue.into(), no_ack: false, getter })?;
            let Reply::Got { getter: id, run, remaining } = caller.request(request).await?? else {
                break;
            };
            (getter, size_bytes) = (Some(id), size_bytes + run.sizes().sum::<usize>());
            messages
                .extend(run.messages().map(|message| describe(&message, &run, remaining, &terms)));
            claims.push((id, run.claim));
        }
        let mode = terms.ackmode;
        let settled = caller.with_gate(move |shard| {
            claims.into_iter().for_each(|(id, claim)| match mode {
                AckMode::GiveBack => shard.give_back(id, claim),
                AckMode::Ack => shard.settle(id, claim, Outcome::Ack),
                AckMode::Reject => shard.settle(id, claim, Outcome::Reject),
            });
        });
        settled.await?;
        caller.request(Authorized::flush()).await??;
        ok(messages.into())
    })
    .await
}

fn describe(message: &Message<'_>, run: &Run, remaining: u64, terms: &Get) -> Value {
    let translated = (message.format != Format::Amqp091).then(|| TRANSLATE(message));
    let (properties, body) = translated
        .as_ref()
        .map_or((message.properties, message.body), |(properties, body)| (properties, body));
    let limit = terms.truncate.unwrap_or(usize::MAX);
    let (payload, encoding) = match terms.encoding {
        PayloadEncoding::String => Encoding::encode(body, limit),
        PayloadEncoding::Base64 => {
            (Encoding::base64(&body[..body.len().min(limit)]), Encoding::Base64)
        }
    };
    json!({
        "exchange": escaped(message.exchange),
        "routing_key": escaped(message.routing_key),
        "redelivered": run.redelivered,
        "message_count": remaining,
        "properties": named(Properties::decode(properties).unwrap_or_default()),
        "payload": payload,
        "payload_bytes": body.len(),
        "payload_encoding": if encoding == Encoding::Text { "string" } else { "base64" },
    })
}

fn named(properties: Properties) -> Value {
    let mut named = json!({
        "content_type": properties.content_type,
        "content_encoding": properties.content_encoding,
        "headers": properties.headers.as_deref().map(fields),
        "delivery_mode": properties.delivery_mode,
        "priority": properties.priority,
        "correlation_id": properties.correlation_id,
        "reply_to": properties.reply_to,
        "expiration": properties.expiration,
        "message_id": properties.message_id,
        "timestamp": properties.timestamp,
        "type": properties.kind,
        "user_id": properties.user_id,
        "app_id": properties.app_id,
    });
    named.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    named
}
