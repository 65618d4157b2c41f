//! Catching up with the members, and asking to be one.
//!
//! Nobody confirms while a proposal waits for a joiner to hold the cut. So a shard catches up in
//! rounds, and asks only when a round is short.

use crate::{FORMAT, base::Base, cluster::Barrier};

/// A round is short if it takes no more than this. After `PATIENT_ROUNDS`, a longer one will do.
const ROUND_MS: u64 = 250;
const LONG_ROUND_MS: u64 = 2000;
const PATIENT_ROUNDS: u32 = 8;
const MAX_PAUSE_MS: u64 = 16_000;

pub(crate) const FOREIGN: &str = "another volume: the address has been founded anew or recovered without \
    this one, and cannot take what it holds. Copy it if that matters, and then delete it; but if it holds a \
    backup that is being restored, run `topicmesh recover` instead";

#[derive(Default)]
pub(super) struct Joining {
    /// The round that is under way, and when it began.
    round: Option<(Barrier, u64)>,
    rounds: u32,
    /// The id of the view that it is catching up with.
    view: u64,
    /// After a view without it, though it had asked, it does not ask again before then.
    pause_ms: u64,
    paused_until_ms: u64,
}

impl Joining {
    /// Gives what the shard waits for, in plain words.
    pub fn advance(&mut self, base: &mut Base) -> String {
        if let Err(reason) = follow_lineage(base) {
            return reason;
        }
        let (id, now_ms) = (base.cluster.membership().view().id, base.now.steady_ms);
        if std::mem::replace(&mut self.view, id) != id
            && std::mem::take(&mut base.cluster.wishes.joins)
        {
            self.paused_until_ms = now_ms + self.pause_ms;
            self.pause_ms = (2 * self.pause_ms).clamp(ROUND_MS * 4, MAX_PAUSE_MS);
        }
        let (barrier, since_ms) =
            *self.round.get_or_insert_with(|| (base.cluster.barrier(), now_ms));
        let (membership, store) = (base.cluster.membership(), &base.store);
        let has_source = membership.sources().next().is_some();
        let is_fit =
            has_source && store.is_whole() && !store.is_stalled() && !membership.holds_void(store);
        let has_passed = membership.sources().all(|peer| peer.has_passed(barrier));
        let took_ms = now_ms - since_ms;
        let joins = &mut base.cluster.wishes.joins;
        *joins &= is_fit && took_ms < LONG_ROUND_MS;
        if is_fit && has_passed {
            let limit_ms = if self.rounds < PATIENT_ROUNDS { ROUND_MS } else { LONG_ROUND_MS };
            *joins |= took_ms < limit_ms && self.paused_until_ms <= now_ms;
            if took_ms >= ROUND_MS {
                (self.round, self.rounds) = (None, self.rounds.saturating_add(1));
            }
        }
        match (has_source, *joins) {
            (false, _) => "a member of the view to answer".into(),
            (true, false) => "what the members of the view have".into(),
            (true, true) => "a view with it, for which it must reach every member".into(),
        }
    }
}

/// Lets a shard that is out of the view take the members' records, or gives why it cannot.
pub(super) fn follow_lineage(base: &mut Base) -> Result<(), String> {
    let membership = base.cluster.membership();
    let view = membership.view();
    if membership.is_member() || base.cluster.stances().is_sealed() || view.id == 0 {
        return Ok(());
    } else if membership.is_foreign(&base.store) {
        return Err(FOREIGN.into());
    } else if view.format > FORMAT {
        return Err(format!("a release that can read format {}, as the others do", view.format));
    } else if view.lineage != base.cluster.stances().lineage() {
        base.cluster.adopt_lineage(&mut base.store);
    }
    Ok(())
}
