//! Turns what a client sent into the engine's message.

use topicmesh_engine::{Due, Format, Message, Refusal, Value};
use topicmesh_properties::RawField;
use topicmesh_session::{Notable, Preview, Settings};

use super::{DEFAULT_PRIORITY, Head, Stamp, body_sections, fields::borrow};
use crate::{
    address::{Hint, Node},
    error::{Condition, Error},
    wire::{Malformed, Raw},
};

/// What a section adds to the bytes inside it, so that both protocols take the same largest body.
const SECTION_BYTES: usize = 8;

/// Room for the parts of a message that cannot be borrowed from what was sent.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    properties: Vec<u8>,
    group: Vec<u8>,
    last_value_key: Vec<u8>,
    relayed_to: Option<Node>,
}

impl Scratch {
    /// Where the last message that had no target went.
    pub(crate) fn relayed_to(&self) -> Option<&Node> {
        self.relayed_to.as_ref()
    }
}

pub(crate) struct Publish<'p> {
    pub(crate) settings: &'p Settings,
    pub(crate) user: &'p str,
    pub(crate) stamp: Stamp,
    /// For the address of a relayed message.
    pub(crate) has_queue: &'p dyn Fn(&str) -> bool,
}

impl Publish<'_> {
    /// The most that all of a message's sections may take.
    pub(crate) fn max_bytes(settings: &Settings) -> usize {
        settings.max_message_bytes + SECTION_BYTES + settings.max_frame_bytes as usize
    }

    pub(crate) fn too_large(settings: &Settings) -> Error {
        Condition::MessageTooLarge.because(format!(
            "a message may have a body of {} bytes, and {} bytes before it; \
             send less, or raise {}",
            settings.max_message_bytes, settings.max_frame_bytes, settings.max_message_setting
        ))
    }

    /// Gives the message and whether it is mandatory. With no `target`, it goes where its `to` says.
    #[inline]
    pub(crate) fn prepare<'a>(
        &self,
        target: Option<&'a Node>,
        payload: &'a [u8],
        scratch: &'a mut Scratch,
    ) -> Result<(Message<'a>, bool), Error> {
        let (settings, mut body) = (self.settings, payload);
        let head = Head::read(&mut body)?;
        let sections = &payload[..payload.len() - body.len()];
        if body.len() > settings.max_message_bytes + SECTION_BYTES
            || sections.len() > settings.max_frame_bytes as usize
        {
            return Err(Self::too_large(settings));
        }
        head.check()?;
        body_sections(body).try_for_each(|section| section.map(drop))?;
        let (header, properties) = (head.header(), head.properties());
        if let Some(claimed) = properties.user_id.binary()
            && !claimed.is_empty()
            && claimed != self.user.as_bytes()
        {
            return Err(Condition::Unauthorized.because(format!(
                "the user-id property must be the login, '{}', but is '{}'",
                self.user,
                String::from_utf8_lossy(claimed)
            )));
        }

        let node = match (target, properties.to.text()) {
            (Some(node), _) => node,
            (None, Some(to)) => scratch.relayed_to.insert(Node::resolve(
                to,
                head.hint(),
                &settings.address,
                self.has_queue,
            )?),
            (None, None) => {
                return Err(Condition::InvalidField
                    .because("the link has no target address, so a message needs a 'to'"));
            }
        };
        let (exchange, routing_key, mandatory) =
            route(node, || properties.subject.text().unwrap_or_default().as_bytes())?;
        let names = settings.last_value_for(exchange);
        let mut notable = Notable::default();
        for (name, value) in head.headers(&properties) {
            const UNUSABLE: RawField<'_> = RawField { kind: b'F', bytes: &[] };
            notable.note(name, borrow(value).unwrap_or(UNUSABLE), names);
        }
        let last_value =
            names.map(|names| notable.last_value(names, routing_key, &mut scratch.last_value_key));
        let (last_value, due) = (last_value.transpose()?.flatten(), head.due()?);
        if last_value.and(due).is_some() {
            return Err(Condition::InvalidField.because(
                "a last value takes effect at once, so it cannot have x-opt-delivery-time or \
                 x-opt-delivery-delay; send it when it is due",
            ));
        }

        let message = Message {
            format: Format::Amqp10,
            exchange,
            routing_key,
            priority: header.priority.unwrap_or(DEFAULT_PRIORITY),
            ttl_ms: header.ttl_ms.map(u64::from),
            piece: notable.piece(&mut scratch.group),
            last_value,
            delay: due.map(Into::into),
            properties: self.stamped(sections, &mut scratch.properties),
            body,
            ..Message::default()
        };
        Ok((message, mandatory))
    }

    /// What [`prepare`](Self::prepare) finds whatever the target is.
    #[inline]
    pub(crate) fn preview(&self, payload: &[u8], scratch: &mut Scratch) -> Option<Preview> {
        static BY_SUBJECT: Node =
            Node::Topic { exchange: String::new(), key: None, mandatory: false, create: false };
        Preview::of(&self.prepare(Some(&BY_SUBJECT), payload, scratch).ok()?.0, payload)
    }

    /// As [`prepare`](Self::prepare), with what is already known.
    #[inline]
    pub(crate) fn prepare_with<'a>(
        &self,
        preview: Option<Preview>,
        target: Option<&'a Node>,
        payload: &'a [u8],
        scratch: &'a mut Scratch,
    ) -> Result<(Message<'a>, bool), Error> {
        if let (Some(Preview { priority, ttl_ms, subject, body_at }), Some(node)) =
            (preview, target)
            && let (exchange, routing_key, mandatory) = route(node, || &payload[subject])?
            && self.settings.last_value_for(exchange).is_none()
        {
            let (sections, body) = payload.split_at(body_at);
            let (format, properties) =
                (Format::Amqp10, self.stamped(sections, &mut scratch.properties));
            let message = Message {
                format,
                exchange,
                routing_key,
                priority,
                ttl_ms,
                properties,
                body,
                ..Message::default()
            };
            return Ok((message, mandatory));
        }
        self.prepare(target, payload, scratch)
    }

    #[inline]
    fn stamped<'a>(&self, sections: &[u8], properties: &'a mut Vec<u8>) -> &'a [u8] {
        properties.clear();
        self.stamp.encode(properties);
        properties.extend_from_slice(sections);
        properties
    }
}

/// The exchange, the routing key, and whether the message is mandatory.
#[inline]
fn route<'a>(
    node: &'a Node,
    subject: impl FnOnce() -> &'a [u8],
) -> Result<(&'a [u8], &'a [u8], bool), Error> {
    let (exchange, routing_key, mandatory) = match node {
        Node::Queue { name, .. } => ("", name.as_bytes(), true),
        Node::Topic { exchange, key, mandatory, .. } => {
            (exchange.as_str(), key.as_deref().map_or_else(subject, str::as_bytes), *mandatory)
        }
    };
    if routing_key.len() > 255 {
        return Err(Condition::InvalidField.because(
            "the subject is longer than the 255 bytes of a routing key; \
             shorten it, or give the address a subtopic",
        ));
    }
    Ok((exchange.as_bytes(), routing_key, mandatory))
}

impl Head<'_> {
    #[inline]
    fn check(&self) -> Result<(), Malformed> {
        for list in [self.header, self.properties] {
            list.fields::<0>()?;
            list.check()?;
        }
        for map in [self.annotations, self.application] {
            if !map.is_map() && !map.is_null() {
                return Err(Malformed::Expected("a map of annotations or application properties"));
            }
            map.check()?;
        }
        Ok(())
    }

    /// A time comes before a delay, as in Artemis. 0 stands for none.
    #[inline]
    fn due(&self) -> Result<Option<Due>, Refusal> {
        const TIME: &str = "x-opt-delivery-time";
        const DELAY: &str = "x-opt-delivery-delay";
        if self.annotations.is_null() {
            return Ok(None);
        }
        let given = |name| {
            self.annotations.get(name).filter(|raw| !raw.is_null() && raw.integer() != Some(0))
        };
        let shown = |raw| super::value(raw).unwrap_or(Value::Null);
        match (given(TIME), given(DELAY)) {
            (Some(time), _) => {
                Due::at(TIME, time.integer().or(time.timestamp()), shown(time)).map(Some)
            }
            (None, Some(delay)) => Due::after(DELAY, delay.integer(), shown(delay)).map(Some),
            (None, None) => Ok(None),
        }
    }

    /// Qpid JMS says in an annotation what kind of destination `to` is.
    fn hint(&self) -> Hint {
        match self.annotations.get("x-opt-jms-dest").and_then(Raw::integer) {
            Some(0) => Hint::Queue,
            Some(1) => Hint::Topic,
            _ => Hint::None,
        }
    }
}
