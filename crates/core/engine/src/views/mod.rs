//! Having the subscription service change the view, in two swaps: one proposes it, and one activates
//! it once all of its members hold the same. `cluster/stance.rs` has what each member does between.
//!
//! Any shard may swap. They take turns only so as not to get in each other's way.

mod choice;
mod founding;
mod halt;
mod reports;

use topicmesh_proto::v1::{self, SwapViewsRequest, View};

pub use self::halt::RecoveryPlan;
use self::{choice::Troubles, halt::Halt, reports::Reports};
use crate::{
    Now, Phase, Refusal, RegistryRequest,
    base::Base,
    cluster::{Barrier, Subject},
};

/// How long each shard waits for the one before it to make a swap.
const TURN_MS: u64 = 400;
/// How long a proposal may get no closer before it is replaced. A shard that is not in it sees less
/// of that, and waits twice as long.
const PATIENCE_MS: u64 = 1500;

#[derive(Default)]
pub(crate) struct Views {
    troubles: Troubles,
    halt: Halt,
    /// The version of the stored views, and since when this shard has wanted to swap it.
    urge: Option<(u64, u64)>,
    /// The stored proposal, how much its members held, and since when.
    watched: Option<(u64, u64, u64)>,
    /// Set once the service was seen to have lost this version.
    seeding: Option<(u64, Barrier)>,
}

/// What to store, and which shards take turns at it.
struct Swap {
    active: Option<View>,
    proposed: Option<View>,
    among: Vec<u32>,
}

impl Views {
    /// `is_tick` is for the turns in which timeouts are looked at.
    pub fn advance(&mut self, is_tick: bool, base: &mut Base) {
        if !is_tick && base.cluster.stances().promise().is_none() {
            return;
        }
        let stored = base.cluster.registry().views().cloned();
        if is_tick {
            let reports = Reports::gather(base);
            self.troubles.note(&reports, base);
            self.halt.note(stored.as_ref(), &reports, base);
        }
        let Some(stored) = stored.filter(|_| !base.cluster.registry().is_parked()) else { return };
        match activation(&stored, base) {
            Some(swap) => self.swap_in_turn(stored.version, swap, base),
            None if !is_tick || base.cluster.phase() == Phase::Stopping => {}
            None => match self.change(&stored, base) {
                Some(swap) => self.swap_in_turn(stored.version, swap, base),
                None => self.urge = None,
            },
        }
    }

    /// How the address could go on, if it cannot by itself.
    pub fn recovery(&self, now: Now) -> Option<&RecoveryPlan> {
        self.halt.plan(now)
    }

    pub fn recover(&mut self, plan: &str, now: Now) -> Result<(), Refusal> {
        self.halt.recover(plan, now)
    }

    fn change(&mut self, stored: &v1::Views, base: &mut Base) -> Option<Swap> {
        let is_overdue = self.is_overdue(stored.proposed.as_ref(), base);
        let latest = base.cluster.membership().view();
        if self.halt.is_forced(base.now) || latest.id == 0 {
            let is_free = stored.proposed.is_none() || is_overdue;
            return is_free
                .then(|| founding::found(stored, self.halt.is_forced(base.now), base))?;
        } else if stored.active.as_ref().is_none_or(|active| active.id != latest.id) {
            return self.seed(stored, base).filter(|_| stored.proposed.is_none() || is_overdue);
        }
        let (reports, membership) = (Reports::gather(base), base.cluster.membership());
        let laggards = match stored.proposed.as_ref().filter(|_| membership.is_member()) {
            Some(proposed) if is_overdue => reports.laggards(proposed),
            // Two halves that have lost each other must not replace each other's proposals.
            Some(proposed) if !proposed.members.contains(&base.cluster.me()) => return None,
            Some(proposed) if !self.troubles.has_lost_one_of(proposed, base) => return None,
            _ => Vec::new(),
        };
        let view = choice::choose(&self.troubles, &laggards, &reports, base)?;
        let is_wanted = match &stored.proposed {
            Some(proposed) => !(is_same(&view, proposed) && reports.have_promised(proposed)),
            // A new view frees a shard whose proposal the service has lost. It also outdates an
            // annotation that was not needed, and so must not act later.
            None => {
                !is_same(&view, latest)
                    || reports.are_some_sealed_in(latest)
                    || halt::is_plan_for(latest, base.cluster.registry().recover())
            }
        };
        let among = view.members.iter().filter(|it| membership.contains(**it));
        let (among, epoch) = (among.map(|it| it.ordinal).collect(), reports.next_epoch(stored));
        let proposed = is_wanted.then(|| View { id: base.store.random_id(), epoch, ..view })?;
        Some(Swap { active: stored.active.clone(), proposed: Some(proposed), among })
    }

    /// Gives a service that has lost its data the view back. A majority says, after the loss, that it
    /// is not sealed, so no later view can have been activated.
    fn seed(&mut self, stored: &v1::Views, base: &mut Base) -> Option<Swap> {
        self.seeding.take_if(|(version, _)| *version != stored.version);
        let (_, barrier) =
            *self.seeding.get_or_insert_with(|| (stored.version, base.cluster.barrier()));
        let membership = base.cluster.membership();
        membership.has_heard_most(barrier).then(|| Swap {
            active: Some(membership.view().clone()),
            proposed: None,
            among: membership.all().map(|member| member.ordinal).collect(),
        })
    }

    fn is_overdue(&mut self, proposed: Option<&View>, base: &Base) -> bool {
        let Some(proposed) = proposed else { return false };
        let (progress, now_ms) = (Reports::gather(base).progress(proposed), base.now.steady_ms);
        self.watched.take_if(|(id, before, _)| (*id, *before) != (proposed.id, progress));
        let (_, _, since_ms) = *self.watched.get_or_insert((proposed.id, progress, now_ms));
        let is_in_it = proposed.members.contains(&base.cluster.me());
        // A member that cannot be done without may just be slow, so each replacement gets longer.
        let earlier = proposed.epoch.saturating_sub(base.cluster.membership().view().epoch + 1);
        since_ms + (PATIENCE_MS << (earlier.min(3) + u64::from(!is_in_it))) <= now_ms
    }

    fn swap_in_turn(&mut self, version: u64, swap: Swap, base: &mut Base) {
        let Swap { active, proposed, among } = swap;
        self.urge.take_if(|(before, _)| *before != version);
        let (_, since_ms) = *self.urge.get_or_insert((version, base.now.steady_ms));
        let before = among.iter().take_while(|&&ordinal| ordinal != base.config.ordinal).count();
        if since_ms + before as u64 * TURN_MS <= base.now.steady_ms {
            let views = Some(v1::Views { version, active, proposed });
            let request = RegistryRequest::SwapViews(SwapViewsRequest { address: None, views });
            base.cluster.registry_mut().call(Subject::Views, request, base.now, &mut base.outbox);
        }
    }
}

/// The second swap, once it may be made.
fn activation(stored: &v1::Views, base: &Base) -> Option<Swap> {
    let proposed =
        base.cluster.stances().promise().filter(|&it| stored.proposed.as_ref() == Some(it))?;
    let reports = Reports::gather(base);
    let may_follow = match proposed.follows {
        0 => true,
        _ => reports.meet_every_majority(stored.active.as_ref()?, &proposed.members),
    };
    (may_follow && reports.laggards(proposed).is_empty()).then(|| Swap {
        active: Some(proposed.clone()),
        proposed: None,
        among: proposed.members.iter().map(|member| member.ordinal).collect(),
    })
}

fn is_same(one: &View, other: &View) -> bool {
    (&one.members, one.copies, one.format) == (&other.members, other.copies, other.format)
}
