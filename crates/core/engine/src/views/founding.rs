//! The first view of a lineage: for a new address, for volumes of format 1, or after a recovery.
//!
//! Its members are the shards that have the latest records, and they take the union of those. The
//! other volumes are its heirs, and join it as any shard does that has been away.

use topicmesh_proto::v1::{self, View};

use super::{
    Swap,
    reports::{Report, Reports},
};
use crate::{base::Base, migration, position::Vector};

/// Unless it `is_forced`, this waits for every shard, and never starts over where there was a view.
pub(super) fn found(stored: &v1::Views, is_forced: bool, base: &mut Base) -> Option<Swap> {
    let reports = Reports::gather(base);
    let is_first = last_view(&reports, base).is_none();
    if !(is_forced || is_first && unanswered(&reports, base).is_empty()) {
        return None;
    }
    let survivors = survivors(&reports, base);
    let rank = |it: &Report<'_>| (it.status.era, it.has_data(), !it.status.is_old);
    let best = survivors.iter().copied().max_by_key(|it| rank(it))?;
    if best.status.is_old {
        let (converter, union) = union_of_old(&survivors);
        if converter == base.config.ordinal {
            migration::advance(&union, &mut base.store);
        }
        return None;
    }
    // One that is in the middle of a repair, or has no room, would hold up those that have all it has.
    let fitness = |it: &Report<'_>| (it.status.whole, !it.status.stalled);
    let is_spare = |one: &Report<'_>| {
        let is_better = |it: &Report<'_>| fitness(it) > fitness(one) || it.held != one.held;
        let mut its = Vector::from_proto(&one.status.copied);
        its.raise_to(&one.held);
        let has_it_all = |it: &&Report<'_>| it.status.whole && it.held.covers(&its.0);
        let mut equals = survivors.iter().filter(|it| rank(it) == rank(best));
        fitness(one) != (true, true) && equals.any(|it| has_it_all(it) && is_better(it))
    };
    let (members, heirs): (Vec<_>, Vec<_>) =
        survivors.iter().partition(|it| rank(it) == rank(best) && !is_spare(it));
    let members: Vec<_> = members.into_iter().map(|it: &Report<'_>| it.member).collect();
    let heirs = heirs.into_iter().map(|it| it.member.volume).collect();
    let (places, epoch) = (base.cluster.membership().places(), reports.next_epoch(stored));
    let (copies, format) = reports.copies_and_format(&members, places);
    let (leader, among) = (members[0].ordinal, members.iter().map(|it| it.ordinal).collect());
    let (id, lineage) = (base.store.random_id(), base.store.random_id());
    let view =
        View { id, lineage, epoch, follows: 0, members, leader, copies, format, places, heirs };
    Some(Swap { active: stored.active.clone(), proposed: Some(view), among })
}

/// The latest view that this shard, or one in reach, has heard of.
pub(super) fn last_view<'a>(reports: &'a Reports<'_>, base: &'a Base) -> Option<&'a View> {
    let of_peers = reports.iter().filter_map(|report| report.stance.view.as_ref());
    let own = Some(base.cluster.membership().view()).filter(|view| view.id != 0);
    own.or_else(|| of_peers.filter(|view| view.id != 0).max_by_key(|view| view.epoch))
}

/// The ordinals that should have a shard, or had a member in format 1, and do not answer.
pub(super) fn unanswered(reports: &Reports<'_>, base: &Base) -> Vec<u32> {
    let old = base.store.old_tables().and_then(|tables| tables.members.as_ref());
    let old = old.into_iter().flat_map(|old| &old.members).filter(|member| member.volume != 0);
    let places =
        old.map(|member| member.ordinal + 1).fold(base.cluster.membership().places(), u32::max);
    (0..places).filter(|&place| reports.iter().all(|it| it.member.ordinal != place)).collect()
}

/// The shards in reach whose records are of one history. That is the last view's, unless no shard has
/// any of it.
pub(super) fn survivors<'a, 'b>(reports: &'a Reports<'b>, base: &Base) -> Vec<&'a Report<'b>> {
    let with = |lineage: u64, heirs: &[u64]| {
        let is_kin = |it: &&Report<'_>| {
            it.stance.lineage == lineage || !it.has_data() || heirs.contains(&it.member.volume)
        };
        reports.iter().filter(is_kin).collect::<Vec<_>>()
    };
    let of_view = last_view(reports, base).map(|view| with(view.lineage, &view.heirs));
    of_view.filter(|kin| kin.iter().any(|it| it.has_data())).unwrap_or_else(|| {
        let latest = reports.iter().max_by_key(|it| (it.has_data(), it.status.era));
        with(latest.map_or(0, |report| report.stance.lineage), &[])
    })
}

/// The shard that can fetch the most of what the old volumes hold, and all that it can.
fn union_of_old(survivors: &[&Report<'_>]) -> (u32, Vector) {
    let reach =
        |of: &Report<'_>| survivors.iter().filter(|it| of.held.covers(&it.collected.0)).count();
    let old = survivors.iter().rev().filter(|report| report.status.is_old);
    let converter = old.max_by_key(|report| reach(report)).expect("one is old");
    let mut union = Vector::default();
    for report in survivors {
        let whole =
            report.held.0.iter().filter(|(origin, _)| {
                report.collected.end(**origin) <= converter.held.end(**origin)
            });
        whole.for_each(|(&origin, &end)| union.raise(origin, end));
    }
    (converter.member.ordinal, union)
}
