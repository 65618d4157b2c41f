//! Which rights each request and each publish needs.

use std::sync::Arc;

use topicmesh_engine::{Destination, Message, Refusal, RefusalKind, Request, Table, Value, Vhost};

use super::{Action, Authorized, Names, REPLY_QUEUE_PREFIX, Rights};

/// Somebody who has logged in, on one connection or for one admin request.
pub struct User {
    name: String,
    rights: Arc<dyn Rights>,
    /// Whose names the user's requests and messages mean.
    vhost: Vhost,
    /// Makes up the names of the user's private queues, which need no right.
    pub names: Names,
    /// The exchange and routing key of the last publish that was allowed.
    allowed: Option<(Vec<u8>, Vec<u8>)>,
}

impl User {
    pub fn new(name: String, rights: Arc<dyn Rights>, names: Names) -> Self {
        Self { name, rights, vhost: Vhost::root().clone(), names, allowed: None }
    }

    /// A user starts in `/`. Each right is checked in the virtual host that it is in.
    pub fn within(mut self, vhost: Vhost) -> Self {
        self.enter(vhost);
        self
    }

    pub(crate) fn enter(&mut self, vhost: Vhost) {
        (self.vhost, self.allowed) = (vhost, None);
    }

    /// Asked before the virtual host is looked for, so that a refusal does not tell whether it
    /// exists.
    pub fn may_enter(&self, vhost: &str) -> Result<(), Refusal> {
        if self.rights.allows(vhost, Action::Enter) {
            return Ok(());
        }
        let text = format!(
            "access to vhost '{vhost}' refused for user '{}'; grant it in spec.users",
            self.name
        );
        Err(Refusal { kind: RefusalKind::AccessRefused, text })
    }

    #[inline]
    pub fn vhost(&self) -> &Vhost {
        &self.vhost
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        (self.rights, self.allowed) = (rights, None);
    }

    pub fn authorize(&self, request: Request) -> Result<Authorized<Request>, Refusal> {
        self.check_request(&request).map(|()| Authorized(request))
    }

    /// Also puts the message in the user's virtual host.
    #[inline]
    pub fn authorize_publish<'a, 'm>(
        &mut self,
        message: &'a mut Message<'m>,
    ) -> Result<Authorized<&'a Message<'m>>, Refusal> {
        message.vhost = self.vhost.id;
        let is_repeat = |(exchange, key): &(Vec<u8>, Vec<u8>)| {
            exchange == message.exchange && key == message.routing_key
        };
        if !(message.extra_keys.is_empty() && self.allowed.as_ref().is_some_and(is_repeat)) {
            self.check_publish(message)?;
        }
        Ok(Authorized(message))
    }

    /// The request with which this user deletes a queue. Only the queue's administrator may delete
    /// one that was applied as a resource, and the engine knows which those are.
    pub fn deletion(&self, name: String, if_unused: bool, if_empty: bool) -> Request {
        match self.rights.allows(&self.vhost.name, Action::AdministerQueue { queue: &name }) {
            true => Request::DeleteQueueAsAdmin { name, if_unused, if_empty },
            false => Request::DeleteQueue { name, if_unused, if_empty },
        }
    }

    /// Checks one right where there is no request to authorize, as for a consumer that is running.
    pub fn require(&self, action: Action<'_>) -> Result<(), Refusal> {
        match action {
            Action::UseQueue { queue } if self.names.is_own(queue) => Ok(()),
            _ => self.require_granted(action),
        }
    }

    /// As [`require`](Self::require), with no exception for private queues.
    fn require_granted(&self, action: Action<'_>) -> Result<(), Refusal> {
        self.require_in(&self.vhost.name, action)
    }

    fn require_in(&self, vhost: &str, action: Action<'_>) -> Result<(), Refusal> {
        if self.rights.allows(vhost, action) {
            Ok(())
        } else {
            Err(self.refusal(&action.describe(), vhost))
        }
    }

    /// The match has no catch-all, so a new kind of request cannot be sent until it is listed here.
    fn check_request(&self, request: &Request) -> Result<(), Refusal> {
        match request {
            Request::DeclareQueue(declaration) => {
                let action = Action::UseQueue { queue: &declaration.name };
                // A queue that outlives the connection is not private, whoever named it.
                match declaration.exclusive {
                    true => self.require(action)?,
                    false => self.require_granted(action)?,
                }
                let argument = |name| text(&declaration.arguments, name);
                self.require_onward(
                    argument("x-dead-letter-exchange"),
                    argument("x-dead-letter-routing-key"),
                )
            }
            Request::Consume { queue, .. }
            | Request::Get { queue, .. }
            | Request::PurgeQueue { name: queue }
            | Request::DeleteQueue { name: queue, .. } => self.require(Action::UseQueue { queue }),
            Request::DeleteQueueAsAdmin { name: queue, .. } => {
                self.require(Action::UseQueue { queue })?;
                self.require(Action::AdministerQueue { queue })
            }
            Request::DeclareExchange(declaration) => {
                self.require(Action::DeclareExchange { exchange: &declaration.name })?;
                self.require_onward(text(&declaration.arguments, "alternate-exchange"), None)
            }
            Request::DeleteExchange { name, .. } => {
                self.require(Action::AlterExchange { exchange: name })
            }
            Request::Bind(binding) | Request::Unbind(binding) => {
                self.require(match &binding.destination {
                    Destination::Queue(queue) => Action::UseQueue { queue },
                    Destination::Exchange(exchange) => Action::AlterExchange { exchange },
                })?;
                self.require(Action::Bind { exchange: &binding.source, key: &binding.key })
            }
            Request::Redrive { queue, to, .. } => [queue]
                .into_iter()
                .chain(to)
                .try_for_each(|queue| self.require(Action::AdministerQueue { queue })),
            Request::Move { queue, to, .. } => [queue, to]
                .into_iter()
                .try_for_each(|queue| self.require(Action::AdministerQueue { queue })),
            Request::Rewind(rewind) | Request::ForecastRewind(rewind) => {
                self.require(Action::AdministerQueue { queue: &rewind.queue })?;
                rewind.bindings.iter().try_for_each(|it| {
                    self.require(Action::Bind { exchange: &it.source, key: &it.key })
                })
            }
            Request::PurgeDelayed { name: queue }
            | Request::FailGroup { queue, .. }
            | Request::PurgeDeadLetters { queue, .. }
            | Request::ListGroups { queue, .. } => self.require(Action::AdministerQueue { queue }),
            Request::RemoveLastValues { .. } => self.require(Action::AdministerLastValues),
            Request::Compact => self.require(Action::AdministerAddress),
            Request::DeclareVhost { name } | Request::DeleteVhost { name } => {
                self.require(Action::AdministerAddress)?;
                self.require_in(name, Action::AdministerVhost)
            }
            Request::SetPolicy(_) | Request::DeletePolicy { .. } => {
                self.require(Action::AdministerVhost)
            }
            Request::InspectQueue { .. }
            | Request::InspectExchange { .. }
            | Request::Cancel(_)
            | Request::Drain(_)
            | Request::CatchUp
            | Request::Revoke(_)
            | Request::Flush => Ok(()),
            // Its messages are encoded by now. `Uncommitted` has each one checked as it is added.
            Request::Commit(_) => {
                Err(self.refusal("committing unchecked messages", &self.vhost.name))
            }
        }
    }

    fn check_publish(&mut self, message: &Message<'_>) -> Result<(), Refusal> {
        let exchange = &String::from_utf8_lossy(message.exchange);
        for key in message.keys() {
            // Whoever was given the name of a reply queue may send to it.
            if !(exchange.is_empty() && key.starts_with(REPLY_QUEUE_PREFIX.as_bytes())) {
                let routing_key = &String::from_utf8_lossy(key);
                self.require(Action::Publish { exchange, routing_key })?;
            }
        }
        let (exchange, key) = self.allowed.get_or_insert_default();
        message.exchange.clone_into(exchange);
        message.routing_key.clone_into(key);
        Ok(())
    }

    /// Naming a dead-letter or alternate exchange is a way to publish to it.
    fn require_onward(&self, exchange: Option<&str>, key: Option<&str>) -> Result<(), Refusal> {
        let Some(exchange) = exchange else { return Ok(()) };
        self.require(Action::Publish { exchange, routing_key: key.unwrap_or("#") })
    }

    #[cold]
    fn refusal(&self, attempt: &str, vhost: &str) -> Refusal {
        let text = format!("{attempt} in vhost '{vhost}' refused for user '{}'", self.name);
        Refusal { kind: RefusalKind::AccessRefused, text }
    }
}

fn text<'a>(arguments: &'a Table, name: &str) -> Option<&'a str> {
    match arguments.get(name)? {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_engine::{QueueDeclaration, Transaction};

    use super::*;
    use crate::AllRights;

    struct NoRights;

    impl Rights for NoRights {
        fn allows(&self, _: &str, _: Action<'_>) -> bool {
            false
        }
    }

    fn user(rights: impl Rights + 'static) -> User {
        User::new("ann".into(), Arc::new(rights), Names::new(7))
    }

    #[test]
    fn only_an_exclusive_queue_that_the_connection_named_needs_no_right() {
        let mut user = user(NoRights);
        let own = user.names.next(Names::QUEUE_PREFIX);
        let other = Names::new(8).next(Names::QUEUE_PREFIX);
        let may_declare = |name: &str, exclusive| {
            let queue = QueueDeclaration { name: name.into(), exclusive, ..Default::default() };
            user.authorize(Request::DeclareQueue(queue)).is_ok()
        };
        assert!(may_declare(&own, true));
        assert!(!may_declare(&own, false) && !may_declare(&other, true));
    }

    #[test]
    fn a_transaction_cannot_carry_messages_past_the_check() {
        assert!(user(AllRights).authorize(Request::Commit(Transaction::default())).is_err());
    }

    #[test]
    fn a_repeated_publish_is_checked_again_under_new_rights() {
        let (mut user, mut message) = (user(AllRights), Message::default());
        assert!(user.authorize_publish(&mut message).is_ok());
        user.set_rights(Arc::new(NoRights));
        assert!(user.authorize_publish(&mut message).is_err());
    }
}
