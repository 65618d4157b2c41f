//! What a shard waits for in each phase, and which phase comes next.
//!
//! ```text
//! Starting <─> Rebuilding
//!    │ ^
//!    v │ out of the view, without a majority, or too far behind
//! Serving ─> Draining (back to Starting if it is given a place again)
//!
//! any ─> Stopping
//! ```

mod joining;

use topicmesh_proto::v1::View;

pub(crate) use self::joining::FOREIGN;
use self::joining::{Joining, follow_lineage};
use crate::{
    Effect, Now, Phase,
    base::Base,
    cluster::{Barrier, Peer, SILENCE_MS},
    homes::Homes,
    recovery::Recovery,
};

/// How long a stopping shard waits for the others to store its last records.
const FAREWELL_MS: u64 = 3000;
/// How much longer than [`SILENCE_MS`] a shard serves without a majority, if a new view may give it one.
const GRACE_MS: u64 = 1000;
/// And how much longer still, if that view has been proposed.
const PROPOSAL_MS: u64 = 1500;
/// Members that are heard by turns, further apart than this, make no majority.
const AT_ONCE_MS: u64 = 750;

#[derive(Default)]
pub(crate) struct Life {
    /// When the phase began.
    since_ms: u64,
    waiting_for: Option<String>,
    /// Starting, as a member.
    barrier: Option<Barrier>,
    /// Starting, out of the view.
    joining: Joining,
    /// Serving: when it last heard from a majority.
    majority_ms: u64,
    /// Stopping: how far the log must sync for the last snapshot to be on disk.
    last_write: Option<u64>,
    has_stopped: bool,
}

/// The phase to enter, if any, or what is being waited for, in plain words.
type Next = Result<Option<Phase>, String>;

impl Life {
    pub fn waiting_for(&self) -> Option<&str> {
        self.waiting_for.as_deref()
    }

    pub fn begin_phase(&mut self, now: Now) {
        *self = Self { since_ms: now.steady_ms, majority_ms: now.steady_ms, ..Self::default() };
    }

    /// For a shard that is not serving. Gives the phase that it must enter now.
    pub fn advance(
        &mut self,
        homes: &Homes,
        recovery: &mut Recovery,
        base: &mut Base,
    ) -> Option<Phase> {
        let wishes = base.cluster.wishes;
        let next = match base.cluster.phase() {
            Phase::Serving => return None,
            Phase::Stopping => self.finish(homes, base),
            _ if !homes.is_empty() => Err("its queues to be handed over".into()),
            Phase::Starting => self.start(recovery, base),
            Phase::Rebuilding => follow_lineage(base)
                .and_then(|()| recovery.rebuild(base))
                .map(|()| Some(Phase::Starting)),
            Phase::Draining => leave(base),
        };
        if base.cluster.wishes != wishes {
            base.cluster.peers_mut().owe_status();
        }
        self.waiting_for = next.as_ref().err().cloned();
        next.ok().flatten()
    }

    /// The phase that a serving shard must enter.
    pub fn must_stop_serving(&mut self, recovery: &Recovery, base: &Base) -> Option<Phase> {
        let membership = base.cluster.membership();
        let has_place = membership.has_place(base.config.ordinal);
        self.waiting_for = too_few_stay(base).filter(|_| !has_place);
        if !has_place && self.waiting_for.is_none() {
            return Some(Phase::Draining);
        }
        let is_recovered = ![0, membership.view().lineage].contains(&base.tables().lineage);
        (self.is_cut_off(base) || is_recovered || recovery.must_rebuild(base))
            .then_some(Phase::Starting)
    }

    /// Closing the clients only has them move sooner. What keeps a shard that is cut off from
    /// confirming is that no majority takes its records.
    fn is_cut_off(&mut self, base: &Base) -> bool {
        let (cluster, now_ms) = (&base.cluster, base.now.steady_ms);
        let view = cluster.membership().view();
        // Two of which one has promised to go on without the other can confirm nothing together.
        let leaves_out = |promise: Option<&View>, member| {
            promise.is_some_and(|it| !it.members.contains(&member))
        };
        let is_parting = |peer: &Peer| {
            leaves_out(cluster.stances().promise(), peer.member())
                || leaves_out(peer.stance().and_then(|it| it.promise.as_ref()), cluster.me())
        };
        let heard_ms = |member| match member == cluster.me() {
            true => Some(now_ms),
            false => cluster.peers().of(member).filter(|it| !is_parting(it)).map(Peer::in_touch_ms),
        };
        let majority_ms = |of: &View| {
            let mut heard: Vec<_> = of.members.iter().copied().filter_map(heard_ms).collect();
            heard.sort_unstable_by(|a, b| b.cmp(a));
            heard.get(of.members.len() / 2).map_or(0, |&ms| ms)
        };
        let at_once = Some(majority_ms(view)).filter(|&ms| now_ms < ms + AT_ONCE_MS);
        self.majority_ms =
            self.majority_ms.max(cluster.peers().awake_since_ms()).max(at_once.unwrap_or(0));
        // What it has promised may be in force by now, and may have gone on without it.
        let is_lost = |promise| {
            majority_ms(promise).max(cluster.peers().awake_since_ms()) + SILENCE_MS <= now_ms
        };
        if cluster.registry().views().is_none() && cluster.stances().promise().is_some_and(is_lost)
        {
            return true;
        }
        // A majority of a proposal counts only for as long as the service has that.
        let proposed = cluster.registry().views().and_then(|views| views.proposed.as_ref());
        let promise = cluster.stances().promise().filter(|&promise| Some(promise) == proposed);
        let majority_ms =
            promise.map_or(0, majority_ms).clamp(self.majority_ms, self.majority_ms + PROPOSAL_MS);
        let in_reach = 1 + cluster.membership().in_reach().count();
        let may_go_on = 2 * in_reach >= view.members.len() && cluster.registry().views().is_some();
        majority_ms + SILENCE_MS + if may_go_on { GRACE_MS } else { 0 } <= now_ms
    }

    fn start(&mut self, recovery: &Recovery, base: &mut Base) -> Next {
        let (membership, stances) = (base.cluster.membership(), base.cluster.stances());
        let (view, is_member) = (membership.view(), membership.is_member());
        let is_surplus = !is_wanted(base) && view.id != 0;
        if is_surplus && (!is_member || too_few_stay(base).is_none()) {
            return Ok(Some(Phase::Draining));
        } else if recovery.must_rebuild(base) {
            return Ok(Some(Phase::Rebuilding));
        } else if stances.is_sealed() {
            return Err("the shards to agree on a new view".into());
        } else if base.cluster.registry().views().is_none() && !is_member {
            base.cluster.wishes.joins = false;
            return Err("the subscription service, to become a member".into());
        } else if view.id == 0 {
            return Err("every shard of the address to answer, so that they can found it".into());
        } else if !is_member {
            return Err(self.joining.advance(base));
        } else if !base.tables().applied.covers(base.store.log().ends()) {
            return Err("a peer that has the damaged part of its log".into());
        }
        let awaits_leader = base.tables().lineage != view.lineage && !membership.is_leader();
        let is_open = stances.is_open();
        // Each member stops taking this shard's last origin when it is greeted by the new one. What
        // a member says that it has applied is all that it holds only while its log has no hole.
        // One that is proposing may be about to go on without this shard, and its new clients.
        let is_ready = |member| {
            membership.present(member).is_some_and(|it| it.status.whole && !it.status.proposing)
        };
        if let Some(absent) = membership.others().find(|&member| !is_open && !is_ready(member)) {
            self.barrier = None;
            return Err(format!("shard {} to answer, or a view without it", absent.ordinal));
        }
        let barrier = *self.barrier.get_or_insert_with(|| base.cluster.barrier());
        let membership = base.cluster.membership();
        if !is_open {
            if !membership.has_heard_all(barrier) {
                return Err("what the other shards have".into());
            }
            base.cluster.open(&mut base.store);
        } else if !membership.has_heard_most(barrier) {
            return Err("most of the shards in the view to answer".into());
        }
        if awaits_leader { Err("the leader to begin".into()) } else { Ok(Some(Phase::Serving)) }
    }

    fn finish(&mut self, homes: &Homes, base: &mut Base) -> Next {
        let is_stored = !base.cluster.membership().is_member()
            || base.cluster.progress(&base.store).is_stored_everywhere();
        let is_finished = homes.is_empty() && is_stored;
        match self.last_write {
            None if !is_finished && base.now.steady_ms < self.since_ms + FAREWELL_MS => {
                return Err("the others to store its last records".into());
            }
            None => {
                (self.last_write, base.cluster.wishes.leaves) = (Some(base.store.snapshot()), true)
            }
            Some(last_write) if last_write <= base.store.log().synced() && !self.has_stopped => {
                self.has_stopped = true;
                base.outbox.push(Effect::Stopped);
            }
            Some(_) => {}
        }
        Ok(None)
    }
}

/// The members that stay hold all that was committed, as soon as a view without this shard is active.
fn leave(base: &mut Base) -> Next {
    let membership = base.cluster.membership();
    if is_wanted(base) || membership.is_member() && too_few_stay(base).is_some() {
        base.cluster.wishes.leaves = false;
        return Ok(Some(Phase::Starting));
    } else if !membership.is_member() {
        return Ok(None);
    }
    base.cluster.wishes.leaves |= base.cluster.progress(&base.store).is_stored_everywhere();
    Err(match base.cluster.wishes.leaves {
        true => "a view without it".into(),
        false => "the other shards to hold all that this one holds".into(),
    })
}

/// A recovery also needs the shards that have been scaled away.
fn is_wanted(base: &Base) -> bool {
    base.cluster.membership().has_place(base.config.ordinal) || base.cluster.stances().is_founding()
}

/// What a shard that has been scaled away waits for, before it can do without its copy.
fn too_few_stay(base: &Base) -> Option<String> {
    let membership = base.cluster.membership();
    let copies = membership.view().copies.min(membership.places()).max(1) as usize;
    let staying = membership.all().filter(|member| membership.has_place(member.ordinal));
    (staying.count() < copies).then(|| format!("{copies} other shards to be members"))
}
