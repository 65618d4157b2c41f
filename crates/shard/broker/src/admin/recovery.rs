//! The way out of a halt. These routes need no shard to be ready.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use topicmesh_admin::{BeginRecovery, Recovery, RecoveryPlan, ShowRecovery};
use topicmesh_engine::{Phase, Shard};

use super::{
    Call, Fault, Outcome,
    shards::{self, Question},
};
use crate::Broker;

pub async fn show(call: Call, _: ShowRecovery) -> Outcome<ShowRecovery> {
    call.require_address_admin()?;
    Ok(Recovery { plan: find_plan(call.broker()).await? })
}

pub async fn begin(call: Call, request: BeginRecovery) -> Outcome<BeginRecovery> {
    call.require_address_admin()?;
    let (name, conflict) = (request.plan, |text| Fault::new(StatusCode::CONFLICT, text));
    let Some(plan) = find_plan(call.broker()).await? else {
        return Err(conflict("the address is not halted, so there is nothing to recover".into()));
    };
    if plan.name != name {
        return Err(conflict(format!(
            "the plan is now {}, not {name}; look at it again",
            plan.name
        )));
    }
    // Every shard is told, as it would be by the annotation. One that agrees is enough.
    let answers = shards::ask_all::<()>(call.broker(), Question::Recover { plan: name }).await?;
    answers
        .into_iter()
        .map(|(_, answer)| answer)
        .reduce(Result::or)
        .expect("this shard is asked")?;
    Ok(call.changed("recover", &plan.name, plan.survivors.len() as u64))
}

/// What one shard makes of the address.
#[derive(Serialize, Deserialize)]
pub struct Outlook {
    is_serving: bool,
    plan: Option<RecoveryPlan>,
}

impl Outlook {
    pub fn of(shard: &Shard) -> Self {
        let plan = shard.recovery().map(|plan| {
            let name = plan.name();
            let topicmesh_engine::RecoveryPlan { view, survivors, missing, loss } = plan;
            RecoveryPlan { name, view, survivors, missing, loss }
        });
        Self { is_serving: shard.phase() == Phase::Serving, plan }
    }
}

async fn find_plan(broker: &Broker) -> Result<Option<RecoveryPlan>, Fault> {
    let mut plans = Vec::new();
    for (shard, answer) in shards::ask_all::<Outlook>(broker, Question::Outlook).await? {
        match answer {
            // A shard that has a plan all the same is only cut off from those that serve.
            Ok(Outlook { is_serving: true, .. }) => return Ok(None),
            Ok(Outlook { plan: Some(plan), .. }) => plans.push((shard, plan)),
            Ok(_) | Err(_) => {}
        }
    }
    // A survivor's comes first, since a shard with a new volume knows the least.
    let best = plans.into_iter().min_by_key(|(shard, plan)| !plan.survivors.contains(shard));
    Ok(best.map(|(_, plan)| plan))
}
