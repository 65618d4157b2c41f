//! A new home's first step: announcing itself, and collecting from the peers what the earlier home
//! wrote and what their consumers hold.

use std::mem;

use super::loading::{Heard, InReach};
use crate::{
    Position, QueueId,
    base::Base,
    cluster::{Gather, Gathered, Spread},
    record::flags,
};

#[derive(Default)]
pub(super) struct Gatherings {
    /// Queues that have come since the last turn.
    newcomers: Vec<QueueId>,
    under_way: Vec<Gathering>,
    /// Until then, nothing goes on without the peers whose sessions this shard has ended.
    await_peers_ms: u64,
    has_work: bool,
}

struct Gathering {
    queues: Vec<QueueId>,
    announcement: Position,
    /// A peer that has applied the announcement has also said what its consumers hold, which must
    /// not go to others.
    spread: Spread,
    /// Begins after that, so that it brings the commits for what they no longer hold.
    gather: Option<Gather>,
}

impl Gatherings {
    pub fn add(&mut self, id: QueueId) {
        self.newcomers.push(id);
        self.has_work = true;
    }

    pub fn remove(&mut self, id: QueueId) {
        let under_way = self.under_way.iter_mut().map(|gathering| &mut gathering.queues);
        under_way.chain([&mut self.newcomers]).for_each(|all| all.retain(|&queue| queue != id));
    }

    pub fn await_peers_until(&mut self, until_ms: u64) {
        self.await_peers_ms = until_ms;
    }

    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// Gives the queues that can now be loaded.
    pub fn advance(&mut self, base: &mut Base) -> Vec<(Vec<QueueId>, Heard)> {
        self.has_work = false;
        if base.now.steady_ms < self.await_peers_ms && in_reach(base) != InReach::All {
            return Vec::new();
        }
        if !self.newcomers.is_empty() {
            let flags = flags::SIGNIFICANT | flags::AWAITED | flags::WITNESSED;
            let announcement = base.store.write_seen(flags, []);
            let spread = Spread::new(base.store.next_position(), base.now);
            let queues = mem::take(&mut self.newcomers);
            self.under_way.push(Gathering { queues, announcement, spread, gather: None });
        }
        let mut done = Vec::new();
        self.under_way.retain_mut(|gathering| {
            let Some(heard) = gathering.poll(base) else { return true };
            done.push((mem::take(&mut gathering.queues), heard));
            false
        });
        done
    }
}

impl Gathering {
    fn poll(&mut self, base: &mut Base) -> Option<Heard> {
        let peers = base.cluster.peers_mut();
        if self.gather.is_none() && peers.has_spread(self.spread, base.now) {
            self.gather = Some(peers.gather(base.now));
        }
        let gathered = self.gather.as_mut()?.poll(peers, &base.store.tables().applied, base.now);
        gathered.is_over().then(|| Heard {
            in_reach: in_reach(base),
            is_quorate: gathered == Gathered::All && is_quorate(base),
            announcement: self.announcement,
        })
    }
}

fn in_reach(base: &Base) -> InReach {
    let cluster = &base.cluster;
    let absent =
        cluster.membership().others().filter(|&member| cluster.peers().of(member).is_none());
    let each = absent.map(|member| match cluster.has_handed_over(member.ordinal) {
        true => InReach::SomeLeft,
        false => InReach::SomeMissing,
    });
    each.max().unwrap_or(InReach::All)
}

/// Whether the shards in reach include one of any that a checkpoint may be stored on.
fn is_quorate(base: &Base) -> bool {
    let (membership, peers) = (base.cluster.membership(), base.cluster.peers());
    let count = 1 + membership.others().filter_map(|member| peers.of(member)).count();
    count + membership.checkpoint_copies() > membership.size()
}
