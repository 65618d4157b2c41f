//! Who should be in the next view: as many as can all reach each other, and keep up.

use std::collections::BTreeMap;

use topicmesh_proto::v1::{Member, View};

use super::reports::{Report, Reports};
use crate::{base::Base, cluster::SILENCE_MS, position::Vector};

/// After its own start or pause, a shard gives the others this long to be heard.
const CALM_MS: u64 = 2000;

/// Every change of topology waits for the slowest member, so none may trail the others for long.
const TRAIL_MS: u64 = 2000;

#[derive(Default)]
pub(super) struct Troubles {
    /// What is wrong between members, and since when.
    found: BTreeMap<Trouble, u64>,
    /// What this shard had applied [`TRAIL_MS`] ago or earlier, and what it had at a later time.
    earlier: Vector,
    later: (Vector, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    /// This shard has no session with it.
    Lost(Member),
    /// It asks to leave, or says that its disk has stalled.
    Unfit(Member),
    /// It is past `limits.maxLag`, or lacks what most have had for some time.
    Lagging(Member),
    /// The first has no session with the second.
    Deaf(Member, Member),
    /// The first one's forwarder has no link to the second.
    Unlinked(Member, Member),
}

impl Trouble {
    fn patience_ms(self) -> u64 {
        match self {
            Self::Unfit(_) => 0,
            // Long enough for a session that broke to be dialled again.
            Self::Lost(_) => 150,
            Self::Deaf(..) => 1000,
            Self::Lagging(_) | Self::Unlinked(..) => SILENCE_MS,
        }
    }

    /// Those of whom one must go, with each one's share of the blame.
    fn blame(self) -> Vec<(Member, u32)> {
        match self {
            Self::Lost(one) | Self::Unfit(one) | Self::Lagging(one) => vec![(one, 100)],
            Self::Deaf(one, other) => vec![(one, 1), (other, 1)],
            Self::Unlinked(one, other) => vec![(one, 2), (other, 1)],
        }
    }
}

impl Troubles {
    pub fn note(&mut self, reports: &Reports<'_>, base: &Base) {
        let membership = base.cluster.membership();
        let (view, mut found) = (membership.view(), Vec::new());
        let progress = base.cluster.progress(&base.store);
        if self.later.1 + TRAIL_MS <= base.now.steady_ms {
            let latest = (base.tables().applied.clone(), base.now.steady_ms);
            self.earlier = std::mem::replace(&mut self.later, latest).0;
        }
        let is_earlier_committed = progress.is_committed(&self.earlier);
        let present = |member| reports.of(member).filter(|report| report.is_in(view));
        // A shard that is scaled away may have asked to leave before another was lost.
        let stays = |it: &&Member| membership.has_place(it.ordinal) && present(**it).is_some();
        let staying = view.members.iter().filter(stays).count() as u32;
        let do_enough_stay = staying >= view.copies.min(membership.places());
        for &member in view.members.iter().filter(|_| membership.is_member()) {
            let Some(report) = present(member) else {
                found.push(Trouble::Lost(member));
                continue;
            };
            let is_lagging = member != base.cluster.me()
                && (progress.lag_bytes(member.ordinal) > base.config.max_lag_bytes
                    || is_earlier_committed && !report.held.covers(&self.earlier.0));
            found.extend(is_lagging.then_some(Trouble::Lagging(member)));
            let may_leave = membership.has_place(member.ordinal) || do_enough_stay;
            let is_unfit = report.status.leaving && may_leave || report.status.stalled;
            found.extend(is_unfit.then_some(Trouble::Unfit(member)));
            let others = view.members.iter().filter_map(|&other| present(other));
            found.extend(others.flat_map(|other| between(report, other)));
        }
        let since_ms = |trouble| self.found.get(&trouble).copied().unwrap_or(base.now.steady_ms);
        self.found = found.into_iter().map(|trouble| (trouble, since_ms(trouble))).collect();
    }

    pub fn has_lost_one_of(&self, proposal: &View, base: &Base) -> bool {
        self.lasting(base)
            .any(|it| matches!(it, Trouble::Lost(one) if proposal.members.contains(&one)))
    }

    fn lasting(&self, base: &Base) -> impl Iterator<Item = Trouble> {
        let (calm_ms, now_ms) =
            (base.cluster.peers().awake_since_ms() + CALM_MS, base.now.steady_ms);
        let has_lasted = move |&(trouble, &since_ms): &(&Trouble, &u64)| {
            since_ms + trouble.patience_ms() <= now_ms
                && (calm_ms <= now_ms || matches!(trouble, Trouble::Unfit(_)))
        };
        self.found.iter().filter(has_lasted).map(|(&trouble, _)| trouble)
    }
}

/// The view that this shard would propose, without its id and epoch. `None` if it would not be in
/// that, or too few members are in reach.
pub(super) fn choose(
    troubles: &Troubles,
    laggards: &[Member],
    reports: &Reports<'_>,
    base: &Base,
) -> Option<View> {
    let membership = base.cluster.membership();
    let view = membership.view();
    let lasting = troubles.lasting(base).chain(laggards.iter().copied().map(Trouble::Lagging));
    let mut members = without_troubled(view, lasting.collect(), reports);
    // One that has only just been lost may be back in a moment, and would hold a proposal up.
    let is_present = |&member: &Member| reports.of(member).is_some_and(|it| it.is_in(view));
    let stays = membership.is_member() && members.contains(&base.cluster.me());
    if !(stays && members.iter().all(is_present) && reports.meet_every_majority(view, &members)) {
        return None;
    }
    // One that is sealed already may hold what only a departing member had, and could not drop it.
    let do_all_stay = members.len() == view.members.len();
    let is_ready = |it: &&Report<'_>| {
        it.status.joining
            && !laggards.contains(&it.member)
            && (do_all_stay || it.stance.promise.is_none())
    };
    for joiner in reports.iter().filter(is_ready) {
        let fits = |&member: &Member| {
            let is_apart = |it| between(joiner, it).chain(between(it, joiner)).next().is_some();
            member.ordinal != joiner.member.ordinal && !reports.of(member).is_none_or(is_apart)
        };
        let may_join = membership.has_place(joiner.member.ordinal) && joiner.knows(view);
        members.extend((may_join && members.iter().all(fits)).then_some(joiner.member));
    }
    members.sort_unstable();
    let (wanted, format) = reports.copies_and_format(&members, membership.places());
    let fitness = |it: &&Member| {
        (!membership.has_place(it.ordinal), it.ordinal != view.leader, !membership.contains(**it))
    };
    let is_waiting = |heir: &u64| members.iter().all(|member| member.volume != *heir);
    Some(View {
        lineage: view.lineage,
        follows: view.id,
        leader: members.iter().min_by_key(fitness)?.ordinal,
        // A scale-up that is stuck must not stop the confirms.
        copies: wanted.min(view.copies.max(members.len() as u32)),
        format: format.max(view.format),
        places: membership.places(),
        heirs: view.heirs.iter().copied().filter(is_waiting).collect(),
        members,
        ..View::default()
    })
}

/// Drops the most blamed member, for as long as any is blamed that the rest can do without.
fn without_troubled(view: &View, troubles: Vec<Trouble>, reports: &Reports<'_>) -> Vec<Member> {
    let mut members = view.members.clone();
    loop {
        let mut blame = BTreeMap::<Member, u32>::new();
        let shares = troubles.iter().map(|trouble| trouble.blame());
        let shares = shares.filter(|shares| shares.iter().all(|(one, _)| members.contains(one)));
        shares.flatten().for_each(|(member, share)| *blame.entry(member).or_default() += share);
        let without = |one| members.iter().copied().filter(|&it| it != one).collect::<Vec<_>>();
        let spare =
            blame.into_iter().filter(|&(one, _)| reports.meet_every_majority(view, &without(one)));
        match spare.max_by_key(|&(one, share)| (share, one.ordinal != view.leader, one)) {
            Some((worst, _)) => members = without(worst),
            None => return members,
        }
    }
}

fn between(one: &Report<'_>, other: &Report<'_>) -> impl Iterator<Item = Trouble> + use<> {
    let (status, one, other) = (&one.status, one.member, other.member);
    let lacks = |ordinals: &[u32]| one != other && !ordinals.contains(&other.ordinal);
    let deaf = lacks(&status.hears).then_some(Trouble::Deaf(one, other));
    deaf.into_iter().chain(lacks(&status.linked).then_some(Trouble::Unlinked(one, other)))
}
