//! The one upgrade that cannot roll: from a release that had no views.
//!
//! Old and new shards cannot talk, and the new ones convert the volumes only once all answer. So
//! the operator stops all old shards at once, and their StatefulSet starts the new ones.

use super::{Progress, State, Step, observed::Shard};

impl State<'_> {
    pub(super) fn upgrade(&self) -> Option<Progress> {
        if self.view.is_some() || (self.old_members.is_empty() && !self.has_old_release) {
            return None;
        }
        let old = || self.shards.iter().filter(|(_, shard)| self.gets_another_release(shard));
        old().next()?;
        if !self.has_current_crd {
            let message = "the upgrade waits for this release's CRDs; if that lasts, apply \
                deploy/crds.yaml";
            return Some(Progress::underway("Upgrading", message));
        }
        // A pod on a dead node still seems to run, so an old one must also be ready.
        let is_up = |ordinal: &u32| {
            self.shards.get(ordinal).is_some_and(|it| {
                it.running && !it.stopping && (it.ready || !self.gets_another_release(it))
            })
        };
        let down = (0..self.replicas()).find(|ordinal| !is_up(ordinal));
        let staying = old().filter(|(_, shard)| !shard.stopping).map(|(&ordinal, _)| ordinal);
        let mut staying: Vec<_> = staying.collect();
        // One shard that cannot start would keep all from serving, which the old ones still do.
        if let Some(down) = down.filter(|_| old().any(|(_, shard)| shard.ready)) {
            staying.retain(|ordinal| !is_up(ordinal));
            if staying.is_empty() {
                let message = format!("the upgrade needs every shard, and {}", self.describe(down));
                return Some(Progress::underway("Upgrading", message));
            }
        }
        let message = "restarting all shards, since their release cannot talk to the new one";
        let progress = Progress::underway("Upgrading", message);
        Some(if staying.is_empty() { progress } else { progress.then(Step::Restart(staying)) })
    }

    pub(super) fn old_release(&self) -> Option<Progress> {
        let message = "spec.image names a release from before views, which the subscription \
            service refuses, so no queue can be made or moved and no change is rolled out; remove \
            spec.image or name this release, and the operator restarts all shards at once";
        let is_running = self.shards.values().any(|shard| shard.running && !shard.stopping);
        (self.has_old_release && self.is_pinned && is_running)
            .then(|| Progress::stuck("OldRelease", message))
    }

    /// The operator's own image is new even under its old tag.
    fn gets_another_release(&self, shard: &Shard) -> bool {
        shard.outdated && (shard.has_other_image || !self.is_pinned)
    }
}
