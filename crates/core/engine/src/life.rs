//! What a shard waits for in each phase, and which phase comes next.
//!
//! ```text
//! Starting <─> Rebuilding
//!    │ ^
//!    v │ evicted, or too far behind
//! Serving ─> Draining (back to Starting if it is given a place again)
//!
//! any ─> Stopping
//! ```

use topicmesh_proto::v1::Member;

use crate::{
    Effect, Now, Phase,
    base::Base,
    cluster::{Gather, Gathered, Peer, Waiting},
    homes::Homes,
    position::Vector,
    recovery::Recovery,
};

/// How long a starting shard waits for members that do not answer.
pub(crate) const MEETING_MS: u64 = 2000;
/// How long a stopping shard waits for the others to store its last records.
const FAREWELL_MS: u64 = 3000;
/// How long the others are given to stop counting a draining shard as one of their copies.
const NOTICE_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Life {
    /// When the phase began.
    since_ms: u64,
    waiting_for: Option<Waiting>,
    /// Starting: other shards have written records, so a new volume has something to copy.
    has_heard_of_data: bool,
    gather: Option<Gather>,
    /// Draining: what the remaining members must hold before this shard may leave.
    must_be_held: Option<Vector>,
    /// The remaining members hold all our records, so our removal is a finished drain, not an eviction.
    is_held: bool,
    /// Stopping: how far the log must sync for the last snapshot to be on disk.
    last_write: Option<u64>,
    has_stopped: bool,
}

/// The phase to enter, if any, or what is being waited for.
type Next = Result<Option<Phase>, Waiting>;

impl Life {
    pub fn waiting_for(&self) -> Option<&str> {
        self.waiting_for.as_deref()
    }

    pub fn begin_phase(&mut self, now: Now) {
        let has_heard_of_data = self.has_heard_of_data;
        *self = Self { since_ms: now.steady_ms, has_heard_of_data, ..Self::default() };
    }

    /// For a shard that is not serving. Gives the phase that it must enter now.
    pub fn advance(
        &mut self,
        homes: &Homes,
        recovery: &mut Recovery,
        base: &mut Base,
    ) -> Option<Phase> {
        let next = match base.cluster.phase() {
            Phase::Serving => return None,
            Phase::Starting | Phase::Draining if self.cannot_hand_over(homes, base) => {
                tracing::warn!(
                    "restarting, since the queues cannot be handed over while its log is damaged"
                );
                Ok(Some(Phase::Stopping))
            }
            Phase::Starting => self.start(homes, recovery, base),
            Phase::Rebuilding => recovery.rebuild(base).map(|()| Some(Phase::Starting)),
            Phase::Draining => self.leave(homes, recovery, base),
            Phase::Stopping => self.finish(homes, base),
        };
        self.waiting_for = next.as_ref().err().cloned();
        next.ok().flatten()
    }

    /// The last checkpoints wait for a rescan, which waits for a damaged record, which may wait for
    /// this shard to rejoin or rebuild. The queues cannot just be dropped: this origin's later
    /// frontiers would speak for them.
    fn cannot_hand_over(&self, homes: &Homes, base: &Base) -> bool {
        !homes.is_empty()
            && homes.is_rescanning()
            && !base.store.is_whole()
            && self.has_lasted(FAREWELL_MS, base.now)
    }

    fn has_lasted(&self, duration_ms: u64, now: Now) -> bool {
        self.since_ms + duration_ms <= now.steady_ms
    }

    fn start(&mut self, homes: &Homes, recovery: &Recovery, base: &mut Base) -> Next {
        if !homes.is_empty() {
            return Err("its queues to be handed over".into());
        } else if !has_place(base) {
            return Ok(Some(Phase::Draining));
        }
        base.cluster.join(&mut base.store, &mut base.outbox)?;
        if recovery.must_rebuild(base) {
            return Ok(Some(Phase::Rebuilding));
        } else if !base.tables().applied.covers(base.store.log().ends()) {
            return Err("a peer that has the damaged part of its log".into());
        }
        let (tables, peers) = (base.store.tables(), base.cluster.peers());
        self.has_heard_of_data |=
            !tables.applied.0.is_empty() || peers.greeted().any(Peer::has_data);
        // A volume that has never served cannot tell how much it lacks, so it waits until it has all
        // that a member has. With a part, it would also evict the shards that have the rest.
        let is_new = !tables.writers.has_volume(base.cluster.me().volume)
            && (!base.cluster.is_founder() || self.has_heard_of_data);
        let absent = base.cluster.membership().others().find(|it| peers.at(it.ordinal).is_none());
        let must_wait = || !self.has_lasted(MEETING_MS, base.now) || is_new && !has_a_source(base);
        if let Some(absent) = absent.filter(|_| must_wait()) {
            // What it had set out to get may be only what another new volume had.
            self.gather = None;
            return Err(format!("shard {} to answer", absent.ordinal));
        } else if let Some(sponsor) = awaited_sponsor(base) {
            return Err(format!("shard {} to take it back as a member", sponsor.ordinal));
        }
        let gather = self.gather.get_or_insert_with(|| base.cluster.peers_mut().gather(base.now));
        let gathered = gather.poll(base.cluster.peers(), &tables.applied, base.now);
        // What is stuck may have died with its writer, so the next try asks the peers anew.
        self.gather.take_if(|_| gathered == Gathered::Stuck);
        if gathered == Gathered::NotYet || gathered == Gathered::Stuck && is_new {
            return Err("the forwarders to bring what the other shards have".into());
        }
        Ok(Some(Phase::Serving))
    }

    fn leave(&mut self, homes: &Homes, recovery: &Recovery, base: &mut Base) -> Next {
        let (tables, me) = (base.store.tables(), base.cluster.me());
        if has_place(base) {
            return Ok(Some(Phase::Starting));
        } else if !base.cluster.is_member() {
            // An evicted shard may still have the only copy of something.
            let has_all =
                |peer: &Peer| peer.is_serving() && peer.applied.covers(&tables.significant.0);
            let is_safe = self.is_held
                || tables.significant.0.is_empty()
                || base.cluster.peers().greeted().any(has_all);
            return is_safe
                .then_some(None)
                .ok_or("another shard to get what only this one holds".into());
        } else if recovery.must_rebuild(base) && homes.is_empty() {
            // It could not read from the log how much the others hold.
            return Ok(Some(Phase::Rebuilding));
        }
        let queues = tables.queues.iter().filter(|it| it.home == me && it.owner.is_none()).count();
        if queues > 0 || !homes.is_empty() {
            return Err(format!("{queues} subscriptions to get new homes"));
        } else if !self.has_lasted(NOTICE_MS, base.now) {
            return Err("the other shards to stop counting on it".into());
        }
        let (membership, progress) =
            (base.cluster.membership(), base.cluster.progress(&base.store));
        let staying = || membership.all().filter(|member| membership.has_place(member.ordinal));
        if staying().count() < membership.copies() {
            return Err(format!("{} other shards to be members", membership.copies()));
        }
        let must_be_held = self.must_be_held.get_or_insert_with(|| tables.significant.clone());
        if let Some(member) = staying().find(|&member| !progress.holds(member, must_be_held)) {
            return Err(format!("shard {} to hold all that this one holds", member.ordinal));
        }
        self.is_held = true;
        base.cluster.remove_member(me, &mut base.outbox);
        Err("the subscription service to record that it has left".into())
    }

    fn finish(&mut self, homes: &Homes, base: &mut Base) -> Next {
        // The roll call is for auto-delete exchanges that this shard's clients have left unused.
        let is_finished = homes.is_empty()
            && base.cluster.roll_calls().is_idle()
            && base.cluster.progress(&base.store).is_stored_everywhere();
        match self.last_write {
            None if !is_finished && !self.has_lasted(FAREWELL_MS, base.now) => {
                return Err("the others to store its last records".into());
            }
            None => self.last_write = Some(base.store.snapshot()),
            Some(last_write) if last_write <= base.store.log().synced() && !self.has_stopped => {
                self.has_stopped = true;
                base.outbox.push(Effect::Stopped);
            }
            Some(_) => {}
        }
        Ok(None)
    }
}

/// The phase that a serving shard must enter: it has no place, is no member, or cannot catch up
/// from the log.
pub(crate) fn must_stop_serving(recovery: &Recovery, base: &Base) -> Option<Phase> {
    if !has_place(base) {
        return Some(Phase::Draining);
    }
    (!base.cluster.is_member() || recovery.must_rebuild(base)).then_some(Phase::Starting)
}

fn has_place(base: &Base) -> bool {
    base.cluster.membership().has_place(base.config.ordinal)
}

/// Whether a new volume is in touch with one that has all it needs: one that has served, and so is
/// not a half-made copy itself. If every member is in touch, there is no more to be had.
fn has_a_source(base: &Base) -> bool {
    let has_served = |member: Member| {
        let peer = base.cluster.peers().of(member);
        peer.is_some_and(|it| {
            it.status.has_served || base.tables().writers.has_volume(member.volume)
        })
    };
    let membership = base.cluster.membership();
    membership.others().any(has_served) || membership.reaches_every_place()
}

/// A member that a returning shard waits for. Were it to serve without, it could evict the others in
/// turn. Each side would then have collected records that the other lacks, and neither could copy
/// the other.
fn awaited_sponsor(base: &Base) -> Option<Member> {
    let membership = base.cluster.membership();
    let could = |member: &Member| {
        membership.has_place(member.ordinal)
            && base.cluster.peers().at(member.ordinal).is_none_or(Peer::is_serving)
    };
    membership.others().filter(|_| base.cluster.is_returning(base.tables())).find(could)
}
