//! Whether this shard needs another's tables, and whose.

use crate::{Position, base::Base, cluster::Peer};

/// A peer that this shard must copy, and can. `lost` is a record that is in its tables and on no disk.
pub(super) fn choose(lost: Option<Position>, base: &Base) -> Option<&Peer> {
    // A peer with room knows of acks that this shard has no room to hear of.
    let could_free = |peer: &&Peer| {
        base.store.is_starved()
            && !peer.status.disk_full
            && !base.tables().applied.covers(&peer.applied.0)
    };
    let mut wanted = peers_ahead(base).chain(base.cluster.peers().greeted().filter(could_free));
    wanted.find(|peer| can_copy(peer, base)).or_else(|| peer_without(lost?, base))
}

/// A peer that can be copied, and whose tables never had this record.
pub(super) fn peer_without(record: Position, base: &Base) -> Option<&Peer> {
    let mut peers = base.cluster.peers().greeted();
    peers.find(|peer| !peer.applied.contains(record) && can_copy(peer, base))
}

/// The peers that have collected records which this shard never had.
pub(super) fn peers_ahead(base: &Base) -> impl Iterator<Item = &Peer> {
    base.cluster.peers().greeted().filter(|peer| !base.tables().applied.covers(&peer.collected.0))
}

fn can_copy(peer: &Peer, base: &Base) -> bool {
    // What only this shard holds can be applied on top only from where it has every record.
    peer.status.whole && peer.applied.covers(base.store.log().collected())
}
