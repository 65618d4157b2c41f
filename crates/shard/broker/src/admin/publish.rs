//! Publishing over HTTP, under the same checks and with the same promise as over AMQP.

use std::sync::Arc;

use topicmesh_admin::{Encoding, MAX_PAGE, NewMessage, Publish, Published};
use topicmesh_amqp091::{Scratch, prepare};
use topicmesh_engine::{ClientEvent, Message, Refusal, Request};
use topicmesh_properties::Properties;
use topicmesh_session::{Action, Gate, Settings, User};

use super::{
    Call, Fault, Outcome,
    call::{fresh_names, in_time},
    message::field_from_json,
};
use crate::host::Until;
use std::time::Duration;
use topicmesh_engine::Admission;

const PERSISTENT: u8 = 2;
const ADMISSION_PAUSE: Duration = Duration::from_millis(10);

pub async fn publish(call: Call, request: Publish) -> Outcome<Publish> {
    let exchange = request.exchange.unwrap_or_else(|| call.broker().identity.name.clone());
    call.require(Action::Publish { exchange: &exchange, routing_key: "#" })?;
    if request.messages.len() > MAX_PAGE {
        return Err(Fault::invalid(format!("send at most {MAX_PAGE} messages at a time")));
    }
    send(
        &call,
        exchange,
        request.messages.into_iter().map(Draft::persistent).collect::<Result<_, _>>()?,
    )
    .await
}

pub async fn send(call: &Call, exchange: String, drafts: Vec<Draft>) -> Outcome<Publish> {
    let batch = Batch { drafts, settings: call.broker().limits.protocol.clone(), exchange };
    let mut user = call.acting_user(fresh_names());
    in_time(async {
        let mut caller = call.caller().await?;
        // As on a new connection, these messages must follow all that was confirmed elsewhere.
        caller.request(user.authorize(Request::CatchUp)?).await??;
        caller.wait(Until::Uncongested).await?;
        let size_bytes = batch
            .drafts
            .iter()
            .map(|draft| draft.body.len())
            .sum::<usize>()
            .min(batch.settings.max_message_bytes);
        while caller.with_gate(move |shard| shard.admission(size_bytes)).await? != Admission::Now {
            tokio::time::sleep(ADMISSION_PAUSE).await;
        }
        let sent = caller.with_gate(move |shard| batch.publish(&mut user, shard)).await??;
        let mut rejected = 0;
        for _ in sent.iter().filter(|message| message.awaits_verdict) {
            if let ClientEvent::Verdict { accepted: false, .. } = caller.event().await? {
                rejected += 1;
            }
        }
        if let Some(last) = sent.last() {
            caller.wait(Until::Confirmed(last.receipt)).await?;
        }
        let unroutable = sent.iter().filter(|message| message.unroutable).count() as u64;
        Ok(Published { confirmed: sent.len() as u64 - rejected, unroutable, rejected })
    })
    .await
}

const TOO_LONG: &str =
    "a header's name or a property, such as the content type, is longer than 255 bytes";

struct Batch {
    settings: Arc<Settings>,
    exchange: String,
    drafts: Vec<Draft>,
}

pub struct Draft {
    routing_key: String,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Batch {
    /// Checks every message first, so that a refused request can be mended and sent again whole.
    fn publish(
        &self,
        user: &mut User,
        shard: &mut Gate<'_>,
    ) -> Result<Vec<topicmesh_engine::Published>, Refusal> {
        let mut scratch = Scratch::default();
        for draft in &self.drafts {
            let mut message = self.message(draft, user, &mut scratch)?;
            shard.check_publish(*user.authorize_publish(&mut message)?, false)?;
        }
        let publish = |draft| {
            let mut message = self.message(draft, user, &mut scratch)?;
            shard.publish(user.authorize_publish(&mut message)?, true)
        };
        self.drafts.iter().map(publish).collect()
    }

    fn message<'a>(
        &'a self,
        draft: &'a Draft,
        user: &User,
        scratch: &'a mut Scratch,
    ) -> Result<Message<'a>, Refusal> {
        let (exchange, key) = (self.exchange.as_bytes(), draft.routing_key.as_bytes());
        prepare(&self.settings, user.name(), exchange, key, &draft.properties, &draft.body, scratch)
    }
}

impl Draft {
    fn persistent(message: NewMessage) -> Result<Self, Fault> {
        let NewMessage { routing_key, headers, content_type, body, encoding } = message;
        let headers: Vec<_> =
            headers.into_iter().map(|(name, json)| (name, field_from_json(json))).collect();
        let properties = Properties {
            content_type,
            headers: Some(headers).filter(|headers| !headers.is_empty()),
            delivery_mode: Some(PERSISTENT),
            ..Properties::default()
        };
        Self::new(routing_key, &properties, &body, encoding)
    }

    pub fn new(
        routing_key: String,
        properties: &Properties,
        body: &str,
        encoding: Encoding,
    ) -> Result<Self, Fault> {
        if routing_key.len() > 255 {
            return Err(Fault::invalid("a routing key has at most 255 bytes"));
        }
        Ok(Self {
            routing_key,
            properties: properties.encode().map_err(|_| Fault::invalid(TOO_LONG))?,
            body: encoding.decode(body).ok_or_else(|| Fault::invalid("a body is not base64"))?,
        })
    }
}
