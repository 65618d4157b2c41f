//! The way to the subscription service. Calls are slow, replies get lost, and a call that its
//! caller has given up may still arrive.

use std::collections::BTreeMap;

use fastrand::Rng;
use topicmesh_engine::{CallId, RegistryReply, RegistryRequest, Shard};
use topicmesh_proto::v1::WatchEvent;

use crate::{FakeRegistry, network::Delayed};

/// The longest that a call which was given up stays on its way.
const STRAY_MS: u64 = 3000;

#[derive(Default)]
pub(crate) struct Calls {
    callers: BTreeMap<u32, Caller>,
    /// With when each arrives.
    strays: Vec<(u64, RegistryRequest)>,
}

#[derive(Default)]
struct Caller {
    watch: Option<Delayed<WatchEvent>>,
    calls: Delayed<(CallId, RegistryRequest)>,
    replies: Delayed<(CallId, RegistryReply)>,
}

impl Calls {
    pub fn call(
        &mut self,
        ordinal: u32,
        call: (CallId, RegistryRequest),
        now_ms: u64,
        random: &mut Rng,
    ) {
        self.callers.entry(ordinal).or_default().calls.push(call, now_ms, random);
    }

    pub fn hang_up(&mut self, ordinal: u32) {
        self.callers.remove(&ordinal);
    }

    pub fn serve(
        &mut self,
        registry: &mut FakeRegistry,
        shard: &mut Shard,
        is_reachable: bool,
        now_ms: u64,
        random: &mut Rng,
    ) {
        let (ordinal, is_up) = (shard.config().ordinal, is_reachable && !registry.is_down);
        let failure = || RegistryReply::Failed("the service cannot be reached".into());
        for (_, request) in self.strays.extract_if(.., |(due_ms, _)| *due_ms <= now_ms) {
            if !registry.is_down {
                registry.answer(request);
            }
        }
        let caller = self.callers.entry(ordinal).or_default();
        while let Some((call, request)) = caller.calls.pop(now_ms) {
            if !is_up && random.u8(..8) == 0 {
                self.strays.push((now_ms + random.u64(..STRAY_MS), request.clone()));
            }
            let reply = if is_up { registry.answer(request) } else { failure() };
            caller.replies.push((call, reply), now_ms, random);
        }
        self.spread_news(registry, now_ms, random);

        let caller = self.callers.entry(ordinal).or_default();
        if is_up && caller.watch.is_none() {
            caller.watch.insert(Delayed::default()).push(registry.listing(), now_ms, random);
        }
        while let Some((call, reply)) = caller.replies.pop(now_ms) {
            shard.registry_replied(call, if is_up { reply } else { failure() });
        }
        if caller.watch.take_if(|_| !is_up).is_some() {
            shard.registry_lost();
        }
        while let Some(event) = caller.watch.as_mut().and_then(|watch| watch.pop(now_ms)) {
            shard.registry_event(event);
        }
    }

    fn spread_news(&mut self, registry: &mut FakeRegistry, now_ms: u64, random: &mut Rng) {
        for event in registry.take_news() {
            for watch in self.callers.values_mut().filter_map(|caller| caller.watch.as_mut()) {
                watch.push(event.clone(), now_ms, random);
            }
        }
    }
}
