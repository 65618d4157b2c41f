//! The relay itself: consume, publish, and ack what was confirmed.

use std::convert::Infallible;

use futures::{FutureExt, StreamExt};
use lapin::{
    Confirmation, Consumer, PublisherConfirm,
    options::{BasicAckOptions, BasicPublishOptions},
    types::{FieldTable, ShortString},
};
use tokio::sync::mpsc;

use crate::{
    link::{Deadlines, LinkError, step},
    metrics::LinkMetrics,
    session::Session,
};

pub(crate) struct Relay<'a> {
    pub(crate) source: &'a Session,
    /// Its channel must have confirms on.
    pub(crate) target: &'a Session,
    pub(crate) exchange: ShortString,
    pub(crate) mandatory: bool,
    /// Bounds what is in flight, and so is the link's flow control from end to end.
    pub(crate) prefetch: u16,
    pub(crate) deadlines: Deadlines,
    pub(crate) metrics: &'a LinkMetrics,
}

struct InFlight {
    tag: u64,
    size_bytes: usize,
    confirm: PublisherConfirm,
}

impl Relay<'_> {
    /// Forwards the queue's messages until anything at all goes wrong. Their bodies are never
    /// touched. `pass_envelope` is called once for each, before it is published.
    pub(crate) async fn run(
        &self,
        queue: ShortString,
        arguments: FieldTable,
        pass_envelope: impl Fn() -> Result<(), LinkError>,
    ) -> Result<Infallible, LinkError> {
        let (source, deadline) = (&self.source.channel, self.deadlines.answer);
        step("setting prefetch", deadline, source.basic_qos(self.prefetch, Default::default()))
            .await?;
        let consume =
            source.basic_consume(queue, "forwarder".into(), Default::default(), arguments);
        let deliveries = step("subscribing", deadline, consume).await?;
        self.metrics.up.set(1);
        tracing::info!(peer = self.metrics.peer, "link is up");

        let (sent, unconfirmed) = mpsc::channel(self.prefetch.into());
        tokio::select! {
            biased;
            result = self.acknowledge(unconfirmed) => result,
            result = self.publish(deliveries, pass_envelope, &sent) => result,
            error = self.target.lost() => Err(error),
        }
    }

    async fn publish(
        &self,
        mut deliveries: Consumer,
        pass_envelope: impl Fn() -> Result<(), LinkError>,
        sent: &mpsc::Sender<InFlight>,
    ) -> Result<Infallible, LinkError> {
        loop {
            let delivery = deliveries.next().await.ok_or(LinkError::Cancelled)?;
            let delivery =
                delivery.map_err(|error| LinkError::Amqp { step: "consuming", error })?;
            pass_envelope()?;
            let options = BasicPublishOptions { mandatory: self.mandatory, immediate: false };
            let (target, body) = (&self.target.channel, &delivery.data);
            let size_bytes = body.len();
            self.metrics.unconfirmed_bytes.inc_by(size_bytes as i64);
            let exchange = self.exchange.clone();
            let publish =
                target.basic_publish(exchange, "".into(), options, body, Default::default());
            let confirm = step("publishing", self.deadlines.confirm, publish).await?;
            let message = InFlight { tag: delivery.delivery_tag, size_bytes, confirm };
            sent.send(message).await.expect("both halves end together");
        }
    }

    async fn acknowledge(
        &self,
        mut unconfirmed: mpsc::Receiver<InFlight>,
    ) -> Result<Infallible, LinkError> {
        let mut oldest = None;
        loop {
            let mut message = match oldest.take() {
                Some(message) => message,
                None => unconfirmed.recv().await.expect("both halves end together"),
            };
            let answer = step("confirming", self.deadlines.confirm, &mut message.confirm).await?;
            self.count_if_stored(&message, answer)?;

            // One ack covers all that are confirmed by now.
            let mut tag = message.tag;
            while let Ok(mut message) = unconfirmed.try_recv() {
                let Some(answer) = (&mut message.confirm).now_or_never() else {
                    oldest = Some(message);
                    break;
                };
                let answer = answer.map_err(|error| LinkError::Amqp { step: "confirming", error });
                self.count_if_stored(&message, answer?)?;
                tag = message.tag;
            }
            let ack = self.source.channel.basic_ack(tag, BasicAckOptions { multiple: true });
            step("acking", self.deadlines.confirm, ack).await?;
        }
    }

    fn count_if_stored(&self, message: &InFlight, answer: Confirmation) -> Result<(), LinkError> {
        check_stored(answer)?;
        self.metrics.confirmed(message.size_bytes);
        self.metrics.unconfirmed_bytes.dec_by(message.size_bytes as i64);
        Ok(())
    }
}

pub(crate) fn check_stored(answer: Confirmation) -> Result<(), LinkError> {
    match answer {
        Confirmation::Ack(None) => Ok(()),
        Confirmation::Ack(Some(_)) => Err(LinkError::Returned),
        Confirmation::Nack(_) | Confirmation::NotRequested => Err(LinkError::Nacked),
    }
}
