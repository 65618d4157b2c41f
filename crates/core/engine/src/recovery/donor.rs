//! Whether this shard needs another's tables, and whose.

use crate::{Position, base::Base, cluster::Peer, position::Vector};

/// A record that is in this shard's tables and on no disk.
#[derive(Clone, Copy)]
pub(super) enum Lost {
    Missing(Position),
    /// A peer has put a stand-in in its place. Tables from before that may show the record itself.
    Replaced(Position),
}

impl Lost {
    /// A peer that can be copied, and whose tables are better.
    pub fn donor(self, base: &Base) -> Option<&Peer> {
        let is_better = |peer: &Peer| match self {
            Self::Missing(record) => !peer.applied.contains(record),
            Self::Replaced(_) => true,
        };
        base.cluster.membership().sources().find(|peer| is_better(peer) && can_copy(peer, base))
    }
}

/// A peer that this shard must copy, and can.
pub(super) fn choose(lost: Option<Lost>, base: &Base) -> Option<&Peer> {
    let membership = base.cluster.membership();
    let is_unusable = base.store.old_tables().is_some() || membership.holds_void(&base.store);
    // A peer with room knows of acks that this shard has no room to hear of. But one of two members
    // leaves the view first: were its donor lost midway, it would go on alone with half a copy.
    let is_one_of_two = membership.is_member() && membership.others().count() == 1;
    let could_free = |peer: &Peer| {
        base.store.is_starved()
            && !is_one_of_two
            && !peer.status.disk_full
            && !base.tables().applied.covers(&peer.applied.0)
    };
    let mut wanted =
        membership.sources().filter(|it| is_unusable || is_ahead(it, base) || could_free(it));
    let mut outsiders = base.cluster.peers().greeted().filter(|peer| {
        !base.store.is_whole() && is_ahead(peer, base) && has_had_all(&peer.applied, base)
    });
    (wanted.find(|peer| can_copy(peer, base)))
        .or_else(|| lost?.donor(base))
        .or_else(|| outsiders.find(|peer| can_copy(peer, base)))
}

/// Whether tables that stand for these records can hold nothing void, whoever has them. So the only
/// member can mend its log from a shard that is out of the view.
pub(super) fn has_had_all(applied: &Vector, base: &Base) -> bool {
    let log = base.store.log();
    base.cluster.stances().is_member()
        && applied.0.iter().all(|(&origin, &end)| end <= log.end(origin))
}

/// Whether a peer has collected records that this shard never had.
pub(super) fn is_ahead(peer: &Peer, base: &Base) -> bool {
    !base.tables().applied.covers(&peer.collected.0)
}

/// A member keeps what only it holds, and applies that on top. Of any other shard that is void.
pub(super) fn keeps_its_own(base: &Base) -> bool {
    let stances = base.cluster.stances();
    stances.is_member() || stances.is_founding()
}

fn can_copy(peer: &Peer, base: &Base) -> bool {
    peer.status.whole
        && match keeps_its_own(base) {
            // It can do that only from where it has every record.
            true => peer.applied.covers(base.store.log().collected()),
            // It may have been seen to hold the cut.
            false => base.cluster.stances().promise().is_none() && lacks_only_void(peer, base),
        }
}

/// A shard that is no member drops what its donor lacks. That is void only if every member lacks it.
fn lacks_only_void(donor: &Peer, base: &Base) -> bool {
    let (membership, ends) = (base.cluster.membership(), base.store.log().ends());
    let has_no_more = |member| {
        let mut lacked = ends.iter().filter(|&(&origin, &end)| donor.applied.end(origin) < end);
        let peer = membership.sources().find(|peer| peer.member() == member);
        lacked.all(|(&origin, _)| {
            let has = |peer: &Peer| peer.applied.end(origin).max(peer.held.end(origin));
            peer.is_some_and(|peer| has(peer) <= donor.applied.end(origin))
        })
    };
    base.store.old_tables().is_some() || membership.others().all(has_no_more)
}
