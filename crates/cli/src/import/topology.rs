//! RabbitMQ's virtual hosts, policies, exchanges, queues and bindings as parts of manifests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use topicmesh_admin::rabbitmq::{self, Definitions, DestinationType};
use topicmesh_engine::Policy;
use topicmesh_resources::{
    Arguments, Binding, DurableSubscription, ExchangeSpec, PolicySpec, ROOT_VHOST, SubscriptionSpec,
};
use topicmesh_subscriptions::{QueueKey, declared_name};

use super::report::{Report, named};
use crate::validate::{
    definitions::{self, EXCHANGE_ARGUMENTS, predeclared},
    subscriptions,
};

/// As many as one resource may list.
const MOST_BINDINGS: usize = 1000;

/// A virtual host's name, and a name in it.
type Key = (String, String);

#[derive(Default)]
pub struct Topology<'a> {
    address: &'a str,
    /// The virtual host of the entries that name none.
    unnamed: &'a str,
    pub vhosts: BTreeSet<String>,
    pub policies: Vec<PolicySpec>,
    pub exchanges: BTreeMap<Key, ExchangeSpec>,
    queues: BTreeMap<Key, SubscriptionSpec>,
    /// Their bindings go with them, and need no remark of their own.
    queues_left_out: BTreeSet<Key>,
}

impl<'a> Topology<'a> {
    pub fn carry(
        all: &Definitions,
        address: &'a str,
        unnamed: &'a str,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let mut topology = Self { address, unnamed, ..Self::default() };
        for vhost in &all.vhosts {
            topology.vhosts.insert(vhost.name.clone());
            let kind = vhost
                .default_queue_type
                .as_deref()
                .or(vhost.metadata["default_queue_type"].as_str());
            if kind.is_some_and(|kind| matches!(kind, "quorum" | "stream")) {
                report.differs(
                    format!("the default queue type of {:?}", vhost.name),
                    "a new queue without x-queue-type is replicated too, but counts as \
                     classic, so `quorum_queues` policies miss it",
                );
            }
            if vhost.limits.as_object().is_some_and(|it| !it.is_empty())
                || vhost.limits.get(0).is_some()
            {
                report.left_out(
                    format!("the limits of {:?}", vhost.name),
                    "limits are for the whole address, in spec.limits",
                );
            }
        }
        all.policies.iter().for_each(|entry| topology.add_policy(entry, report));
        for (i, entry) in all.exchanges.iter().enumerate() {
            topology.add_exchange(i, entry, report)?;
        }
        for (i, entry) in all.queues.iter().enumerate() {
            topology.add_queue(i, entry, report)?;
        }
        let bindings =
            all.bindings.iter().filter(|entry| topology.add_binding(entry, report)).count();
        report.count("queues", topology.queues.len());
        report.count("exchanges", topology.exchanges.len());
        report.count("bindings", bindings);
        report.count("policies", topology.policies.len());
        Ok(topology)
    }

    /// Each resource's name and spec. A queue with many bindings takes several.
    pub fn subscriptions(&self) -> impl Iterator<Item = (String, SubscriptionSpec)> {
        self.queues.iter().flat_map(|((vhost, queue), spec)| {
            let first = declared_name(self.address, &QueueKey::new(vhost, queue));
            let parts = spec.bindings.len().div_ceil(MOST_BINDINGS).max(1);
            (0..parts).map(move |part| {
                let bindings = spec.bindings.iter().skip(part * MOST_BINDINGS).take(MOST_BINDINGS);
                let name = if part == 0 { first.clone() } else { format!("{first}-{}", part + 1) };
                (name, SubscriptionSpec { bindings: bindings.cloned().collect(), ..spec.clone() })
            })
        })
    }

    fn vhost(&mut self, named: Option<&String>) -> String {
        let name = named.map_or(self.unnamed, String::as_str).to_owned();
        self.vhosts.insert(name.clone());
        name
    }

    fn add_policy(&mut self, entry: &rabbitmq::Policy, report: &mut Report) {
        let rabbitmq::Policy { name, vhost, pattern, apply_to, priority, mut definition } =
            entry.clone();
        let virtual_host = self.vhost(vhost.as_ref());
        let what = named("the policy", &name, &virtual_host);
        if apply_to == "streams" {
            return report.left_out(what, "there are no streams");
        }
        // One that is left with no key is still carried, since it keeps lower ones from applying.
        keep_known(&mut definition, Policy::is_known, &what, "it is not supported", report);
        let spec = PolicySpec { name, virtual_host, pattern, apply_to, priority, definition };
        let policy = definitions::policy(&spec);
        if let Err(refusal) = policy.check() {
            return report.left_out(what, &refusal.text);
        }
        let idle = policy.keys_without_effect().join(", ");
        if !idle.is_empty() {
            report.differs(
                what,
                &format!("every queue is on every shard, so these have no effect: {idle}"),
            );
        }
        self.policies.push(spec);
    }

    fn add_exchange(
        &mut self,
        index: usize,
        entry: &rabbitmq::Exchange,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let rabbitmq::Exchange { name, vhost, kind, durable, auto_delete, internal, arguments } =
            entry.clone();
        let virtual_host = self.vhost(vhost.as_ref());
        let (what, key) =
            (named("the exchange", &name, &virtual_host), (virtual_host.clone(), name.clone()));
        let mut spec = ExchangeSpec {
            name,
            virtual_host,
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
            bindings: Vec::new(),
        };
        match definitions::check_declaration(&spec, self.address) {
            Err(_) if spec.name == self.address => bail!(
                "{what} is not like the topic exchange that an address of that name has; choose \
                 another --name"
            ),
            Err(why) => report.left_out(what, &why),
            Ok(()) => {
                keep_known(
                    &mut spec.arguments,
                    |name| EXCHANGE_ARGUMENTS.contains(&name),
                    &what,
                    "it would have no effect",
                    report,
                );
                let earlier = self.exchanges.insert(key, spec.clone());
                ensure!(
                    earlier.is_none_or(|it| it == spec),
                    "exchanges[{index}]: {what} is defined twice, differently; remove one"
                );
            }
        }
        Ok(())
    }

    fn add_queue(
        &mut self,
        index: usize,
        entry: &rabbitmq::Queue,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let rabbitmq::Queue { name, vhost, durable, auto_delete, arguments, .. } = entry.clone();
        let vhost = self.vhost(vhost.as_ref());
        let (what, key) = (named("the queue", &name, &vhost), (vhost.clone(), name.clone()));
        let virtual_host = Some(vhost).filter(|name| name != ROOT_VHOST);
        let mut spec = SubscriptionSpec {
            address: self.address.into(),
            virtual_host,
            queue: Some(name),
            durable,
            auto_delete,
            arguments,
            bindings: Vec::new(),
        };
        if let Err(why) = check_queue(&spec) {
            self.queues_left_out.insert(key);
            report.left_out(format!("{what}, with its bindings"), &why);
            return Ok(());
        }
        if spec.arguments.contains_key("x-expires") {
            report.differs(
                what.clone(),
                "its x-expires counts from the apply, so it goes, with its messages, unless \
                 a consumer comes in time",
            );
        }
        keep_known(
            &mut spec.arguments,
            subscriptions::is_known,
            &what,
            "it would have no effect",
            report,
        );
        let earlier = self.queues.insert(key, spec.clone());
        ensure!(
            earlier.is_none_or(|it| it == spec),
            "queues[{index}]: {what} is defined twice, differently; remove one"
        );
        Ok(())
    }

    /// Whether it is carried.
    fn add_binding(&mut self, entry: &rabbitmq::Binding, report: &mut Report) -> bool {
        let to = (self.vhost(entry.vhost.as_ref()), entry.destination.clone());
        let is_to_queue = entry.destination_type == DestinationType::Queue;
        // Every queue has its binding to the default exchange.
        if is_to_queue && (entry.source.is_empty() || self.queues_left_out.contains(&to)) {
            return false;
        }
        let what = named(
            &format!("the binding {:?} from {:?} to", entry.routing_key, entry.source),
            &to.1,
            &to.0,
        );
        let added = self.binding(entry, &to.0, &what, report).and_then(|binding| {
            self.bindings_of(to, is_to_queue).map(|bindings| bindings.push(binding))
        });
        added.map_err(|why| report.left_out(what, &why)).is_ok()
    }

    fn binding(
        &self,
        entry: &rabbitmq::Binding,
        vhost: &str,
        what: &str,
        report: &mut Report,
    ) -> Result<Binding, String> {
        let listed =
            || Some(self.exchanges.get(&(vhost.into(), entry.source.clone()))?.routing_kind());
        let kind = predeclared(&entry.source, self.address)
            .or_else(listed)
            .ok_or("its exchange is not carried")?;
        let mut arguments = entry.arguments.clone();
        let counts_x = arguments
            .get("x-match")
            .and_then(|it| it.as_str())
            .is_some_and(|it| it.ends_with("with-x"));
        let is_used = |name: &str| {
            kind == "headers" && (name == "x-match" || counts_x || !name.starts_with("x-"))
        };
        keep_known(&mut arguments, is_used, what, "RabbitMQ's exchange ignores it too", report);
        for value in arguments.values_mut().filter(|value| value.is_null()) {
            *value = serde_json::json!({"amqpNull": true});
        }
        let binding = Binding {
            exchange: Some(entry.source.clone()),
            routing_key: entry.routing_key.clone(),
            arguments,
        };
        subscriptions::check_binding(&binding, self.address, Some(kind), "it is refused")
            .map(|()| binding)
    }

    fn bindings_of(&mut self, key: Key, is_queue: bool) -> Result<&mut Vec<Binding>, String> {
        if is_queue {
            return Ok(&mut self
                .queues
                .get_mut(&key)
                .ok_or("the file does not define its queue")?
                .bindings);
        }
        if let Some(kind) = predeclared(&key.1, self.address) {
            let (virtual_host, name) = key.clone();
            let spec = ExchangeSpec {
                name,
                virtual_host,
                kind: kind.into(),
                durable: true,
                auto_delete: false,
                internal: false,
                arguments: Arguments::new(),
                bindings: Vec::new(),
            };
            self.exchanges.entry(key.clone()).or_insert(spec);
        }
        let bindings =
            &mut self.exchanges.get_mut(&key).ok_or("its destination is not carried")?.bindings;
        match bindings.len() < MOST_BINDINGS {
            true => Ok(bindings),
            false => {
                Err(format!("an exchange may list {MOST_BINDINGS}; have a client make the rest"))
            }
        }
    }
}

fn check_queue(spec: &SubscriptionSpec) -> Result<(), String> {
    if spec.auto_delete || spec.queue.as_ref().is_some_and(|name| name.starts_with("amq.")) {
        return Err("it lasts only as long as its clients, which declare it".into());
    } else if spec.arguments.get("x-queue-type").is_some_and(|kind| kind == "stream") {
        return Err("there are no streams; give each of its readers a queue".into());
    }
    subscriptions::check_declaration(&DurableSubscription::new("", spec.clone()))
}

fn keep_known(
    arguments: &mut Arguments,
    is_known: impl Fn(&str) -> bool,
    what: &str,
    why: &str,
    report: &mut Report,
) {
    for (name, _) in arguments.extract_if(.., |name, _| !is_known(name)) {
        report.left_out(format!("{name:?} of {what}"), why);
    }
}
