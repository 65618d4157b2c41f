//! What consumers hear from their queues' homes, and what they do when a queue moves or goes.

use topicmesh_proto::peer::{Answer, Ask, Deliver, Flow, Run, ask::Kind, peer_message};

use super::Consumers;
use crate::{
    ClientEvent, ConsumerId, QueueId, base::ReadOnly, consumer::State, delivery::Settlement,
    outbox::Outbox,
};

impl Consumers {
    pub fn hear_delivery(&mut self, from: u32, deliver: &Deliver, outbox: &mut Outbox) {
        let (id, home) = (ConsumerId(deliver.consumer), self.links.home(QueueId(deliver.queue)));
        let is_from_home = home.is_some_and(|it| (it.ordinal, it.epoch) == (from, deliver.epoch));
        match self.all.get_mut(id) {
            Some(consumer)
                if is_from_home && consumer.state != State::Cancelled && !deliver.last =>
            {
                consumer.receive(&deliver.runs);
                if let Some(total) = consumer.options.metered.filter(|_| consumer.excess() > 0) {
                    self.grant(id, total);
                }
                self.review(id, outbox);
            }
            _ => outbox.send(from, peer_message::Kind::Ask(turn_away(deliver))),
        }
    }

    pub fn hear_attached(
        &mut self,
        id: ConsumerId,
        from: u32,
        answer: &Answer,
        outbox: &mut Outbox,
    ) {
        let Some(consumer) = self.all.get_mut(id) else { return };
        if self.links.home(consumer.queue).is_none_or(|home| home.ordinal != from) {
            return;
        }
        let (client, is_interrupted) = (consumer.client, consumer.attached(answer));
        let is_refused = consumer.is_attached() && answer.refused;
        self.stalled.remove(&id);
        match &mut consumer.state {
            State::Attaching(accepted) => *accepted = Some(!answer.refused),
            _ if is_interrupted => outbox.tell(client, ClientEvent::Interrupted(id)),
            // An exclusive consumer came while this shard was out of the home's reach.
            _ if is_refused => self.revoke(id, outbox),
            _ => self.review(id, outbox),
        }
    }

    /// The queue may have another home.
    pub fn follow_home(&mut self, queue: QueueId, cx: &mut ReadOnly<'_>) {
        self.links.follow_home(queue, &mut self.all, cx);
    }

    /// Any queue's home may have come into reach, or gone out of it.
    pub fn follow_homes(&mut self, cx: &mut ReadOnly<'_>) {
        self.links.follow_homes(&mut self.all, cx);
    }

    /// What has been acked may be pending again, and a new home must not hear of the old acks.
    pub fn follow_replay(&mut self, queue: QueueId) {
        self.links.forget_acks(queue);
    }

    /// Cancels a queue's consumers, and tells their clients.
    fn revoke_all(&mut self, queue: QueueId, outbox: &mut Outbox) {
        let ids: Vec<_> = self.links.consumers(queue).collect();
        ids.into_iter().for_each(|id| self.revoke(id, outbox));
    }

    /// The queue is deleted, so what its consumers hold no longer matters.
    pub fn forget_queue(&mut self, queue: QueueId, outbox: &mut Outbox) {
        self.revoke_all(queue, outbox);
        let ids: Vec<_> = self.links.consumers(queue).collect();
        ids.into_iter().for_each(|id| _ = self.remove(id));
        self.links.remove_queue(queue);
    }

    fn revoke(&mut self, id: ConsumerId, outbox: &mut Outbox) {
        let Some(consumer) = self.all.get(id) else { return };
        if !matches!(consumer.state, State::Attaching(_) | State::Cancelled) {
            outbox.tell(consumer.client, ClientEvent::Cancelled(id));
        }
        self.cancel(id, outbox);
    }
}

/// The ask that returns a delivery which nobody here is waiting for. After a consumer's last
/// delivery, it tells the home that nothing more is on its way back.
fn turn_away(deliver: &Deliver) -> Ask {
    let unsent = |run: &Run| Settlement::Unsent.to_proto(run.span.unwrap_or_default().into());
    let kind = match deliver.last {
        true => Kind::Farewell(deliver.consumer),
        false => Kind::Flow(Flow {
            settles: deliver.runs.iter().filter(|run| !run.shown).map(unsent).collect(),
            ..Flow::default()
        }),
    };
    let Deliver { queue, epoch, serving, .. } = *deliver;
    Ask { queue, epoch, serving, kind: Some(kind), ..Ask::default() }
}
