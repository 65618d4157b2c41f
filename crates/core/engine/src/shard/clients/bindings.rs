//! Binding and unbinding.

use topicmesh_proto::records::{Bind, Matcher, Unbind, control::Kind};

use super::{
    exchanges::check_not_default,
    requests::{Attempt, Notes, Step, Wait},
};
use crate::{
    Binding, ClientId, Destination, QueueId, Refusal, RefusalKind, Reply,
    router::{Filter, HeaderMatch},
    shard::Shard,
    value,
};

impl Shard {
    pub(crate) fn bind(&mut self, binding: &Binding, notes: &Notes) -> Attempt {
        let bind = self.resolve(binding, Some(notes.client))?;
        let durable = self.outlives_client(&bind);
        let equal = self.tables.router.equal_to(&bind);
        if let Some(&edge) = equal.first() {
            if durable && !self.sees_everyone() {
                return Ok(self.repeat_bind(bind, equal, notes));
            }
            let wait = if durable { Wait::Durable(edge) } else { Wait::NextTurn };
            return Ok(Step::ReplyAfter(wait, Reply::Done));
        }
        self.check_bind(binding, &bind)?;
        // So that a binding which is made while a member is away needs no renewal.
        self.note_parting();
        self.write_topology([Kind::Bind(bind)]);
        Ok(Step::ReplyAfter(self.spread(durable), Reply::Done))
    }

    pub(crate) fn unbind(&mut self, binding: &Binding, client: ClientId) -> Attempt {
        let bind = match self.resolve(binding, Some(client)) {
            Err(Refusal { kind: RefusalKind::NotFound, .. }) => {
                return Ok(Step::Reply(Reply::Done));
            }
            bind => bind?,
        };
        let bindings: Vec<_> =
            self.tables.router.equal_to(&bind).into_iter().map(Into::into).collect();
        if bindings.is_empty() {
            return Ok(Step::Reply(Reply::Done));
        }
        self.write_topology([Kind::Unbind(Unbind { bindings })]);
        self.review_exchanges(vec![binding.source.clone()]);
        Ok(Step::ReplyAfter(self.spread_after_exchanges(self.outlives_client(&bind)), Reply::Done))
    }

    /// The record for a binding. Without a client, no queue counts as locked.
    pub(crate) fn resolve(
        &self,
        binding: &Binding,
        client: Option<ClientId>,
    ) -> Result<Bind, Refusal> {
        check_not_default(&binding.source)?;
        let mut bind = Bind {
            source: binding.source.clone(),
            key: binding.key.clone(),
            arguments: value::table_to_proto(&binding.arguments),
            ..Bind::default()
        };
        match &binding.destination {
            Destination::Queue(name) => {
                let entry = client.map_or_else(
                    || self.queue_named(name),
                    |client| self.usable_queue(name, client),
                );
                bind.to_queue = entry?.id.0;
                bind.last_values =
                    self.config.last_value.is_some() && binding.source == self.config.name;
            }
            Destination::Exchange(name) => {
                check_not_default(name)?;
                bind.to_exchange.clone_from(&self.exchange(name)?.name);
            }
        }
        bind.matcher = self.exchange(&binding.source)?.kind;
        Ok(bind)
    }

    pub(crate) fn check_bind(&self, binding: &Binding, bind: &Bind) -> Result<(), Refusal> {
        if bind.matcher() == Matcher::Headers {
            HeaderMatch::check(&binding.arguments)?;
        }
        Filter::read(&bind.arguments)?;
        let queue = self.tables.queues.get(QueueId(bind.to_queue)).map(|entry| &entry.declaration);
        let allows_durable = self.config.last_value.is_some_and(|settings| settings.allow_durable);
        let text = match queue.filter(|queue| queue.durable && !queue.exclusive) {
            Some(queue) if bind.last_values && !allows_durable => format!(
                "cannot bind durable queue '{}' to last-value exchange '{}': it would keep every update \
                 while nobody consumes; use an exclusive or non-durable queue, or set lastValue.allowDurable",
                queue.name, bind.source
            ),
            // Each queue's place in the default exchange is not one of the user's bindings.
            _ if self.tables.router.len()
                >= self.config.max_bindings + self.tables.queues.len() =>
            {
                format!(
                    "the address has its limit of {} bindings; remove some, or raise limits.maxBindings",
                    self.config.max_bindings
                )
            }
            _ => return Ok(()),
        };
        Err(RefusalKind::PreconditionFailed.because(text))
    }

    fn outlives_client(&self, bind: &Bind) -> bool {
        self.tables.queues.get(QueueId(bind.to_queue)).is_none_or(|entry| entry.owner.is_none())
    }
}
