//! While the service is up, a shard that is gone leaves the view within seconds. Its exclusive queues
//! go, and its others move.

use topicmesh_engine::VhostId;

use super::{Promise, Violation};
use crate::{Fault, World, faults::Remedy, network::REGISTRY, node::Node};

/// Three seconds for a silent shard to be missed, and time for retries.
const FAILOVER_MS: u64 = 5000;

/// A time in which nothing more goes wrong.
#[derive(Default)]
pub(super) struct Standstill {
    scene: Option<Scene>,
    /// `None` once it is judged, or if too few members were left for a new view.
    due_ms: Option<u64>,
}

#[derive(PartialEq)]
struct Scene {
    gone: Vec<u32>,
    ended_processes: usize,
    /// When one is mended, what it held up arrives, so a dead shard is heard once more.
    cuts: usize,
}

impl World {
    pub(crate) fn check_failover(&mut self) -> Result<(), Violation> {
        let (scene, views) = (self.scene(), &self.ledger.views);
        let standstill = &mut self.ledger.standstill;
        if scene != standstill.scene {
            let is_able = |scene: &Scene| {
                let is_lost =
                    |it| scene.gone.contains(&it) || !self.nodes[it as usize].is_serving();
                scene.gone.iter().any(|&it| views.has(it)) && !views.is_majority(is_lost)
            };
            let due_ms = scene.as_ref().is_some_and(is_able).then_some(self.now_ms + FAILOVER_MS);
            *standstill = Standstill { scene, due_ms };
        }
        let is_due = standstill.due_ms.take_if(|due_ms| *due_ms <= self.now_ms).is_some();
        let Some(Scene { gone, .. }) = standstill.scene.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        self.ledger.tally.count("failovers timed", 1);
        Promise::Failover.unless(!gone.iter().any(|&ordinal| views.has(ordinal)), || {
            format!("shards {gone:?} have been gone for {FAILOVER_MS} ms, and the view is {views}")
        })?;
        let members = self.nodes.iter().filter(|node| node.is_serving() && views.has(node.ordinal));
        let shards = members.filter_map(|node| node.shard.as_ref());
        let mut queues = shards.flat_map(|shard| shard.queues(VhostId::ROOT, None, usize::MAX));
        queues.find(|queue| gone.contains(&queue.home)).map_or(Ok(()), |queue| {
            Err(Promise::Failover.broken(format!("{queue:?} is still on a shard that is gone")))
        })
    }

    /// `None` unless each shard is either wholly gone, or sound and in touch with all the rest.
    fn scene(&self) -> Option<Scene> {
        let (network, registry) = (&self.network, &self.registry);
        let is_gone = |node: &&Node| {
            let mut others = self.nodes.iter().map(|other| other.ordinal).chain([REGISTRY]);
            let is_cut =
                |it| !(network.reaches(it, node.ordinal) || network.reaches(node.ordinal, it));
            !node.is_awake() || others.all(|other| other == node.ordinal || is_cut(other))
        };
        let gone: Vec<_> = self.nodes.iter().filter(is_gone).map(|node| node.ordinal).collect();
        let is_sound = !gone.is_empty()
            && !registry.is_down
            && registry.views().active.is_some()
            // What is damaged on one shard may be whole only on the one that is gone.
            && !self.tally.faults.contains_key(&Fault::BitFlip)
            && self.nodes.iter().all(|node| node.has_forwarder)
            // A shard whose volume something else has filled cannot take the cut.
            && !self.remedies.iter().any(|(_, it)| matches!(it, Remedy::ClearVolume(_)))
            && network.cuts.iter().all(|(from, to)| gone.contains(from) || gone.contains(to));
        let ended_processes = self.nodes.iter().map(|node| node.counters.len()).sum();
        is_sound.then_some(Scene { gone, ended_processes, cuts: network.cuts.len() })
    }
}
