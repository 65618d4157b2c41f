//! What each shard in reach has said of itself, this one included.

use std::borrow::Cow;

use topicmesh_proto::{
    peer::Status,
    records::Stance,
    v1::{self, Member, View},
};

use crate::{base::Base, position::Vector};

pub(super) struct Reports<'a>(Vec<Report<'a>>);

pub(super) struct Report<'a> {
    pub member: Member,
    pub status: Cow<'a, Status>,
    pub stance: Stance,
    pub applied: &'a Vector,
    pub held: Cow<'a, Vector>,
    pub collected: Cow<'a, Vector>,
}

impl Report<'_> {
    /// Whether it has installed this view, or is about to.
    pub fn is_in(&self, view: &View) -> bool {
        self.stance.is_member && self.knows(view) || self.has_promised(view)
    }

    pub fn knows(&self, view: &View) -> bool {
        self.stance.view.as_ref().is_some_and(|latest| latest.id == view.id)
    }

    pub fn has_promised(&self, view: &View) -> bool {
        self.stance.promise.as_ref().is_some_and(|promise| promise.id == view.id)
    }

    /// Whether it has all that it has acked. Damage may have hidden its log's end, or records that
    /// its tables lack.
    fn is_sure(&self) -> bool {
        !self.stance.doubtful && self.applied.covers(&self.held.0)
    }

    pub fn has_data(&self) -> bool {
        !self.held.0.is_empty() || self.status.era > 0
    }
}

impl<'a> Reports<'a> {
    /// In order of ordinal.
    pub fn gather(base: &'a Base) -> Self {
        let (cluster, log) = (&base.cluster, base.store.log());
        let mut held = Vector(log.synced_ends().clone());
        held.lower(base.store.origin(), cluster.stances().sealed_at().unwrap_or(u64::MAX));
        let own = Report {
            member: cluster.me(),
            status: Cow::Owned(cluster.status(&base.store)),
            stance: cluster.stances().stored().clone(),
            applied: &base.tables().applied,
            held: Cow::Owned(held),
            collected: Cow::Owned(Vector(log.collected().clone())),
        };
        let peers = cluster.peers().greeted().map(|peer| Report {
            member: peer.member(),
            status: Cow::Borrowed(&peer.status),
            stance: peer.stance().cloned().unwrap_or_default(),
            applied: &peer.applied,
            held: Cow::Borrowed(&peer.held),
            collected: Cow::Borrowed(&peer.collected),
        });
        let mut all: Vec<_> = peers.chain([own]).collect();
        all.sort_by_key(|report| report.member);
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Report<'a>> + Clone {
        self.0.iter()
    }

    pub fn of(&self, member: Member) -> Option<&Report<'a>> {
        self.iter().find(|report| report.member == member)
    }

    /// Whether one of `members` has each record that a majority of the view has acked. A shard that
    /// is not [sure](Report::is_sure) counts only if all the others are there too.
    pub fn meet_every_majority(&self, view: &View, members: &[Member]) -> bool {
        let staying = view.members.iter().filter(|member| members.contains(member));
        let staying = staying.filter_map(|&member| self.of(member)).filter(|it| it.is_in(view));
        let sure = staying.clone().filter(|report| report.is_sure()).count();
        2 * sure >= view.members.len() || staying.count() == view.members.len()
    }

    pub fn have_promised(&self, proposal: &View) -> bool {
        let has_promised = |&member| self.of(member).is_some_and(|it| it.has_promised(proposal));
        proposal.members.iter().all(has_promised)
    }

    /// Whether a member, or a shard that is joining, holds a proposal that would follow this view.
    pub fn are_some_sealed_in(&self, view: &View) -> bool {
        self.iter().any(|report| report.knows(view) && report.stance.promise.is_some())
    }

    /// The proposed members that are not sealed, or do not hold the cut: all that any of them holds
    /// of the view before.
    pub fn laggards(&self, proposal: &View) -> Vec<Member> {
        let sealed = || self.iter().filter(|report| report.has_promised(proposal));
        let mut cut = Vector::default();
        let reporters = sealed().filter(|it| it.stance.is_member || proposal.follows == 0);
        reporters.for_each(|report| cut.raise_to(&report.held));
        // A shard that is alone may go on with damage, but not with half a copy.
        let is_whole =
            |it: &Report<'_>| it.status.whole || proposal.members.len() == 1 && !it.status.stalled;
        let is_level =
            |member| sealed().any(|it| it.member == member && *it.held == cut && is_whole(it));
        proposal.members.iter().copied().filter(|&member| !is_level(member)).collect()
    }

    /// A number that changes as the members of a proposal get closer to its cut.
    pub fn progress(&self, proposal: &View) -> u64 {
        let sealed = self.iter().filter(|report| report.has_promised(proposal));
        sealed.map(|report| 1 + report.held.0.values().sum::<u64>()).sum()
    }

    /// Higher than any that is stored, installed or promised, as far as this shard can tell.
    pub fn next_epoch(&self, stored: &v1::Views) -> u64 {
        let known = self.iter().flat_map(|report| [&report.stance.view, &report.stance.promise]);
        let views = known.chain([&stored.active, &stored.proposed]).flatten();
        let eras = self.iter().map(|report| report.status.era);
        1 + views.map(|view| view.epoch).chain(eras).max().unwrap_or(0)
    }

    /// The most copies that these members were started with, and the latest format that all can read.
    pub fn copies_and_format(&self, members: &[Member], places: u32) -> (u32, u32) {
        let statuses = || members.iter().filter_map(|&member| Some(&self.of(member)?.status));
        let copies = statuses().map(|status| status.copies).max().unwrap_or(1);
        (copies.min(places).max(1), statuses().map(|status| status.format).min().unwrap_or(0))
    }
}
