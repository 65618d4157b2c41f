//! Scaling and rolling, as a pure function from what is there to the next step.
//!
//! The only memory is the target in the address's status: how many shards should be members now.
//! The shards do the joining and draining themselves. To remove one, the operator
//!
//! 1. lowers the target by one, once the shards that will stay are ready;
//! 2. keeps the pod for as long as it is a member;
//! 3. deletes the claim once the pod is gone.

pub mod observed;
#[cfg(test)]
mod tests;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_resources::{Draining, names};

use self::observed::Shard;

#[derive(Clone, Debug)]
pub struct State<'a> {
    pub name: &'a str,
    /// `spec.shards`.
    pub wanted: u32,
    pub copies: u32,
    /// Follows `wanted`: up at once, and down by one shard at a time.
    pub target_members: u32,
    /// Absent until the shards have founded the address, or have put back what was lost.
    pub members: Option<BTreeSet<u32>>,
    pub draining: Option<&'a Draining>,
    pub shards: BTreeMap<u32, Shard>,
    /// The ordinals that have a claim, and whether it is being deleted.
    pub claims: BTreeMap<u32, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    SetTargetMembers(u32),
    Restart(u32),
    DeleteClaim(u32),
}

/// What is going on, as the `Ready` condition tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub reason: &'static str,
    pub message: String,
    pub outlook: Outlook,
    pub step: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// The address is all that its spec says.
    Settled,
    /// It is a matter of time.
    Underway,
    /// It needs somebody's attention.
    Stuck,
}

impl Progress {
    pub fn underway(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), outlook: Outlook::Underway, step: None }
    }

    pub fn stuck(reason: &'static str, message: impl Into<String>) -> Self {
        Self { outlook: Outlook::Stuck, ..Self::underway(reason, message) }
    }

    fn settled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { outlook: Outlook::Settled, ..Self::underway(reason, message) }
    }

    pub fn is_settled(&self) -> bool {
        self.outlook == Outlook::Settled
    }

    pub fn then(self, step: Step) -> Self {
        Self { step: Some(step), ..self }
    }
}

impl State<'_> {
    /// The target of an address that has none yet. Volumes from an earlier address of this name
    /// start alone: empty shards beside them might found a new address first.
    pub fn first_target_members(&self) -> u32 {
        let mut kept = self.claims.iter().filter(|(_, going)| !**going);
        kept.next_back().map_or(self.wanted, |(last, _)| last + 1)
    }

    /// A member keeps its pod whatever the target says, since it needs one to drain.
    pub fn replicas(&self) -> u32 {
        let last_member = self.members.as_ref().and_then(BTreeSet::last);
        if self.wanted == 0 {
            0
        } else {
            self.target_members.max(last_member.map_or(0, |last| last + 1))
        }
    }

    pub fn next(&self) -> Progress {
        if self.wanted == 0 {
            return match self.shards.len() {
                0 => Progress::settled("Parked", "no shard runs, and the volumes are kept"),
                left => Progress::underway("Parking", format!("waiting for {left} shards to stop")),
            };
        }
        let count = self.target_members;
        let ready = || Progress::settled("Ready", format!("{count} of {count} shards are in sync"));
        self.clear_away()
            .or_else(|| self.grow())
            .or_else(|| self.roll())
            .or_else(|| self.await_drain())
            .or_else(|| self.shrink())
            .or_else(|| self.await_ready(count, "ShardsNotReady"))
            .unwrap_or_else(ready)
    }

    /// What a shard that has left leaves behind must go before its place is filled again.
    fn clear_away(&self) -> Option<Progress> {
        self.members.as_ref()?;
        if let Some((&ordinal, _)) = self.shards.range(self.replicas()..).next_back() {
            let message = format!("{} has left, and is stopping", self.pod(ordinal));
            return Some(Progress::underway("ScalingDown", message));
        }
        let (&ordinal, &going) = self.claims.range(self.replicas()..).next_back()?;
        let message = format!("deleting the volume of {}, which has left", self.pod(ordinal));
        let progress = Progress::underway("ScalingDown", message);
        Some(if going { progress } else { progress.then(Step::DeleteClaim(ordinal)) })
    }

    fn grow(&self) -> Option<Progress> {
        let may_grow = self.members.is_some() || self.target_members == 0;
        let message = format!("going from {} to {} shards", self.target_members, self.wanted);
        (self.wanted > self.target_members && may_grow).then(|| {
            Progress::underway("ScalingUp", message).then(Step::SetTargetMembers(self.wanted))
        })
    }

    fn roll(&self) -> Option<Progress> {
        let outdated = || self.shards.iter().rev().filter(|(_, shard)| shard.outdated);
        let (&highest, _) = outdated().next()?;
        let restart = |ordinal| {
            let message = format!("restarting {} with the new spec", self.pod(ordinal));
            Some(Progress::underway("Rolling", message).then(Step::Restart(ordinal)))
        };
        // A shard that is down anyway may be waiting for this very change. But one that has only
        // faltered is left alone while the new spec has yet to work, and others still serve.
        let is_unproven = self.shards.values().any(|shard| !shard.outdated && !shard.ready);
        let is_serving = self.shards.values().any(|shard| shard.ready);
        let is_down = |shard: &Shard| !shard.running || !is_unproven || !is_serving;
        if let Some((&ordinal, _)) = outdated().find(|(_, s)| !s.ready && !s.stopping && is_down(s))
        {
            return restart(ordinal);
        }
        // A surplus shard that cannot start must not hold up the roll that precedes its removal.
        let never_joined = |ordinal: &u32| *ordinal >= self.wanted && !self.is_member(*ordinal);
        let needed = (0..self.target_members).rev().find(|ordinal| !never_joined(ordinal));
        let waiting = self.await_ready(needed.map_or(0, |last| last + 1), "Rolling");
        match self.shards.iter().find(|(_, shard)| shard.stopping) {
            _ if waiting.is_some() => waiting,
            Some((&ordinal, _)) => Some(Progress::underway("Rolling", self.describe(ordinal))),
            None => restart(highest),
        }
    }

    fn await_drain(&self) -> Option<Progress> {
        let &ordinal = self.members.as_ref()?.range(self.target_members..).next_back()?;
        let detail = match self.draining.filter(|draining| draining.ordinal == ordinal) {
            _ if !self.shards.get(&ordinal).is_some_and(|s| s.running) => self.describe(ordinal),
            Some(draining) => draining.waiting_for.clone(),
            None => "it is handing over its messages and subscriptions".to_owned(),
        };
        let message = format!("{} stays until it has drained: {detail}", self.pod(ordinal));
        Some(Progress::underway("Draining", message))
    }

    fn shrink(&self) -> Option<Progress> {
        let leaver = self.target_members.checked_sub(1).filter(|&last| last >= self.wanted)?;
        if let Some(waiting) = self.await_ready(self.wanted, "ScalingDown") {
            return Some(waiting);
        }
        // An evicted shard is no member, and with one copy it may still hold what no other does.
        let is_catching_up = self.shards.get(&leaver).is_some_and(|s| s.running && !s.ready);
        if self.copies == 1 && is_catching_up && !self.is_member(leaver) {
            return Some(Progress::underway("ScalingDown", self.describe(leaver)));
        }
        let message = format!("asking {} to drain", self.pod(leaver));
        Some(Progress::underway("Draining", message).then(Step::SetTargetMembers(leaver)))
    }

    /// Waits for the first `count` shards, and for them to have told who the members are.
    fn await_ready(&self, count: u32, reason: &'static str) -> Option<Progress> {
        let is_ready = |ordinal: &u32| self.shards.get(ordinal).is_some_and(|shard| shard.ready);
        match (0..count).find(|ordinal| !is_ready(ordinal)) {
            Some(ordinal) => Some(Progress::underway(reason, self.describe(ordinal))),
            None if self.members.is_none() => Some(Progress::underway(
                reason,
                "waiting for the shards to reach the subscription service",
            )),
            None => None,
        }
    }

    fn is_member(&self, ordinal: u32) -> bool {
        self.members.as_ref().is_some_and(|members| members.contains(&ordinal))
    }

    fn describe(&self, ordinal: u32) -> String {
        let pod = self.pod(ordinal);
        match self.shards.get(&ordinal) {
            // A quota or a policy that refuses the pod shows only in the StatefulSet's Events.
            None => format!(
                "{pod} does not exist yet; if that lasts, `kubectl describe statefulset {}` says why",
                self.name
            ),
            Some(Shard { stopping: true, .. }) => format!("{pod} is stopping"),
            Some(Shard { trouble: Some(trouble), .. }) => format!("{pod} cannot run: {trouble}"),
            Some(Shard { running: false, .. }) => format!("{pod} is starting"),
            Some(_) => format!("{pod} is catching up"),
        }
    }

    fn pod(&self, ordinal: u32) -> String {
        names::pod(self.name, ordinal)
    }
}
