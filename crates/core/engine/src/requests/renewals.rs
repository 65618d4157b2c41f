//! A repeated bind, while a member is out of reach.
//!
//! That member may have unbound the binding. So the binding is replaced by a new one, which no
//! earlier unbind can end. The old one is kept until the member is back, so this must be rare: a
//! binding that no such member can have heard of is left as it is.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::{
    records::{Bind, Unbind, control::Kind},
    v1::Member,
};

use super::{
    attempt::{Attempt, Step},
    wait::Wait,
};
use crate::{Now, Reply, base::Base, position::Vector, router::EdgeId};

/// The least time between two renewals of a binding, while a member may hear of each without being
/// heard itself. The repeats that come meanwhile wait, and share the next.
const PAUSE_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Renewals {
    /// All that the shards in touch had when nothing more could reach the others.
    parted_at: Option<Vector>,
    /// When this shard renewed a binding, if lately, by the id that the binding had at first.
    recent: BTreeMap<EdgeId, u64>,
    /// Unconfirmed bindings that took the place of durable ones, and are as good if they are lost.
    stand_ins: BTreeSet<EdgeId>,
}

impl Renewals {
    pub fn note_contact(&mut self) {
        self.parted_at = None;
    }

    /// This shard's origin is `confirmed` up to that offset.
    pub fn forget_old(&mut self, now: Now, confirmed: u64) {
        self.recent.retain(|_, at_ms| now.steady_ms < *at_ms + PAUSE_MS);
        self.stand_ins.retain(|edge| edge.offset >= confirmed);
    }

    /// `equal` has the bindings that exist already, and is not empty.
    pub fn repeat_bind(&mut self, bind: Bind, equal: Vec<EdgeId>, cx: &mut Attempt<'_>) -> Step {
        let router = &cx.base.tables().router;
        let edges = || equal.iter().filter_map(|&id| Some((id, &router.edge(id)?.bind)));
        let first = edges().map(|(id, bind)| bind.renews.map_or(id, Into::into)).min();
        let (first, managed) = (first.unwrap_or(equal[0]), edges().any(|(_, bind)| bind.managed));
        let renewed_ms = self.recent.get(&first).copied();
        let is_parted = self.note_parting(cx.base);
        let is_renewed = renewed_ms.is_some_and(|at_ms| at_ms > cx.notes.since_ms);
        let edge = match equal.iter().find(|&&edge| is_renewed || self.is_unheard_of(edge, cx.base))
        {
            Some(&edge) => edge,
            None if renewed_ms.is_some() && !is_parted => return cx.await_news(),
            None => {
                self.recent.insert(first, cx.base.now.steady_ms);
                self.renew(Bind { managed, renews: Some(first.into()), ..bind }, equal, cx.base)
            }
        };
        Step::ReplyAfter(self.wait_for(edge, cx.base), Reply::Done)
    }

    /// Gives whether what is written from now on reaches no member that could unbind it unheard.
    pub fn note_parting(&mut self, base: &Base) -> bool {
        let cluster = &base.cluster;
        let could = |member: Member| match cluster.peers().at(member.ordinal) {
            Some(peer) => peer.is_serving() && peer.is_stuck(base.now),
            None => cluster.is_linked(member.ordinal),
        };
        if cluster.membership().others().any(could) {
            self.parted_at = None;
        } else if self.parted_at.is_none() {
            self.parted_at.insert(cluster.peers().most_applied()).raise_to(&base.tables().applied);
        }
        self.parted_at.is_some()
    }

    fn is_unheard_of(&self, edge: EdgeId, base: &Base) -> bool {
        let is_ours = edge.origin == base.store.origin()
            || base.cluster.peers().greeted().any(|peer| peer.origin() == edge.origin);
        is_ours && self.parted_at.as_ref().is_some_and(|known| !known.contains(edge))
    }

    /// Gives the new binding.
    fn renew(&mut self, bind: Bind, equal: Vec<EdgeId>, base: &mut Base) -> EdgeId {
        let was_durable = self.stand_ins.remove(&equal[0]) || base.is_durable(equal[0]);
        let bindings = equal.into_iter().map(Into::into).collect();
        base.store.write_topology([Kind::Bind(bind.clone()), Kind::Unbind(Unbind { bindings })]);
        let renewal = base.tables().router.equal_to(&bind)[0];
        self.stand_ins.extend(was_durable.then_some(renewal));
        renewal
    }

    fn wait_for(&self, edge: EdgeId, base: &Base) -> Wait {
        if edge.origin != base.store.origin() || base.is_durable(edge) {
            Wait::Durable(edge)
        } else if self.stand_ins.contains(&edge) && !base.cluster.membership().can_confirm() {
            // A client must be able to reconnect to what it had, also while there are too few shards.
            Wait::synced(base)
        } else {
            Wait::stored(base)
        }
    }
}
