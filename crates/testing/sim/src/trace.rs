//! The story of a run, for whoever plays a seed again.

use std::{fmt, mem};

use topicmesh_engine::{Shard, VhostId};
use topicmesh_proto::v1::View;

use crate::World;

impl World {
    pub(crate) fn trace(&self, what: fmt::Arguments<'_>) {
        if self.plan.is_traced {
            println!("{:>6} {what}", self.now_ms);
        }
    }

    /// Tells of the service and of each shard, if it has changed since the last time.
    pub(crate) fn trace_changes(&mut self) {
        if !self.plan.is_traced {
            return;
        }
        let views = self.registry.views();
        let [active, proposed] = [&views.active, &views.proposed]
            .map(|view| view.as_ref().map_or("none".into(), describe_view));
        let service = ("service".into(), format!("active {active}, proposed {proposed}"));
        let shards = self.nodes.iter().map(|node| {
            let state = node.shard.as_ref().map_or("down".into(), describe_shard);
            (format!("shard {}", node.ordinal), state)
        });
        for (name, state) in [service].into_iter().chain(shards).collect::<Vec<_>>() {
            let last = self.traced.entry(name.clone()).or_default();
            if mem::replace(last, state.clone()) != state {
                self.trace(format_args!("  {name}: {state}"));
            }
        }
    }
}

pub(crate) fn describe_view(view: &View) -> String {
    let members: Vec<_> = view.members.iter().map(|member| member.ordinal).collect();
    format!("{:016x}-{} {members:?} led by {}", view.lineage, view.epoch, view.leader)
}

fn describe_shard(shard: &Shard) -> String {
    let status = shard.status();
    let view = status.view.map_or("none".into(), |view| {
        format!("{} {:?} led by {}", view.epoch, view.members, view.leader)
    });
    let in_sync: Vec<_> =
        status.peers.iter().filter(|peer| peer.in_sync).map(|peer| peer.ordinal).collect();
    let troubles = [
        status.waiting_for.map(|what| format!("waits for {what}")),
        status.halted.map(|why| format!("halted: {why}")),
        status.blocked.map(|why| format!("blocked: {why:?}")),
        (status.missing_records > 0).then(|| "misses records".into()),
        (status.counters.lost_records > 0).then(|| "has given up records".into()),
    ];
    let troubles: String = troubles.into_iter().flatten().map(|it| format!(" ({it})")).collect();
    let queues = shard.queues(VhostId::ROOT, None, usize::MAX).into_iter();
    let homes: String =
        queues.map(|it| format!(" {}@{}/{}", it.declaration.name, it.home, it.epoch)).collect();
    format!("{:?} in view {view}, in sync {in_sync:?}{troubles}:{homes}", status.phase)
}
