//! What the address of a source, of a target or of a relayed message stands for.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::{Condition, Error};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Topic {
        exchange: String,
        /// Without one, a receiver gets everything, and a message's subject is its routing key.
        key: Option<String>,
        /// RabbitMQ's senders expect `released` for a message that nobody gets. JMS's would throw.
        mandatory: bool,
        /// The exchange is made if it is missing.
        create: bool,
    },
    Queue {
        name: String,
        /// It is made if it is missing.
        create: bool,
        /// The [`Topic`](Self::Topic) that it is to be bound to, from Artemis's `ADDRESS::QUEUE`.
        topic: Option<Box<Node>>,
    },
}

/// What a JMS client says, with a capability, that a plain name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hint {
    None,
    Topic,
    Queue,
}

impl Node {
    /// `own` is the name of the `MulticastAddress`.
    pub(crate) fn parse(address: &str, hint: Hint, own: &str) -> Result<Self, Error> {
        let node = match address.strip_prefix('/') {
            Some(path) => Self::rabbitmq(path),
            None => Some(Self::plain(address, hint, own)),
        };
        node.filter(Self::fits).ok_or_else(|| {
            Condition::InvalidField.because(format!(
                "use '{own}', '{own}/SUBTOPIC', '/exchanges/EXCHANGE/KEY' or '/queues/QUEUE', \
                 with names of at most 255 bytes; '{address}' is not an address"
            ))
        })
    }

    /// As [`parse`](Self::parse), but a queue that exists keeps a name with `::` in it.
    pub(crate) fn resolve(
        address: &str,
        hint: Hint,
        own: &str,
        has_queue: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        match address.contains("::") && has_queue(address) {
            true => Ok(Self::queue(address, false)),
            false => Self::parse(address, hint, own),
        }
    }

    pub(crate) fn queue(name: impl Into<String>, create: bool) -> Self {
        Self::Queue { name: name.into(), create, topic: None }
    }

    fn fits(&self) -> bool {
        let fits = |name: &String| (1..=255).contains(&name.len());
        match self {
            Self::Topic { exchange, key, .. } => {
                fits(exchange) && key.as_ref().is_none_or(|key| key.len() <= 255)
            }
            Self::Queue { name, topic, .. } => {
                fits(name) && topic.as_deref().is_none_or(Self::fits)
            }
        }
    }

    fn plain(address: &str, hint: Hint, own: &str) -> Self {
        match address.split_once("::") {
            // That is how Artemis spells an ordinary queue in full.
            Some((topic, name)) if topic == name => Self::queue(name, true),
            Some((topic, name)) => Self::Queue {
                name: name.into(),
                create: true,
                topic: Some(Box::new(Self::simple(topic, Hint::Topic, own))),
            },
            None => Self::simple(address, hint, own),
        }
    }

    fn simple(address: &str, hint: Hint, own: &str) -> Self {
        let topic = |exchange: &str, key: Option<&str>| Self::Topic {
            exchange: exchange.to_owned(),
            key: key.map(str::to_owned),
            mandatory: false,
            create: true,
        };
        match (hint, address.strip_prefix(own)) {
            (Hint::Queue, _) => Self::queue(address, true),
            (_, Some("")) => topic(own, None),
            (_, Some(rest)) if rest.starts_with(['/', '.']) => topic(own, Some(&rest[1..])),
            (Hint::Topic, _) => {
                let (exchange, key) = split(address);
                topic(exchange, key)
            }
            (Hint::None, _) => Self::queue(address, false),
        }
    }

    /// Only the plural forms, which came with RabbitMQ 4, are percent-encoded.
    fn rabbitmq(path: &str) -> Option<Self> {
        let topic =
            |exchange, key| Some(Self::Topic { exchange, key, mandatory: true, create: false });
        let (kind, rest) = path.split_once('/')?;
        match (kind, split(rest)) {
            ("exchanges", (name, None)) => topic(decode(name)?, None),
            ("exchanges", (name, Some(key))) => topic(decode(name)?, Some(decode(key)?)),
            ("queues", (name, None)) => Some(Self::queue(decode(name)?, false)),
            ("exchange", (name, key)) => topic(name.to_owned(), key.map(str::to_owned)),
            ("topic", _) => topic("amq.topic".to_owned(), Some(rest.to_owned())),
            ("queue", _) => Some(Self::queue(rest, true)),
            ("amq", ("queue", Some(name))) => Some(Self::queue(name, false)),
            _ => None,
        }
    }
}

fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

pub(crate) fn encode(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, RESERVED)
}

pub(crate) fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

pub(crate) fn of_queue(name: &str) -> String {
    format!("/queues/{}", encode(name))
}

pub(crate) fn of_topic(exchange: &str, key: &str, own: &str) -> String {
    match key {
        "#" if exchange == own => own.to_owned(),
        _ if exchange == own => format!("{own}/{key}"),
        _ => {
            let [exchange, key] = [exchange, key].map(encode);
            format!("/exchanges/{exchange}/{key}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_its_node() {
        let topic = |exchange: &str, key: Option<&str>, mandatory: bool| Node::Topic {
            exchange: exchange.into(),
            key: key.map(Into::into),
            mandatory,
            create: !mandatory,
        };
        let queue = |name: &str, create| Node::queue(name, create);
        for (address, hint, node) in [
            ("prices", Hint::None, topic("prices", None, false)),
            ("prices/eur.*", Hint::None, topic("prices", Some("eur.*"), false)),
            ("prices.eur.#", Hint::Topic, topic("prices", Some("eur.#"), false)),
            ("amq.topic/a", Hint::Topic, topic("amq.topic", Some("a"), false)),
            ("prices2", Hint::None, queue("prices2", false)),
            ("prices", Hint::Queue, queue("prices", true)),
            ("/exchanges/a%2Fb", Hint::None, topic("a/b", None, true)),
            (&of_topic("a/b", "é #", "prices"), Hint::None, topic("a/b", Some("é #"), true)),
            (&of_queue("50% a/b"), Hint::Queue, queue("50% a/b", false)),
            ("/exchange/x/a%20", Hint::None, topic("x", Some("a%20"), true)),
            ("/topic/a.*", Hint::None, topic("amq.topic", Some("a.*"), true)),
            ("/queue/q", Hint::None, queue("q", true)),
            ("q::q", Hint::None, queue("q", true)),
            ("/amq/queue/q", Hint::None, queue("q", false)),
        ] {
            assert_eq!(Node::parse(address, hint, "prices"), Ok(node), "{address}");
        }
        let long = format!("prices/{}", "a".repeat(256));
        for address in ["", "/", "/queues/", "/queues/a/b", "/queues/%FF", "/management", &long] {
            assert!(Node::parse(address, Hint::None, "prices").is_err(), "{address}");
        }
    }
}
