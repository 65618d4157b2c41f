//! Reading a message's trace context, and making spans under it.

use std::{collections::HashMap, time::SystemTime};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanContext, SpanKind, Status, TraceContextExt},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{IdGenerator, RandomIdGenerator, SpanData},
};
use topicmesh_amqp10::BothDialects;
use topicmesh_engine::{Dialect, Message, Value};

const PARENT: &str = "traceparent";
/// What the W3C asks to be passed on. It bounds what a message can make the broker hold.
const MAX_TEXT_BYTES: usize = 512;

#[derive(Clone)]
pub struct Sample {
    pub parent: SpanContext,
    pub since: SystemTime,
    pub attributes: Vec<KeyValue>,
}

impl Sample {
    /// `None` unless the message is sampled.
    pub fn of(message: &Message<'_>) -> Option<Self> {
        memchr::memmem::find(message.properties, PARENT.as_bytes())?;
        let text = |value| match value {
            Value::Text(text) if text.len() <= MAX_TEXT_BYTES => Some(text),
            _ => None,
        };
        let header =
            |name: &str| Some((name.to_owned(), text(BothDialects.header(message, name)?)?));
        let headers: HashMap<_, _> =
            [PARENT, "tracestate"].into_iter().filter_map(header).collect();
        let context = TraceContextPropagator::new().extract(&headers);
        let parent = Some(context.span().span_context().clone()).filter(SpanContext::is_sampled)?;
        let name = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut attributes = vec![
            KeyValue::new("messaging.system", "topicmesh"),
            KeyValue::new("messaging.destination.name", name(message.exchange)),
            KeyValue::new("messaging.rabbitmq.destination.routing_key", name(message.routing_key)),
            KeyValue::new("messaging.message.body.size", message.body.len() as i64),
        ];
        let id = BothDialects.message_id(message).and_then(text);
        attributes.extend(id.map(|id| KeyValue::new("messaging.message.id", id)));
        Some(Self { parent, since: SystemTime::now(), attributes })
    }

    pub fn end(self, name: &'static str) -> SpanData {
        let Self { parent, since, attributes } = self;
        let id = RandomIdGenerator::default().new_span_id();
        SpanData {
            span_context: SpanContext::new(
                parent.trace_id(),
                id,
                parent.trace_flags(),
                false,
                parent.trace_state().clone(),
            ),
            parent_span_id: parent.span_id(),
            parent_span_is_remote: true,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: since,
            end_time: SystemTime::now().max(since),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("topicmesh").build(),
        }
    }
}
