//! NATS's own client library, as a client of the load generator.

use std::{collections::VecDeque, error, io, time::Duration};

use async_nats::{
    Subject,
    jetstream::{self, consumer::PushConsumer, context::PublishAckFuture},
};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use tokio::{sync::mpsc, task::spawn_local};
use topicmesh_load::{
    Client, Endpoint, Workload,
    client::{Delivery, Error, Event},
};

const PATIENCE: Duration = Duration::from_secs(60);
/// As many as an AMQP client would find in one read.
const EVENTS_PER_TRANSFER: usize = 512;

/// The library's calls all wait, so tasks make them in order. The workload's window and prefetch bound
/// the queues between.
pub struct NatsClient {
    client: async_nats::Client,
    outgoing: Option<mpsc::UnboundedSender<(Subject, Bytes)>>,
    confirms: Option<mpsc::UnboundedReceiver<Result<(), Error>>>,
    messages: Option<jetstream::consumer::push::Messages>,
    arrived: VecDeque<jetstream::Message>,
    latest: Option<jetstream::Message>,
    /// How many publishes have been confirmed, and how many of those reported.
    confirmed: (u64, u64),
    is_cancelled: bool,
}

pub async fn connect(port: u16) -> Result<async_nats::Client, Error> {
    async_nats::connect(format!("127.0.0.1:{port}")).await.map_err(failed)
}

fn failed(error: impl Into<Box<dyn error::Error + Send + Sync>>) -> Error {
    io::Error::other(error).into()
}

impl NatsClient {
    fn context(&self) -> jetstream::Context {
        let mut context = jetstream::new(self.client.clone());
        context.set_timeout(PATIENCE);
        context
    }

    fn send(&self, subject: Subject, payload: Bytes) {
        // A task that has ended has reported why.
        let _ = self.outgoing.as_ref().expect("it is prepared").send((subject, payload));
    }
}

impl Client for NatsClient {
    const HAS_QUEUES: bool = false;

    type Envelope = Subject;

    async fn open(endpoint: &Endpoint, _: u16) -> Result<Self, Error> {
        Ok(Self {
            client: connect(endpoint.port()).await?,
            outgoing: None,
            confirms: None,
            messages: None,
            arrived: VecDeque::new(),
            latest: None,
            confirmed: (0, 0),
            is_cancelled: false,
        })
    }

    async fn transfer(&mut self) -> Result<(), Error> {
        if let Some(confirms) = &mut self.confirms {
            let mut answers = Vec::new();
            confirms.recv_many(&mut answers, EVENTS_PER_TRANSFER).await;
            self.confirmed.0 += answers.len() as u64;
            return answers.into_iter().collect();
        }
        let messages = self.messages.as_mut().expect("it publishes or consumes");
        let first = messages.next().await.ok_or(Error::Closed)?;
        let ready = std::iter::from_fn(|| messages.next().now_or_never()?);
        for message in [first].into_iter().chain(ready).take(EVENTS_PER_TRANSFER) {
            self.arrived.push_back(message.map_err(failed)?);
        }
        Ok(())
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        let (tag, reported) = self.confirmed;
        if reported < tag {
            self.confirmed.1 = tag;
            return Ok(Some(Event::Confirm { tag, multiple: true, stored: true }));
        }
        let Some(message) = self.arrived.pop_front() else {
            return Ok(self.is_cancelled.then_some(Event::ConsumerStopped));
        };
        let message = self.latest.insert(message);
        let info = message.info().map_err(failed)?;
        let (tag, redelivered) = (info.consumer_sequence, info.delivered > 1);
        Ok(Some(Event::Delivery(Delivery { tag, redelivered, body: &message.payload })))
    }

    async fn close(self) -> Result<(), Error> {
        self.client.flush().await.map_err(failed)
    }

    async fn prepare(&mut self, workload: &Workload) -> Result<Subject, Error> {
        let (context, (outgoing, mut unsent)) = (self.context(), mpsc::unbounded_channel());
        let (sent, mut unconfirmed) = mpsc::unbounded_channel::<Result<PublishAckFuture, _>>();
        let (answers, confirms) = mpsc::unbounded_channel();
        let deduplicates = workload.deduplicates;
        spawn_local(async move {
            while let Some((subject, body)) = unsent.recv().await {
                let _ = sent.send(if deduplicates {
                    let mut headers = async_nats::HeaderMap::new();
                    headers.insert(
                        async_nats::header::NATS_MESSAGE_ID,
                        format!("{:016x}", fastrand::u64(..)).as_str(),
                    );
                    context.publish_with_headers::<Subject>(subject, headers, body).await
                } else {
                    context.publish::<Subject>(subject, body).await
                });
            }
        });
        spawn_local(async move {
            while let Some(ack) = unconfirmed.recv().await {
                let _ = answers.send(async { ack?.await }.await.map(drop).map_err(failed));
            }
        });
        (self.outgoing, self.confirms) = (Some(outgoing), Some(confirms));
        Ok(workload.name.clone().into())
    }

    fn can_publish(&self, _: &Subject) -> bool {
        true
    }

    fn publish(&mut self, subject: &Subject, body: &[u8]) {
        self.send(subject.clone(), Bytes::copy_from_slice(body));
    }

    async fn subscribe(&mut self, workload: &Workload, subscription: usize) -> Result<(), Error> {
        let (context, name) = (self.context(), workload.queue(subscription));
        let consumer = context.get_consumer_from_stream(name, &workload.name).await;
        let consumer: PushConsumer = consumer.map_err(failed)?;
        self.messages = Some(consumer.messages().await.map_err(failed)?);
        let (client, (outgoing, mut acks)) = (self.client.clone(), mpsc::unbounded_channel());
        spawn_local(async move {
            while let Some((subject, payload)) = acks.recv().await {
                client.publish::<Subject>(subject, payload).await?;
            }
            anyhow::Ok(())
        });
        self.outgoing = Some(outgoing);
        self.client.flush().await.map_err(failed)
    }

    fn ack(&mut self, _: u64, _: bool) {
        if let Some(reply) = self.latest.as_ref().and_then(|message| message.reply.clone()) {
            self.send(reply, Bytes::new());
        }
    }

    fn cancel(&mut self) {
        self.is_cancelled = true;
    }
}
