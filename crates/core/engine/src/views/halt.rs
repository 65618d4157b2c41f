//! Noticing that the shards in reach cannot go on by themselves, and being told to go on anyway.

use std::fmt;

use topicmesh_proto::v1::{self, View};

use super::{
    founding::{last_view, survivors, unanswered},
    reports::Reports,
};
use crate::{Now, Refusal, RefusalKind, base::Base, cluster::name_of};

/// Shards that start together meet within this time.
const HALTED_MS: u64 = 5000;
/// How long an order to recover stands, if no view comes of it.
const ORDER_MS: u64 = 60_000;
const FROM: &str = "-from-";

/// What `recover` would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecoveryPlan {
    /// The name of the view in which the address is halted.
    pub view: String,
    /// The shards in reach that hold anything.
    pub survivors: Vec<u32>,
    /// The shards that the address waits for. Another volume may be in the place of one.
    pub missing: Vec<u32>,
    /// What may be lost, in plain words.
    pub loss: String,
}

impl RecoveryPlan {
    /// What an order to recover must quote. It names the survivors, so that the order lapses if one
    /// of them drops out of reach before it is carried out.
    pub fn name(&self) -> String {
        let survivors: Vec<_> = self.survivors.iter().map(u32::to_string).collect();
        let survivors = if survivors.is_empty() { "none".into() } else { survivors.join(".") };
        format!("{}{FROM}{survivors}", self.view)
    }
}

/// Whether this is the name of a plan to go on from that view.
pub(super) fn is_plan_for(view: &View, name: &str) -> bool {
    name.split_once(FROM).is_some_and(|(halted, _)| halted == name_of(view.lineage, view.epoch))
}

#[derive(Default)]
pub(super) struct Halt {
    /// With since when it has had that name.
    plan: Option<(RecoveryPlan, u64)>,
    /// Until when this shard's own order stands.
    ordered_until_ms: u64,
    /// The annotation has the order.
    is_told: bool,
}

impl Halt {
    pub fn note(&mut self, stored: Option<&v1::Views>, reports: &Reports<'_>, base: &Base) {
        let (before, now_ms) = (self.plan.take(), base.now.steady_ms);
        let plan = stored.and_then(|stored| plan(stored, reports, base));
        let before =
            before.filter(|(old, _)| plan.as_ref().is_some_and(|new| new.name() == old.name()));
        if before.is_none() {
            self.ordered_until_ms = 0;
        }
        self.is_told =
            plan.as_ref().is_some_and(|it| it.name() == base.cluster.registry().recover());
        self.plan = plan.map(|plan| (plan, before.map_or(now_ms, |(_, since_ms)| since_ms)));
    }

    pub fn plan(&self, now: Now) -> Option<&RecoveryPlan> {
        let (plan, since_ms) = self.plan.as_ref()?;
        (since_ms + HALTED_MS <= now.steady_ms).then_some(plan)
    }

    pub fn is_forced(&self, now: Now) -> bool {
        self.plan(now).is_some() && (self.is_told || now.steady_ms < self.ordered_until_ms)
    }

    pub fn recover(&mut self, name: &str, now: Now) -> Result<(), Refusal> {
        let text = match self.plan(now) {
            None => "the address is not halted, so there is nothing to recover from".into(),
            Some(plan) if plan.name() != name => {
                format!("the plan is now {}, not {name}; look at it again", plan.name())
            }
            Some(plan) => {
                tracing::warn!(name, missing = ?plan.missing, "going on without the missing shards");
                self.ordered_until_ms = now.steady_ms + ORDER_MS;
                return Ok(());
            }
        };
        Err(RefusalKind::PreconditionFailed.because(text))
    }
}

/// `None` if the shards in reach can go on, or are a new address that waits for the rest.
fn plan(stored: &v1::Views, reports: &Reports<'_>, base: &Base) -> Option<RecoveryPlan> {
    let survivors = survivors(reports, base).into_iter().filter(|report| report.has_data());
    let mut survivors: Vec<_> = survivors.map(|report| report.member.ordinal).collect();
    let has_data = !survivors.is_empty();
    let Some(view) = last_view(reports, base) else {
        let missing = unanswered(reports, base);
        let loss = "Messages that only the missing shards hold will be lost".into();
        let plan = RecoveryPlan { view: name_of(0, 0), survivors, missing, loss };
        return Some(plan).filter(|plan| has_data && !plan.missing.is_empty());
    };
    let present = |member: &v1::Member| reports.of(*member).filter(|report| report.is_in(view));
    let can_go_on = match stored.active.as_ref().is_some_and(|active| active.id == view.id) {
        true => reports.meet_every_majority(view, &view.members),
        false => {
            let steady =
                view.members.iter().filter_map(present).filter(|it| it.stance.promise.is_none());
            2 * steady.count() > view.members.len()
        }
    };
    let missing = view.members.iter().filter(|member| present(member).is_none());
    let missing: Vec<_> = missing.map(|member| member.ordinal).collect();
    // A new volume in a missing one's place may have copied a member meanwhile.
    if survivors.iter().any(|ordinal| !missing.contains(ordinal)) {
        survivors.retain(|ordinal| !missing.contains(ordinal));
    }
    let (name, loss) = (name_of(view.lineage, view.epoch), loss(view, &missing, has_data).into());
    (!can_go_on).then_some(RecoveryPlan { view: name, survivors, missing, loss })
}

fn loss(view: &View, missing: &[u32], has_data: bool) -> &'static str {
    let confirming = (view.members.len() / 2 + 1).max(view.copies as usize);
    match missing.len() {
        _ if !has_data => "Every message, queue and binding will be lost",
        count if count < confirming.min(view.members.len()) => {
            "No message that was confirmed in this view will be lost, but some may be delivered again"
        }
        _ => {
            "Confirmed messages, queues and bindings that only the missing shards hold will be lost, \
             and some messages may be delivered again"
        }
    }
}

impl fmt::Display for RecoveryPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { missing, loss, .. }, name) = (self, self.name());
        let missing: Vec<_> = missing.iter().map(|ordinal| format!("shard {ordinal}")).collect();
        match missing.join(" and of ") {
            all if all.is_empty() => {
                write!(f, "the shards cannot tell which view was the last. To go on,")
            }
            all => write!(f, "the address waits for the volume of {all}. If that wait is in vain,"),
        }?;
        write!(
            f,
            " run `topicmesh recover`, or annotate the address with topicmesh.io/recover={name}. {loss}"
        )
    }
}
