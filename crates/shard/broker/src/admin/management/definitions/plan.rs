//! Checking definitions against each other and against what exists, and the requests that make
//! them.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_admin::rabbitmq::{self, Definitions, DestinationType};
use topicmesh_engine::{
    Binding, Destination, ExchangeDeclaration, QueueDeclaration, Request, Shard, Vhost, VhostId,
    check_binding, check_exchange, check_queue, check_same_exchange, check_same_queue,
};
use topicmesh_session::Action;

use crate::admin::{
    Call, Fault,
    call::fresh_names,
    management::{exchanges, policies, queues},
    message::table_from_json,
};

/// Stands for a virtual host that is yet to be made, which has only the exchanges that all have.
const UNMADE: VhostId = VhostId(u64::MAX);

pub struct Step {
    /// As in `queues[3]`.
    pub place: String,
    pub vhost: String,
    pub request: Request,
}

/// What the entries so far would make. Names go with that of their virtual host.
struct Plan<'a> {
    call: &'a Call,
    is_one: bool,
    vhosts: BTreeSet<String>,
    exchanges: BTreeMap<(String, String), ExchangeDeclaration>,
    queues: BTreeMap<(String, String), QueueDeclaration>,
}

/// Gives the steps in stages. Those of one stage do not depend on each other.
pub async fn check(
    call: &Call,
    is_one: bool,
    definitions: Definitions,
) -> Result<Vec<Vec<Step>>, Fault> {
    let Definitions { vhosts, policies, exchanges, queues, bindings, .. } = definitions;
    let mut plan = Plan {
        call,
        is_one,
        vhosts: BTreeSet::new(),
        exchanges: BTreeMap::new(),
        queues: BTreeMap::new(),
    };
    let mut stages: [Vec<Step>; 5] = Default::default();
    for (index, entry) in vhosts.into_iter().filter(|_| !is_one).enumerate() {
        plan.vhosts.insert(entry.name.clone());
        let request = Request::DeclareVhost { name: entry.name.clone() };
        stages[0].push(plan.step("vhosts", index, Ok((entry.name, request)))?);
    }
    for (index, entry) in policies.into_iter().enumerate() {
        stages[1].push(plan.step("policies", index, plan.policy(entry).await)?);
    }
    for (index, entry) in exchanges.into_iter().enumerate() {
        let checked = plan.exchange(entry).await;
        stages[2].push(plan.step("exchanges", index, checked)?);
    }
    for (index, entry) in queues.into_iter().enumerate() {
        let checked = plan.queue(entry).await;
        stages[3].push(plan.step("queues", index, checked)?);
    }
    for (index, entry) in bindings.into_iter().enumerate() {
        stages[4].push(plan.step("bindings", index, plan.binding(entry).await)?);
    }
    Ok(stages.into())
}

/// A request, and the name of its virtual host.
type Checked = Result<(String, Request), Fault>;

impl Plan<'_> {
    fn step(&self, section: &str, index: usize, checked: Checked) -> Result<Step, Fault> {
        let place = format!("{section}[{index}]");
        let authorized = checked.and_then(|(vhost, request)| {
            // Rights go by name, so one that does not exist yet needs no id.
            let call = Call {
                vhost: Vhost { id: UNMADE, name: vhost.as_str().into() },
                ..self.call.clone()
            };
            call.require(Action::AdministerVhost)?;
            call.acting_user(fresh_names()).authorize(request.clone())?;
            Ok((vhost, request))
        });
        match authorized {
            Ok((vhost, request)) => Ok(Step { place, vhost, request }),
            Err(fault) => {
                let text = format!("{place}: {}. Nothing was changed", fault.text);
                Err(if fault.status == 404 {
                    Fault::invalid(text)
                } else {
                    Fault::new(fault.status, text)
                })
            }
        }
    }

    async fn vhost(&self, named: Option<String>) -> Result<String, Fault> {
        let name =
            named.filter(|_| !self.is_one).unwrap_or_else(|| self.call.vhost.name.to_string());
        if !self.vhosts.contains(&name) {
            self.call.enter(&name).await?;
        }
        Ok(name)
    }

    /// What is there now.
    async fn current<T: Send + 'static>(
        &self,
        vhost: &str,
        name: &str,
        look: fn(&Shard, VhostId, &str) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let (vhost, name) = (vhost.to_owned(), name.to_owned());
        self.call
            .read(move |shard| {
                Ok(look(shard, shard.vhost(&vhost).map_or(UNMADE, |it| it.id), &name))
            })
            .await
    }

    async fn exchange_named(
        &self,
        vhost: &str,
        name: &str,
    ) -> Result<Option<ExchangeDeclaration>, Fault> {
        match self.exchanges.get(&(vhost.into(), name.into())) {
            Some(planned) => Ok(Some(planned.clone())),
            None => {
                self.current(vhost, name, |shard, vhost, name| {
                    Some(shard.exchange(vhost, name)?.declaration)
                })
                .await
            }
        }
    }

    async fn queue_named(
        &self,
        vhost: &str,
        name: &str,
    ) -> Result<Option<QueueDeclaration>, Fault> {
        let queue = match self.queues.get(&(vhost.into(), name.into())) {
            Some(planned) => Some(planned.clone()),
            None => {
                self.current(vhost, name, |shard, vhost, name| {
                    shard.declaration(vhost, name).cloned()
                })
                .await?
            }
        };
        match queue {
            Some(queue) if queue.exclusive => {
                Err(Fault::invalid(format!("a connection has queue '{name}' exclusively")))
            }
            queue => Ok(queue),
        }
    }

    async fn policy(&self, entry: rabbitmq::Policy) -> Checked {
        let (vhost, policy) = (self.vhost(entry.vhost.clone()).await?, policies::policy(entry));
        policy.check()?;
        let look = |shard: &Shard, vhost, name: &str| {
            shard.policies(vhost).into_iter().find(|it| it.policy.name == name)
        };
        if self
            .current(&vhost, &policy.name, look)
            .await?
            .is_some_and(|it| it.is_applied && it.policy != policy)
        {
            return Err(Fault::invalid(format!(
                "policy '{}' belongs to spec.policies; change it there",
                policy.name
            )));
        }
        Ok((vhost, Request::SetPolicy(policy)))
    }

    async fn exchange(&mut self, entry: rabbitmq::Exchange) -> Checked {
        let (vhost, exchange) =
            (self.vhost(entry.vhost.clone()).await?, exchanges::declaration(entry));
        check_exchange(&exchange, &vhost)?;
        match self.exchange_named(&vhost, &exchange.name).await? {
            Some(current) => check_same_exchange(&current, &exchange, &vhost)?,
            None if exchange.name.starts_with("amq.") => {
                return Err(Fault::invalid(format!(
                    "exchange name '{}' contains reserved prefix 'amq.*'",
                    exchange.name
                )));
            }
            None => {}
        }
        self.exchanges.insert((vhost.clone(), exchange.name.clone()), exchange.clone());
        Ok((vhost, Request::DeclareExchange(exchange)))
    }

    async fn queue(&mut self, entry: rabbitmq::Queue) -> Checked {
        let (vhost, queue) = (self.vhost(entry.vhost.clone()).await?, queues::declaration(entry)?);
        check_queue(&queue, &vhost)?;
        if let Some(current) = self.queue_named(&vhost, &queue.name).await? {
            check_same_queue(&current, &queue, &vhost)?;
        }
        self.queues.insert((vhost.clone(), queue.name.clone()), queue.clone());
        Ok((vhost, Request::DeclareQueue(queue)))
    }

    async fn binding(&self, entry: rabbitmq::Binding) -> Checked {
        let rabbitmq::Binding {
            vhost,
            source,
            destination: name,
            destination_type,
            routing_key: key,
            arguments,
        } = entry;
        let (vhost, arguments) = (self.vhost(vhost).await?, table_from_json(arguments));
        let missing = |kind, name: &str| {
            Fault::invalid(format!("no {kind} '{name}' in vhost '{vhost}' to bind"))
        };
        let from = self.exchange_named(&vhost, &source).await?.filter(|_| !source.is_empty());
        check_binding(
            topicmesh_engine::routing_kind(&from.ok_or_else(|| missing("exchange", &source))?),
            &key,
            &arguments,
        )?;
        let destination = match destination_type {
            DestinationType::Queue => self
                .queue_named(&vhost, &name)
                .await?
                .map(|it| Destination::Queue(it.name))
                .ok_or_else(|| missing("queue", &name))?,
            DestinationType::Exchange => {
                let to = self.exchange_named(&vhost, &name).await?.filter(|_| !name.is_empty());
                Destination::Exchange(to.ok_or_else(|| missing("exchange", &name))?.name)
            }
        };
        Ok((vhost, Request::Bind(Binding { source, destination, key, arguments })))
    }
}
