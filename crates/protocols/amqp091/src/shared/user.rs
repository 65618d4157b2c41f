//! Holding a client to its user's rights.

use std::sync::Arc;

use topicmesh_engine::{Message, Refusal, RefusalKind, Request};

use super::REPLY_QUEUE_PREFIX;
use crate::{Action, Rights};

pub struct User {
    pub name: String,
    rights: Arc<dyn Rights>,
    /// The exchange and routing key of the last publish that was allowed.
    allowed: Option<(Vec<u8>, Vec<u8>)>,
}

impl User {
    pub fn new(name: String, rights: Arc<dyn Rights>) -> Self {
        Self { name, rights, allowed: None }
    }

    pub fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        (self.rights, self.allowed) = (rights, None);
    }

    pub fn authorize(&self, action: Action<'_>) -> Result<(), Refusal> {
        if self.rights.allows(action) {
            return Ok(());
        }
        let (attempt, user) = (action.describe(), &self.name);
        let text = format!("{attempt} in vhost '/' refused for user '{user}'");
        Err(Refusal { kind: RefusalKind::AccessRefused, text })
    }

    /// The request with which this user deletes a queue. The engine knows whether it was applied.
    pub fn deletion(&self, name: String, if_unused: bool, if_empty: bool) -> Request {
        match self.rights.allows(Action::AdministerQueue { queue: &name }) {
            true => Request::DeleteQueueAsAdmin { name, if_unused, if_empty },
            false => Request::DeleteQueue { name, if_unused, if_empty },
        }
    }

    #[inline]
    pub fn authorize_publish(&mut self, message: &Message<'_>) -> Result<(), Refusal> {
        let is_repeat = |(exchange, key): &(Vec<u8>, Vec<u8>)| {
            exchange == message.exchange && key == message.routing_key
        };
        if message.extra_keys.is_empty() && self.allowed.as_ref().is_some_and(is_repeat) {
            return Ok(());
        }
        let exchange = &String::from_utf8_lossy(message.exchange);
        for key in message.keys() {
            // Whoever was given a caller's token may answer it.
            if !(exchange.is_empty() && key.starts_with(REPLY_QUEUE_PREFIX.as_bytes())) {
                self.authorize(Action::Publish {
                    exchange,
                    routing_key: &String::from_utf8_lossy(key),
                })?;
            }
        }
        let (exchange, key) = self.allowed.get_or_insert_default();
        message.exchange.clone_into(exchange);
        message.routing_key.clone_into(key);
        Ok(())
    }
}
