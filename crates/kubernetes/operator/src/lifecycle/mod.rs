//! Scaling and rolling, as a pure function from what is there to the next step.
//!
//! The only memory is the target in the address's status: how many shards should be members now.
//! The shards do the joining and draining themselves. To remove one, the operator
//!
//! 1. lowers the target by one, once the shards that will stay are ready;
//! 2. keeps the pod while it is in the view or a proposal, or the view has fewer members than `copies`;
//! 3. deletes the claim once the pod is gone.
//!
//! A shard that is merely down is out of the view too, so that alone never costs it anything.

pub mod observed;
pub mod obstacles;
#[cfg(test)]
mod tests;
mod upgrade;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_resources::{Draining, names};

use self::observed::Shard;

pub const NEEDS_RECOVERY: &str = "NeedsRecovery";

#[derive(Clone, Debug, Default)]
pub struct State<'a> {
    pub name: &'a str,
    /// `spec.shards`.
    pub wanted: u32,
    pub wanted_copies: u32,
    /// Whether the spec names an image.
    pub is_pinned: bool,
    /// Follows `wanted`: up at once, and down by one shard at a time.
    pub target_members: u32,
    /// Absent until the shards have founded the address, or have put back what was lost.
    pub view: Option<View>,
    /// The members of the view that is proposed, if one is.
    pub proposed: BTreeSet<u32>,
    /// The members under a release from before views, until their volumes are converted.
    pub old_members: BTreeSet<u32>,
    /// The subscription service has refused a shard of such a release.
    pub has_old_release: bool,
    /// The API server keeps this release's fields of the status, so it can store a view.
    pub has_current_crd: bool,
    /// The address began without volumes and has had no view, so no volume holds anything.
    pub is_founding: bool,
    pub draining: Option<&'a Draining>,
    /// By pod, why a shard says that it cannot go on by itself.
    pub halted: BTreeMap<String, String>,
    /// Whether a majority of the view is ready.
    pub has_majority: bool,
    pub shards: BTreeMap<u32, Shard>,
    /// The ordinals that have a claim, and whether it is being deleted.
    pub claims: BTreeMap<u32, bool>,
}

/// The view in force.
#[derive(Clone, Debug)]
pub struct View {
    pub members: BTreeSet<u32>,
    pub copies: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    SetTargetMembers(u32),
    Restart(Vec<u32>),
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
    /// start alone, so that none is left out of what they put back.
    pub fn first_target_members(&self) -> u32 {
        let mut kept = self.claims.iter().filter(|(_, going)| !**going);
        kept.next_back().map_or(self.wanted, |(last, _)| last + 1)
    }

    /// A member keeps its pod whatever the target says, since it needs one to drain. And while the
    /// view is short of members, any volume may hold a message's second copy, which a recovery needs.
    pub fn replicas(&self) -> u32 {
        let active = self.view.iter().flat_map(|view| &view.members);
        let is_short = self
            .view
            .as_ref()
            .is_some_and(|view| view.members.len() < view.copies.max(self.wanted_copies) as usize);
        let kept = self.claims.iter().filter(|(_, going)| is_short && !**going).map(|(it, _)| it);
        let last_member = active.chain(&self.proposed).chain(&self.old_members).chain(kept).max();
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
        if let Some(progress) = self.upgrade() {
            return progress;
        }
        let count = self.target_members;
        let ready = || Progress::settled("Ready", format!("{count} of {count} shards are in sync"));
        let progress = self
            .found()
            .or_else(|| self.clear_away())
            .or_else(|| self.grow())
            .or_else(|| self.roll())
            .or_else(|| self.await_drain())
            .or_else(|| self.shrink())
            .or_else(|| self.await_ready(count, "ShardsNotReady"))
            .or_else(|| self.await_copies())
            .unwrap_or_else(ready);
        // These two are why the wait will not end.
        let halt = || {
            let reason = if self.absent().is_some() { progress.reason } else { NEEDS_RECOVERY };
            self.halt().map(|why| Progress::stuck(reason, why))
        };
        self.old_release().or_else(halt).filter(|_| progress.step.is_none()).unwrap_or(progress)
    }

    /// Why the address needs a recovery. A shard that is only cut off from a majority says the same.
    fn halt(&self) -> Option<String> {
        let (pod, why) = self.halted.first_key_value().filter(|_| !self.has_majority)?;
        let cause =
            self.absent().map_or(String::new(), |it| format!("{}, and ", self.describe(it)));
        Some(format!("{cause}{pod} says: {why}"))
    }

    /// A shard whose pod does not run. Its volume may be sound, so nobody should rush to recover.
    fn absent(&self) -> Option<u32> {
        (0..self.replicas()).find(|&ordinal| !self.is_running(ordinal))
    }

    /// Founding waits for every shard, so asking for fewer must be a way out of one that is stuck.
    fn found(&self) -> Option<Progress> {
        let target = match self.target_members {
            0 => self.first_target_members(),
            now if self.is_founding && now != self.wanted => self.wanted,
            _ => return None,
        };
        let progress = Progress::underway("Starting", "creating the shards");
        Some(progress.then(Step::SetTargetMembers(target)))
    }

    /// What a shard that has left leaves behind must go before its place is filled again.
    fn clear_away(&self) -> Option<Progress> {
        self.view.as_ref()?;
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
        let message = format!("going from {} to {} shards", self.target_members, self.wanted);
        (self.wanted > self.target_members && self.view.is_some()).then(|| {
            Progress::underway("ScalingUp", message).then(Step::SetTargetMembers(self.wanted))
        })
    }

    fn roll(&self) -> Option<Progress> {
        let outdated = || self.shards.iter().rev().filter(|(_, shard)| shard.outdated);
        let (&highest, _) = outdated().next()?;
        let restart = |ordinal| {
            let message = format!("restarting {} with the new spec", self.pod(ordinal));
            Some(Progress::underway("Rolling", message).then(Step::Restart(vec![ordinal])))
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
            None => match self.shards.iter().find(|(_, shard)| shard.settles_in.is_some()) {
                Some((&ordinal, _)) => {
                    let message =
                        format!("waiting for load balancers to find {}", self.pod(ordinal));
                    Some(Progress::underway("Rolling", message))
                }
                None => restart(highest),
            },
        }
    }

    fn await_drain(&self) -> Option<Progress> {
        let &ordinal = self.view.as_ref()?.members.range(self.target_members..).next_back()?;
        let detail = match self.draining.filter(|draining| draining.ordinal == ordinal) {
            _ if !self.is_running(ordinal) => self.describe(ordinal),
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
        let message = format!("asking {} to drain", self.pod(leaver));
        Some(Progress::underway("Draining", message).then(Step::SetTargetMembers(leaver)))
    }

    /// Waits until the first `count` shards are ready, and in a view that is not changing. A pod
    /// goes on looking ready for some seconds after it has left the view.
    fn await_ready(&self, count: u32, reason: &'static str) -> Option<Progress> {
        let is_ready = |ordinal: &u32| self.shards.get(ordinal).is_some_and(|shard| shard.ready);
        // A shard that does not run is named first, since the others may only be waiting for it.
        let unready = (0..count).filter(|ordinal| !is_ready(ordinal));
        let message = if let Some(ordinal) = unready.min_by_key(|&it| self.is_running(it)) {
            self.describe(ordinal)
        } else if self.view.is_none() {
            "waiting for the shards to reach the subscription service".to_owned()
        } else if let Some(ordinal) = (0..count).find(|&ordinal| !self.is_member(ordinal)) {
            format!("{} is out of the view", self.pod(ordinal))
        } else if !self.proposed.is_empty() {
            "the view is changing".to_owned()
        } else {
            return None;
        };
        Some(Progress::underway(reason, message))
    }

    fn await_copies(&self) -> Option<Progress> {
        let (now, wanted) = (self.view.as_ref()?.copies, self.wanted_copies);
        let message = format!("waiting for the view to go from {now} to {wanted} copies");
        (now != wanted).then(|| Progress::underway("Updating", message))
    }

    fn is_running(&self, ordinal: u32) -> bool {
        self.shards.get(&ordinal).is_some_and(|shard| shard.running)
    }

    fn is_member(&self, ordinal: u32) -> bool {
        self.view.as_ref().is_some_and(|view| view.members.contains(&ordinal))
    }

    fn describe(&self, ordinal: u32) -> String {
        let pod = self.pod(ordinal);
        match self.shards.get(&ordinal) {
            None => format!("{pod} does not exist yet"),
            Some(Shard { stopping: true, .. }) => format!("{pod} is stopping"),
            Some(Shard { trouble: Some(trouble), .. }) => format!("{pod} cannot run: {trouble}"),
            Some(Shard { running: false, .. }) => format!("{pod} is starting"),
            Some(_) if self.halted.contains_key(&pod) => format!(
                "{pod} is cut off from the others, or its volume is not theirs; status.halted has \
                 its own account"
            ),
            Some(_) => format!("{pod} is catching up"),
        }
    }

    fn pod(&self, ordinal: u32) -> String {
        names::pod(self.name, ordinal)
    }
}
