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
    },
    Queue {
        name: String,
        /// It is made if it is missing.
        create: bool,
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
        let fits = |name: &String| (1..=255).contains(&name.len());
        let node = node.filter(|node| match node {
            Self::Topic { exchange, key, .. } => {
                fits(exchange) && key.as_ref().is_none_or(|key| key.len() <= 255)
            }
            Self::Queue { name, .. } => fits(name),
        });
        node.ok_or_else(|| {
            Condition::InvalidField.because(format!(
                "use '{own}', '{own}/SUBTOPIC', '/exchanges/EXCHANGE/KEY' or '/queues/QUEUE', \
                 with names of at most 255 bytes; '{address}' is not an address"
            ))
        })
    }

    fn plain(address: &str, hint: Hint, own: &str) -> Self {
        let topic = |exchange: &str, key: Option<&str>| Self::Topic {
            exchange: exchange.to_owned(),
            key: key.map(str::to_owned),
            mandatory: false,
        };
        match (hint, address.strip_prefix(own)) {
            (Hint::Queue, _) => Self::Queue { name: address.to_owned(), create: true },
            (_, Some("")) => topic(own, None),
            (_, Some(rest)) if rest.starts_with(['/', '.']) => topic(own, Some(&rest[1..])),
            (Hint::Topic, _) => {
                let (exchange, key) = split(address);
                topic(exchange, key)
            }
            (Hint::None, _) => Self::Queue { name: address.to_owned(), create: false },
        }
    }

    /// Only the plural forms, which came with RabbitMQ 4, are percent-encoded.
    fn rabbitmq(path: &str) -> Option<Self> {
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        let topic = |exchange, key| Some(Self::Topic { exchange, key, mandatory: true });
        let (kind, rest) = path.split_once('/')?;
        match (kind, split(rest)) {
            ("exchanges", (name, None)) => topic(decode(name)?, None),
            ("exchanges", (name, Some(key))) => topic(decode(name)?, Some(decode(key)?)),
            ("queues", (name, None)) => Some(Self::Queue { name: decode(name)?, create: false }),
            ("exchange", (name, key)) => topic(name.to_owned(), key.map(str::to_owned)),
            ("topic", _) => topic("amq.topic".to_owned(), Some(rest.to_owned())),
            ("queue", _) => Some(Self::Queue { name: rest.to_owned(), create: true }),
            ("amq", ("queue", Some(name))) => {
                Some(Self::Queue { name: name.to_owned(), create: false })
            }
            _ => None,
        }
    }
}

fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

pub(crate) fn of_queue(name: &str) -> String {
    format!("/queues/{}", utf8_percent_encode(name, RESERVED))
}

pub(crate) fn of_topic(exchange: &str, key: &str, own: &str) -> String {
    match key {
        "#" if exchange == own => own.to_owned(),
        _ if exchange == own => format!("{own}/{key}"),
        _ => {
            let [exchange, key] = [exchange, key].map(|name| utf8_percent_encode(name, RESERVED));
            format!("/exchanges/{exchange}/{key}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_names_its_node() {
        let topic = |exchange: &str, key: Option<&str>, mandatory| Node::Topic {
            exchange: exchange.into(),
            key: key.map(Into::into),
            mandatory,
        };
        let queue = |name: &str, create| Node::Queue { name: name.into(), create };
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
