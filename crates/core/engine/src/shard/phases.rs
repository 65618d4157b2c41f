//! What each part does when the shard begins to serve, or stops.

use super::Shard;
use crate::{Effect, Phase, consumers::Consumers, homes::Homes};

impl Shard {
    /// Clients are served only in [`Phase::Serving`].
    pub fn phase(&self) -> Phase {
        self.base.cluster.phase()
    }

    /// Closes the clients and hands the queues over. [`Effect::Stopped`] follows within seconds;
    /// forwarders and peers must stay connected until then.
    pub fn stop(&mut self) {
        if self.phase() != Phase::Stopping {
            self.enter(Phase::Stopping);
            self.is_turn_due = true;
        }
    }

    pub(super) fn advance_life(&mut self) {
        while let Some(phase) = self.life.advance(&self.homes, &mut self.recovery, &mut self.base) {
            match phase {
                Phase::Serving => self.begin_serving(),
                phase => self.enter(phase),
            }
        }
        self.hand_on();
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        tracing::info!(?phase, "the shard enters a new phase");
        if self.base.cluster.is_serving() {
            self.close_clients(phase);
        }
        self.life.begin_phase(self.base.now);
        self.subscriptions.start_afresh();
        self.base.cluster.set_phase(phase);
        self.base.store.set_serving(phase == Phase::Serving);
    }

    /// A view without this shard has closed its origin. Whatever it wrote now would be void, so its
    /// queues go without a last checkpoint, and its consumers' acks with them.
    pub(super) fn leave_view(&mut self) {
        (self.homes, self.consumers) = (Homes::default(), Consumers::default());
        if self.base.cluster.is_serving() {
            self.enter(Phase::Starting);
        }
        self.base.store.begin_origin();
        self.base.cluster.start_afresh(&self.base.store, &mut self.base.outbox);
    }

    fn begin_serving(&mut self) {
        let base = &mut self.base;
        let starts_address = !base.cluster.has_served()
            && !base.cluster.peers().greeted().any(|peer| peer.status.has_served);
        let flushes = starts_address && base.config.last_value.is_some_and(|it| it.flush_on_start);
        base.store.write_start(flushes);
        self.hand_on();
        self.enter(Phase::Serving);
        self.homes.start(&self.base);
        self.topology.lead(false, &mut self.base);
        self.recovery.repeat_void(&mut self.base);
        self.hand_on();
    }

    fn close_clients(&mut self, next: Phase) {
        // What consumers have acked still counts. The homes take back the rest, and wait a while
        // for the clients to come back before they delete an auto-delete queue.
        self.consumers.send_flows(&mut self.base.read_only());
        self.hand_on();
        self.homes.serve_waiting_asks(&mut self.base);
        self.hand_on();
        self.homes.cut_off(self.base.config.ordinal, self.base.now);
        // The consumers go first, or they would be told that their exclusive queues were deleted.
        self.consumers = Consumers::default();
        self.publishers.forget_all();
        self.requests.forget_all(&mut self.base);
        self.hand_on();
        self.homes.stop();
        self.topology.stop();
        let reason = match next {
            Phase::Stopping => "this shard is stopping",
            Phase::Draining => "this shard is leaving the address",
            _ => "this shard is cut off from the others, or must catch up with them",
        };
        self.base.outbox.push(Effect::CloseClients { reason });
    }
}
