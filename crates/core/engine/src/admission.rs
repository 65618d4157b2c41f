//! Whether every member has room for what this shard is about to write.

use crate::{Admission, Blocked, base::Base};

/// For a publish or a commit. An ordinary one has only to wait while publishers are congested.
#[inline]
pub(crate) fn of_publish(size_bytes: usize, base: &mut Base) -> Admission {
    if is_ordinary(size_bytes, base) {
        return Admission::Now;
    }
    let size_bytes = size_bytes as u64;
    take_turn(size_bytes + base.store.kept_free_bytes(size_bytes), base)
}

/// For the copies that a death or a redrive writes. That may be the only way to free a full disk,
/// so it then goes on in half of the reserve, one step at a time.
pub(crate) fn of_move(size_bytes: usize, base: &mut Base) -> Admission {
    let (ordinal, movable_bytes) = movable(base);
    let is_stepping = base.store.confirms().waiting_bytes() >= base.config.segment_bytes() / 4;
    match base.full_disk() {
        Some(_) if movable_bytes == 0 => Admission::Blocked(Blocked::Disk { ordinal }),
        Some(_) if is_stepping => Admission::Soon,
        _ if is_ordinary(size_bytes, base) => Admission::Now,
        _ => take_turn(size_bytes as u64 + base.config.reserve_bytes() / 2, base),
    }
}

/// How much of a group moves in one batch, which keeps it together. A larger one goes in parts.
pub(crate) fn group_bytes(base: &Base) -> usize {
    const MAX_BYTES: u64 = 64 << 20;
    // The part that is written ends with the message that crosses this.
    let fitting_bytes = (movable(base).1 / 2).min(base.config.memory_bytes).min(MAX_BYTES);
    (fitting_bytes as usize).max(ordinary_bytes(base) / 2)
}

fn take_turn(needed_bytes: u64, base: &mut Base) -> Admission {
    let (ordinal, spare_bytes) = fullest(base);
    if spare_bytes < needed_bytes {
        Admission::Blocked(Blocked::Disk { ordinal })
    } else if base.cluster.take_large_turn(&base.store) {
        Admission::Now
    } else {
        Admission::Soon
    }
}

#[inline]
fn is_ordinary(size_bytes: usize, base: &Base) -> bool {
    size_bytes <= ordinary_bytes(base)
}

#[inline]
fn ordinary_bytes(base: &Base) -> usize {
    base.config.ordinary_bytes(base.cluster.membership().view().members.len())
}

/// The member with the least room, and how much of that is left for moves.
fn movable(base: &Base) -> (u32, u64) {
    let (ordinal, spare_bytes) = fullest(base);
    (ordinal, spare_bytes.saturating_sub(base.config.reserve_bytes() / 2))
}

fn fullest(base: &Base) -> (u32, u64) {
    let peers =
        base.cluster.membership().in_reach().map(|it| (it.ordinal(), it.status.spare_bytes));
    let own = (base.config.ordinal, base.store.spare_bytes());
    peers.fold(own, |least, peer| if peer.1 < least.1 { peer } else { least })
}
