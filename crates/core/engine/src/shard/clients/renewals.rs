//! A repeated bind, while a member is out of reach.
//!
//! That member may have unbound the binding. So the binding is replaced by a new one, which no
//! earlier unbind can end. The old one is kept until the member is back, so this must be rare: a
//! binding that no such member can have heard of is left as it is.

use std::collections::BTreeMap;

use topicmesh_proto::{
    records::{Bind, Unbind, control::Kind},
    v1::Member,
};

use super::requests::{Notes, Step, Wait};
use crate::{Now, Reply, position::Vector, router::EdgeId, shard::Shard};

/// The least time between two renewals of a binding, while a member may hear of each without being
/// heard itself. The repeats that come meanwhile wait, and share the next.
const PAUSE_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Renewals {
    /// All that the shards in touch had when nothing more could reach the others.
    parted_at: Option<Vector>,
    /// When this shard renewed a binding, if lately, by the id that the binding had at first.
    recent: BTreeMap<EdgeId, u64>,
}

impl Renewals {
    /// Who can reach whom has changed.
    pub fn note_contact(&mut self) {
        self.parted_at = None;
    }

    pub fn forget_old(&mut self, now: Now) {
        self.recent.retain(|_, at_ms| now.steady_ms < *at_ms + PAUSE_MS);
    }
}

impl Shard {
    /// `equal` is not empty.
    pub(super) fn repeat_bind(&mut self, bind: Bind, equal: Vec<EdgeId>, notes: &Notes) -> Step {
        let edges =
            || equal.iter().filter_map(|&id| Some((id, &self.tables.router.edge(id)?.bind)));
        let first = edges().map(|(id, bind)| bind.renews.map_or(id, Into::into)).min();
        let (first, managed) = (first.unwrap_or(equal[0]), edges().any(|(_, bind)| bind.managed));
        let renewed_ms = self.renewals.recent.get(&first).copied();
        let is_parted = self.note_parting();
        let is_renewed = renewed_ms.is_some_and(|at_ms| at_ms > notes.since_ms);
        let wait = match equal.iter().find(|&&edge| is_renewed || self.is_unheard_of(edge)) {
            Some(&edge) => self.renewal_stored(edge),
            None if renewed_ms.is_some() && !is_parted => return self.await_news(),
            None => {
                self.renewals.recent.insert(first, self.now.steady_ms);
                self.renew(Bind { managed, renews: Some(first.into()), ..bind }, equal)
            }
        };
        Step::ReplyAfter(wait, Reply::Done)
    }

    /// Gives whether what is written from now on reaches no member that could unbind it unheard.
    pub(super) fn note_parting(&mut self) -> bool {
        let could = |member: Member| match self.peers.at(member.ordinal) {
            Some(peer) => peer.is_serving() && peer.probes.is_stuck(self.now),
            None => self.is_linked(member.ordinal),
        };
        if self.other_members().any(could) {
            self.renewals.parted_at = None;
        } else if self.renewals.parted_at.is_none() {
            self.seal();
            let known = self.renewals.parted_at.insert(self.tables.applied.clone());
            self.peers.greeted().for_each(|peer| known.raise_to(&peer.applied));
        }
        self.renewals.parted_at.is_some()
    }

    fn is_unheard_of(&self, edge: EdgeId) -> bool {
        let is_ours = edge.origin == self.origin
            || self.peers.greeted().any(|peer| peer.origin() == edge.origin);
        is_ours && self.renewals.parted_at.as_ref().is_some_and(|known| !known.contains(edge))
    }

    fn renew(&mut self, bind: Bind, equal: Vec<EdgeId>) -> Wait {
        let was_durable = self.confirms.renewals.remove(&equal[0]) || self.is_durable(equal[0]);
        let bindings = equal.into_iter().map(Into::into).collect();
        self.write_topology([Kind::Bind(bind.clone()), Kind::Unbind(Unbind { bindings })]);
        let renewal = self.tables.router.equal_to(&bind);
        self.confirms.renewals.extend(renewal.iter().filter(|_| was_durable));
        self.renewal_stored(renewal[0])
    }

    fn renewal_stored(&self, edge: EdgeId) -> Wait {
        // A client must be able to reconnect to what it had, also while there are too few shards.
        if self.confirms.renewals.contains(&edge) && !self.can_confirm() {
            Wait::Synced(self.all_written())
        } else if edge.origin == self.origin && !self.is_durable(edge) {
            self.stored()
        } else {
            Wait::Durable(edge)
        }
    }
}
