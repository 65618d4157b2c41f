//! Keeping a resource for each shared queue, and none for a queue that is gone. No client waits for this.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use topicmesh_proto::v1::{MirrorRequest, RemoveRequest, Subscription};

use super::Listing;
use crate::{
    QueueId, RegistryReply, RegistryRequest, base::Base, cluster::Subject, tables::QueueEntry,
    value,
};

/// How long a queue is left alone after a call: for the watch to show its effect, or before it is
/// tried again.
const PAUSE_MS: u64 = 2000;
/// However many queues are refused, as under a quota, about one is tried again in this time.
const FAILURE_GAP_MS: u64 = 100;
/// How many calls one round may plan.
const MAX_PLANNED: usize = 2048;

#[derive(Default)]
pub(super) struct Mirrors {
    /// The queues about which the listing and the tables may disagree.
    open: BTreeSet<QueueId>,
    /// Listed queues that are gone, and by which change of topology.
    gone: BTreeMap<QueueId, u64>,
    planned: VecDeque<(Subject, RegistryRequest)>,
    /// How many queues are not listed, and the name of one.
    lacking: Option<(usize, String)>,
    /// Of the last call, if it failed.
    error: Option<String>,
}

impl Mirrors {
    pub fn lacking(&self) -> usize {
        self.lacking.as_ref().map_or(0, |&(count, _)| count)
    }

    /// In plain words, or empty.
    pub fn trouble(&self) -> String {
        self.lacking.as_ref().zip(self.error.as_ref()).map_or(String::new(), |((count, name), error)| {
            format!("queues without a DurableSubscription: {count}, such as '{name}'. They work all the same. {error}")
        })
    }

    /// Gives how long the queue is to be left alone.
    pub fn hear(&mut self, reply: RegistryReply) -> u64 {
        let RegistryReply::Failed(error) = reply else { return PAUSE_MS };
        self.error = Some(error);
        PAUSE_MS.max(self.lacking() as u64 * FAILURE_GAP_MS)
    }

    /// Plans the calls that would bring the listing in line. Only the queues that have `changed` since
    /// the last time, there or in the tables, can have come to need any.
    pub fn plan(&mut self, changed: &BTreeSet<QueueId>, listing: &Listing, base: &Base) {
        self.open.extend(changed);
        let (queues, settled) = (&base.tables().queues, base.cluster.in_force().settled);
        let is_gone = |&id: &QueueId| {
            let listed = listing.queues.get(&id)?;
            let is_input =
                !listed.subscription.applied.is_empty() && !queues.released.contains(&id);
            // One that cannot be read has no id of a queue, and is mended by a mirror.
            let is_input = is_input || listed.subscription.partial && !listed.subscription.claimed;
            let since = || self.gone.get(&id).copied().unwrap_or(base.tables().topology);
            (queues.get(id).is_none() && !is_input).then(|| (id, since()))
        };
        self.gone = self.open.iter().filter_map(is_gone).collect();
        let subject = |id: &QueueId| {
            let listed = &listing.queues[id].subscription;
            Subject::Queue(listed.virtual_host.clone(), listed.name.clone())
        };
        // The old resource must go first, or the new queue would show its arguments.
        let taken: BTreeSet<_> = self.gone.keys().map(subject).collect();
        let unlisted = |id| {
            queues.get(id).filter(|entry| {
                entry.owner.is_none() && !listing.get(id).is_some_and(|listed| listed.claimed)
            })
        };
        self.open.retain(|&id| self.gone.contains_key(&id) || unlisted(id).is_some());
        let lacking: Vec<_> = self
            .open
            .iter()
            .filter_map(|&id| unlisted(id))
            .filter(|it| it.since <= settled)
            .collect();
        self.lacking = lacking.first().map(|first| (lacking.len(), first.name().to_owned()));
        self.error.take_if(|_| lacking.is_empty());

        let view = base.cluster.membership().view().id;
        let removals = self.gone.iter().filter(|&(_, &since)| since <= settled).map(|(id, _)| {
            let Subscription { name, virtual_host, .. } = listing.queues[id].subscription.clone();
            let request = RemoveRequest { address: None, virtual_host, name, id: id.0, view };
            (subject(id), RegistryRequest::Remove(request))
        });
        let mirrors =
            lacking.iter().map(|it| mirror(it)).filter(|(subject, _)| !taken.contains(subject));
        let calls = removals.chain(mirrors);
        let registry = base.cluster.registry();
        let calls = calls.filter(|(subject, _)| registry.is_free(subject, base.now));
        self.planned = calls.take(MAX_PLANNED).collect();
    }

    pub fn make_calls(&mut self, base: &mut Base) {
        while base.cluster.is_leading()
            && base.cluster.registry().room() > 0
            && let Some((subject, request)) = self.planned.pop_front()
        {
            base.cluster.registry_mut().call(subject, request, base.now, &mut base.outbox);
        }
    }
}

fn mirror(entry: &QueueEntry) -> (Subject, RegistryRequest) {
    let subscription = Some(Subscription {
        virtual_host: entry.vhost.listed_name(),
        name: entry.name().into(),
        id: entry.id.0,
        durable: entry.declaration.durable,
        auto_delete: entry.declaration.auto_delete,
        arguments: value::table_to_proto(&entry.declaration.arguments),
        ..Subscription::default()
    });
    (
        Subject::Queue(entry.vhost.listed_name(), entry.name().into()),
        RegistryRequest::Mirror(MirrorRequest { address: None, subscription }),
    )
}
