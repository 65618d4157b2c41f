//! Policies.

use serde_json::{Value, json};
use topicmesh_admin::rabbitmq;
use topicmesh_engine::{Policy, PolicyInfo, Request, Vhost};

use super::{Answer, Call, Fault, Input, done, listing::Listing, made, ok};
use crate::admin::message::{arguments, table_from_json};

pub async fn read(call: &Call) -> Result<Vec<PolicyInfo>, Fault> {
    let vhost = call.vhost.id;
    call.read(move |shard| Ok(shard.policies(vhost))).await
}

pub async fn list(vhosts: &[Call], mut listing: Listing) -> Answer {
    let mut policies = Vec::new();
    for call in vhosts {
        let wanted = read(call).await?.into_iter().filter(|it| listing.wants(&it.policy.name));
        policies.extend(wanted.map(|it| describe(&call.vhost, &it.policy)));
    }
    listing.respond(policies, Value::clone).await
}

pub async fn show(call: &Call, name: &str) -> Answer {
    let found = read(call).await?.into_iter().find(|it| it.policy.name == name);
    ok(describe(&call.vhost, &found.ok_or_else(|| no_policy(call, name))?.policy))
}

pub async fn set(call: &Call, name: &str, input: Input) -> Answer {
    let policy = policy(rabbitmq::Policy { name: name.into(), ..input.parse(0).await? });
    let is_new = call.count(Request::SetPolicy(policy)).await? > 0;
    call.changed("set policy", name, 1);
    made(is_new)
}

pub fn policy(
    rabbitmq::Policy { name, pattern, apply_to, priority, definition, .. }: rabbitmq::Policy,
) -> Policy {
    Policy { name, pattern, apply_to, priority, definition: table_from_json(definition) }
}

pub async fn delete(call: &Call, name: &str) -> Answer {
    match call.count(Request::DeletePolicy { name: name.into() }).await? {
        0 => return Err(no_policy(call, name)),
        count => call.changed("delete policy", name, count),
    };
    done()
}

fn no_policy(call: &Call, name: &str) -> Fault {
    Fault::not_found(format!("no policy '{name}' in {}", call.vhost))
}

/// As it is in the definitions.
pub fn define(vhost: &Vhost, policy: &Policy) -> Value {
    json!({
        "vhost": *vhost.name,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": arguments(&policy.definition),
        "priority": policy.priority,
    })
}

fn describe(vhost: &Vhost, policy: &Policy) -> Value {
    let (mut described, idle) = (define(vhost, policy), policy.keys_without_effect());
    if !idle.is_empty() {
        described["keys_without_effect"] = idle.into();
    }
    described
}
