//! The subscription service: compare-and-swap, behind calls that are slow and whose replies get lost.

use std::collections::BTreeMap;

use fastrand::Rng;
use topicmesh_engine::{CallId, RegistryReply, RegistryRequest, Shard};
use topicmesh_proto::v1::{Members, Subscription, WatchEvent};

use crate::network::Delayed;

#[derive(Default)]
pub(crate) struct Registry {
    pub is_down: bool,
    pub members: Members,
    target_members: u32,
    subscriptions: BTreeMap<String, Subscription>,
    deleted: Vec<u64>,
    callers: BTreeMap<u32, Caller>,
}

#[derive(Default)]
struct Caller {
    watch: Option<Delayed<WatchEvent>>,
    calls: Delayed<(CallId, RegistryRequest)>,
    replies: Delayed<(CallId, RegistryReply)>,
}

impl Registry {
    pub fn target_members(&self) -> u32 {
        self.target_members
    }

    pub fn set_target_members(&mut self, target_members: u32, now_ms: u64, random: &mut Rng) {
        self.target_members = target_members;
        self.announce(WatchEvent::default(), now_ms, random);
    }

    pub fn wipe(&mut self, now_ms: u64, random: &mut Rng) {
        let missing = self.subscriptions.values().map(|stored| stored.id).collect();
        (self.members, self.subscriptions, self.deleted) = Default::default();
        self.announce(WatchEvent { missing, ..WatchEvent::default() }, now_ms, random);
    }

    pub fn knows(&self, queue: &str) -> bool {
        self.subscriptions.contains_key(queue)
    }

    pub fn call(
        &mut self,
        ordinal: u32,
        call: CallId,
        request: RegistryRequest,
        now_ms: u64,
        random: &mut Rng,
    ) {
        self.callers.entry(ordinal).or_default().calls.push((call, request), now_ms, random);
    }

    pub fn hang_up(&mut self, ordinal: u32) {
        self.callers.remove(&ordinal);
    }

    pub fn serve(
        &mut self,
        shard: &mut Shard,
        ordinal: u32,
        is_reachable: bool,
        now_ms: u64,
        random: &mut Rng,
    ) {
        let is_up = is_reachable && !self.is_down;
        while let Some((call, request)) = self.callers.entry(ordinal).or_default().calls.pop(now_ms)
        {
            let reply =
                if is_up { self.answer(request, now_ms, random) } else { RegistryReply::Failed };
            self.callers.entry(ordinal).or_default().replies.push((call, reply), now_ms, random);
        }
        if is_up && self.callers[&ordinal].watch.is_none() {
            let (changed, deleted) =
                (self.subscriptions.values().cloned().collect(), self.deleted.clone());
            let listing = self.stamp(WatchEvent {
                reset: true,
                complete: true,
                changed,
                deleted,
                ..WatchEvent::default()
            });
            self.callers
                .entry(ordinal)
                .or_default()
                .watch
                .insert(Delayed::default())
                .push(listing, now_ms, random);
        }
        let caller = self.callers.entry(ordinal).or_default();
        while let Some((call, reply)) = caller.replies.pop(now_ms) {
            shard.registry_replied(call, if is_up { reply } else { RegistryReply::Failed });
        }
        if caller.watch.take_if(|_| !is_up).is_some() {
            shard.registry_lost();
        }
        while let Some(event) = caller.watch.as_mut().and_then(|watch| watch.pop(now_ms)) {
            shard.registry_event(event);
        }
    }

    fn answer(&mut self, request: RegistryRequest, now_ms: u64, random: &mut Rng) -> RegistryReply {
        let mut event = WatchEvent::default();
        let reply = match request {
            RegistryRequest::SwapMembers(swap) => {
                if swap.expected_version == self.members.version {
                    self.members = swap.members.unwrap_or_default();
                }
                RegistryReply::Members(self.members.clone())
            }
            RegistryRequest::Create(create) => {
                let new = create.subscription.unwrap_or_default();
                if !self.deleted.contains(&new.id) {
                    event.changed.push(
                        self.subscriptions.entry(new.name.clone()).or_insert(new.clone()).clone(),
                    );
                }
                RegistryReply::Subscription(self.subscriptions.get(&new.name).cloned())
            }
            RegistryRequest::Claim(claim) => {
                let mut stored = self.subscriptions.get_mut(&claim.name);
                if let Some(stored) = stored
                    .as_mut()
                    .filter(|stored| stored.id == claim.id && stored.epoch < claim.epoch)
                {
                    (stored.home, stored.epoch) = (claim.home, claim.epoch);
                    event.changed.push(stored.clone());
                }
                RegistryReply::Subscription(stored.cloned())
            }
            RegistryRequest::Delete(delete) => {
                event.deleted = self
                    .subscriptions
                    .extract_if(.., |_, stored| stored.id == delete.id)
                    .map(|_| delete.id)
                    .collect();
                self.deleted.extend(&event.deleted);
                RegistryReply::Done
            }
            RegistryRequest::Report(_) => return RegistryReply::Done,
        };
        self.announce(event, now_ms, random);
        reply
    }

    fn stamp(&self, event: WatchEvent) -> WatchEvent {
        WatchEvent {
            target_members: self.target_members,
            members: Some(self.members.clone()),
            ..event
        }
    }

    fn announce(&mut self, event: WatchEvent, now_ms: u64, random: &mut Rng) {
        let event = self.stamp(event);
        for watch in self.callers.values_mut().filter_map(|caller| caller.watch.as_mut()) {
            watch.push(event.clone(), now_ms, random);
        }
    }
}
