//! What each part does when the shard begins to serve, or stops.

use super::Shard;
use crate::{Effect, Phase, consumers::Consumers, life::MEETING_MS};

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
        self.base.cluster.set_phase(phase);
        self.base.store.set_serving(phase == Phase::Serving);
    }

    fn begin_serving(&mut self) {
        let (is_first, base) = (!self.base.cluster.has_served(), &mut self.base);
        let starts_address =
            is_first && !base.cluster.peers().greeted().any(|it| it.status.has_served);
        let flushes = starts_address && base.config.last_value.is_some_and(|it| it.flush_on_start);
        base.store.write_start(base.cluster.membership().members().clone(), is_first, flushes);
        self.enter(Phase::Serving);
        self.base.store.witness();
        self.topology.delete_stranded_queues(&mut self.base);
        self.hand_on();
        self.homes.start((!is_first).then_some(self.base.now.steady_ms + MEETING_MS), &self.base);
        if !is_first {
            // A session may still carry asks for the queues as they were, from consumers that have left.
            self.base.cluster.end_all_sessions(&mut self.base.outbox);
        }
    }

    fn close_clients(&mut self, next: Phase) {
        // What consumers have acked still counts. The homes take back the rest, and wait a while
        // for the clients to come back before they delete an auto-delete queue.
        self.consumers.send_flows(&mut self.base.read_only());
        self.hand_on();
        self.homes.serve_waiting_asks(&mut self.topology, &mut self.base);
        self.hand_on();
        self.homes.cut_off(self.base.config.ordinal, self.base.now);
        // The consumers go first, or they would be told that their exclusive queues were deleted.
        self.consumers = Consumers::default();
        self.publishers.forget_all();
        for queue in self.requests.forget_all() {
            self.topology.delete_queue(queue, &mut self.base);
        }
        self.hand_on();
        self.homes.stop();
        let reason = match next {
            Phase::Stopping => "this shard is stopping",
            Phase::Draining => "this shard is leaving the address",
            _ => "this shard must catch up with the others",
        };
        self.base.outbox.push(Effect::CloseClients { reason });
    }
}
