//! Replaces a target's queue that would drop its messages at the link's first break.
//!
//! RabbitMQ 3 takes an `x-delivery-limit` of -1 literally, and a queue's arguments cannot be
//! changed. So a stand-in collects for the target while the queue is emptied and deleted, and the new
//! queue collects while the stand-in is. After a crash at any step, the next attempt goes on.

use lapin::{options::BasicPublishOptions, types::ShortString};

use super::{Bridge, DEADLINES, LONGEST_PAUSE, broker::Broker, topology::Queues};
use crate::{
    envelope::Envelope,
    link::{LinkError, step},
    metrics::LinkMetrics,
    relay::check_stored,
    session::Session,
};

pub(super) struct Replacement<'a> {
    pub(super) bridge: &'a Bridge,
    pub(super) source: &'a Session,
    pub(super) to: &'a Broker,
    pub(super) metrics: &'a LinkMetrics,
}

impl Replacement<'_> {
    /// Does nothing for a sound queue. `target` is replaced whenever its connection breaks.
    pub(super) async fn run(&self, target: &mut Session) -> Result<(), LinkError> {
        const STEP: &str = "replacing the target's queue";
        let (topology, source) = (&self.bridge.topology, self.source);
        let Queues { queue, stand_in } = topology.queues(self.to);
        // Another link, in looking at the old queue, may declare it again just after it is deleted.
        while !step(STEP, DEADLINES.answer, topology.provide(source, queue)).await? {
            tracing::warn!(
                peer = self.metrics.peer,
                "replacing the queue {queue}, whose x-delivery-limit this RabbitMQ takes literally"
            );
            step(STEP, DEADLINES.answer, topology.provide(source, stand_in)).await?;
            self.retire(queue, target).await?;
        }
        if step(STEP, DEADLINES.answer, source.has_queue(stand_in)).await? {
            self.retire(stand_in, target).await?;
        }
        Ok(())
    }

    /// The queue drops what is given back, so this takes one message at a time, and holds on to it
    /// for as long as the target fails.
    async fn retire(&self, queue: &ShortString, target: &mut Session) -> Result<(), LinkError> {
        const STEP: &str = "emptying a queue that is being replaced";
        let channel = &self.source.channel;
        step(STEP, DEADLINES.answer, self.bridge.topology.unbind(channel, queue)).await?;
        let get = || channel.basic_get(queue.clone(), Default::default());
        while let Some(message) = step(STEP, DEADLINES.answer, get()).await? {
            let envelope = self.bridge.readdress(self.source.tap.delivered(), self.to)?;
            let (tag, body) = (message.delivery.delivery_tag, &message.delivery.data);
            while let Err(error) = self.publish(envelope.clone(), body, target).await {
                *target = self.reconnect(error).await;
            }
            self.metrics.confirmed(body.len());
            step(STEP, DEADLINES.answer, channel.basic_ack(tag, Default::default())).await?;
        }
        let delete = channel.queue_delete(queue.clone(), Default::default());
        step(STEP, DEADLINES.answer, delete).await.map(drop)
    }

    async fn publish(
        &self,
        envelope: Envelope,
        body: &[u8],
        target: &Session,
    ) -> Result<(), LinkError> {
        target.tap.stage(envelope);
        let (exchange, options) = (self.bridge.to_exchange.clone(), BasicPublishOptions::default());
        let publish =
            target.channel.basic_publish(exchange, "".into(), options, body, Default::default());
        let confirm = step("publishing", DEADLINES.confirm, publish).await?;
        check_stored(step("confirming", DEADLINES.confirm, confirm).await?)
    }

    async fn reconnect(&self, mut error: LinkError) -> Session {
        loop {
            self.metrics.failed(&error);
            tracing::warn!(peer = self.metrics.peer, "link is down, and will be retried: {error}");
            tokio::time::sleep(LONGEST_PAUSE).await;
            match self.to.open_as_target(DEADLINES.answer).await {
                Ok(target) => return target,
                Err(next) => error = next,
            }
        }
    }
}
