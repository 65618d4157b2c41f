//! `DurableSubscription`s, which are an input and a mirror, and the definitions in the address's
//! spec. The log alone says which queues there are.
//!
//! Every shard keeps the service's listing, and only the leader acts on it. Nothing is ever deleted
//! because the listing lacks it.

mod applied;
mod definitions;
mod guard;
mod listing;
mod mirror;
mod report;

use std::collections::BTreeSet;

use topicmesh_proto::v1::WatchEvent;

pub(crate) use self::{guard::guard_applied, listing::Listing, report::Remarks};
use self::{listing::Followed, mirror::Mirrors, report::Reports};
use crate::tables::Change;
use crate::{CallId, QueueId, RegistryReply, base::Base, cluster::Subject, topology::removals};

const INTERVAL_MS: u64 = 500;
const RETRY_MS: u64 = 250;
/// Following every applied resource is spaced by a millisecond for this many.
const FOLLOWED_PER_MS: u64 = 5;
const DEFINITIONS_RETRY_MS: u64 = 2000;
const MAX_DOOMED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Subscriptions {
    listing: Listing,
    /// Queues whose resource was deleted on purpose.
    doomed: BTreeSet<QueueId>,
    /// The queues that have changed since the last round, in the listing or in the tables. `None` if
    /// any may have, as when this shard did not lead.
    changed: Option<BTreeSet<QueueId>>,
    /// The change of topology at which every applied resource was last followed, and when next to do so.
    followed: (u64, u64),
    mirrors: Mirrors,
    reports: Reports,
    due_ms: u64,
}

impl Subscriptions {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// How many queues the service does not list, if this shard leads.
    pub fn unmirrored(&self) -> usize {
        self.mirrors.lacking()
    }

    /// Has the next round of [`reconcile`](Self::reconcile) begin with the next tick.
    pub fn hurry(&mut self) {
        self.due_ms = 0;
    }

    /// For a new lineage, whose backup may have been restored precisely to undo one.
    pub fn forget_deletions(&mut self) {
        self.doomed.clear();
    }

    /// For when the tables may have changed unnoticed.
    pub fn start_afresh(&mut self) {
        (self.changed, self.listing.followed) = (None, None);
        self.reports.note_all();
    }

    /// Some queues' homes may have come into reach, or gone out of it.
    pub fn follow_reach(&mut self) {
        self.reports.note_all();
    }

    pub fn follow(&mut self, change: &Change) {
        match change {
            Change::Created(id) | Change::Deleted(id) => self.note(*id),
            Change::Settled(id, _) | Change::DeadLettersRemoved(id) => self.reports.note(*id),
            Change::Moved(ids) | Change::Checkpointed(ids) => {
                ids.iter().for_each(|&id| self.reports.note(id))
            }
            Change::Bound(_) | Change::Replay(_) | Change::Ruled(_) | Change::Declared { .. } => {}
        }
    }

    fn note(&mut self, id: QueueId) {
        self.changed.iter_mut().for_each(|changed| _ = changed.insert(id));
        self.reports.note(id);
    }

    /// Gives whether a round is due, and if so counts it as begun.
    pub fn begin_round(&mut self, base: &mut Base) -> bool {
        let is_due = self.due_ms <= base.now.steady_ms;
        if is_due {
            self.due_ms = base.now.steady_ms + INTERVAL_MS;
            base.cluster.registry_mut().end_pauses(base.now);
        }
        is_due
    }

    pub fn hear_watch(&mut self, event: WatchEvent) {
        if event.reset {
            self.listing = Listing::default();
            self.reports.repeat_last();
            self.start_afresh();
        }
        if let Some(definitions) = event.definitions {
            (self.listing.definitions, self.listing.followed) = (Some(definitions), None);
            self.hurry();
        }
        for id in event.missing.iter().chain(&event.deleted) {
            self.listing.remove(QueueId(*id));
            self.note(QueueId(*id));
        }
        if self.doomed.len() > MAX_DOOMED {
            self.doomed.clear();
        }
        if !event.deleted.is_empty() || event.changed.iter().any(applied::asks_for_something) {
            self.hurry();
        }
        self.doomed.extend(event.deleted.into_iter().map(QueueId));
        for subscription in event.changed {
            if applied::asks_for_something(&subscription) {
                // A new resource gets its status from a report, even if the figures are the same.
                self.reports.forget(QueueId(subscription.id));
            }
            self.doomed.remove(&QueueId(subscription.id));
            self.note(QueueId(subscription.id));
            self.listing.insert(subscription);
        }
    }

    pub fn hear_reply(&mut self, call: CallId, reply: RegistryReply, base: &mut Base) {
        let Some(subject) = base.cluster.registry_mut().answered(call) else { return };
        let pause_ms = match (&subject, reply) {
            (_, RegistryReply::Views(views)) => {
                return base.cluster.hear_views(views, &mut base.store);
            }
            (Subject::Queue(..), reply) => self.mirrors.hear(reply),
            (_, RegistryReply::Done) => return,
            (subject, RegistryReply::Failed(_)) => {
                if *subject == Subject::Report {
                    self.reports = Reports::default();
                }
                RETRY_MS
            }
        };
        base.cluster.registry_mut().pause(subject, base.now.steady_ms + pause_ms);
        self.make_calls(base);
    }

    pub fn reconcile(&mut self, base: &mut Base) {
        if !base.cluster.is_leading() {
            self.doomed.retain(|&id| base.queue(id).is_some());
            (self.mirrors, self.listing.problems, self.listing.followed, self.changed) =
                Default::default();
            return;
        }
        let doomed = std::mem::take(&mut self.doomed).into_iter();
        let doomed: Vec<_> = doomed.filter(|&id| base.queue(id).is_some()).collect();
        removals::delete_queues(&doomed, false, base);
        if !base.cluster.registry().is_current() {
            self.changed = None;
            return;
        }
        self.follow_definitions(base);
        let mut changed = self.changed.replace(BTreeSet::new()).unwrap_or_else(|| {
            let declared = base.tables().queues.iter().map(|entry| entry.id);
            declared.chain(self.listing.queues.keys().copied()).collect()
        });
        changed.extend(self.listing.problems.keys());
        // Any change of topology may have taken an exchange from under a resource's bindings.
        let (topology, now_ms) = (base.tables().topology, base.now.steady_ms);
        if self.followed.0 != topology && self.followed.1 <= now_ms {
            self.followed = (topology, now_ms + self.listing.asking.len() as u64 / FOLLOWED_PER_MS);
            changed.extend(&self.listing.asking);
        }
        for &id in &changed {
            applied::follow_listed(id, &mut self.listing, base);
            self.reports.note(id);
        }
        self.mirrors.plan(&changed, &self.listing, base);
    }

    /// No client can undo what is applied, so it is followed again only where that has failed.
    fn follow_definitions(&mut self, base: &mut Base) {
        let Listing { definitions: Some(wanted), followed, .. } = &mut self.listing else { return };
        let now_ms = base.now.steady_ms;
        let is_due = |it: &Followed| {
            !it.problems.is_empty()
                && it.topology != base.tables().topology
                && it.retry_ms <= now_ms
        };
        if followed.as_ref().is_none_or(is_due) {
            let problems = definitions::follow(wanted, base);
            let (generation, topology) = (wanted.generation, base.tables().topology);
            *followed = Some(Followed {
                generation,
                topology,
                problems,
                retry_ms: now_ms + DEFINITIONS_RETRY_MS,
            });
        }
    }

    /// Makes as many of the planned calls as may be under way.
    pub fn make_calls(&mut self, base: &mut Base) {
        self.mirrors.make_calls(base);
    }

    pub fn report(&mut self, remarks: Remarks, base: &mut Base) {
        self.reports.send(&self.listing, remarks, self.mirrors.trouble(), base);
    }
}
