//! A blocking client, for scenarios that a steady load cannot express.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, ensure};
use tokio::runtime::Runtime;
use topicmesh_load::{
    Endpoint, History, MessageId, Verdict,
    client::{Connection, Envelope, Error, Event, QueueKind},
};

use crate::DEADLINE;

const EXCHANGE: &str = "amq.topic";
const ID_BYTES: usize = 12;

/// One routing key and its history, which any number of clients and threads share.
pub struct Topic {
    key: String,
    history: Mutex<History>,
    publishers: AtomicU32,
}

impl Topic {
    pub fn new(key: &str) -> Self {
        Self { key: key.to_owned(), history: Mutex::default(), publishers: AtomicU32::new(0) }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no client has panicked")
    }

    pub fn verdict(&self) -> Verdict {
        self.history().verdict()
    }

    pub fn connect(&self, endpoint: &Endpoint) -> anyhow::Result<Client<'_>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = log_in(&runtime, endpoint)?;
        let publisher = self.publishers.fetch_add(1, Ordering::Relaxed);
        Ok(Client { topic: self, connection, runtime, publisher, published: 0 })
    }
}

/// Every call has a deadline.
pub struct Client<'a> {
    topic: &'a Topic,
    connection: Connection,
    runtime: Runtime,
    publisher: u32,
    /// On this connection.
    published: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub id: MessageId,
    pub tag: u64,
    pub redelivered: bool,
}

impl Client<'_> {
    /// Goes on through another shard. The history takes it for the same publisher, and so expects
    /// its messages in one order.
    pub fn move_to(&mut self, endpoint: &Endpoint) -> anyhow::Result<()> {
        (self.connection, self.published) = (log_in(&self.runtime, endpoint)?, 0);
        Ok(())
    }

    /// Declares a queue and binds it to the topic.
    pub fn bind(&mut self, queue: &str, kind: QueueKind) -> anyhow::Result<()> {
        self.bind_with(queue, kind, &[])
    }

    pub fn bind_with(
        &mut self,
        queue: &str,
        kind: QueueKind,
        arguments: &[(&str, &str)],
    ) -> anyhow::Result<()> {
        within_deadline(&self.runtime, "binding", async {
            self.connection
                .declare(
                    queue,
                    kind,
                    &arguments
                        .iter()
                        .map(|&(name, text)| (name, topicmesh_load::client::Argument::Text(text)))
                        .collect::<Vec<_>>(),
                )
                .await?;
            self.connection.bind(queue, EXCHANGE, &self.topic.key).await
        })
    }

    /// Binds a durable queue, and returns its number in the history.
    pub fn subscribe(&mut self, queue: &str) -> anyhow::Result<usize> {
        self.bind(queue, QueueKind::Durable)?;
        Ok(self.topic.history().subscribe())
    }

    /// How many messages wait in a queue that exists.
    pub fn backlog(&mut self, queue: &str) -> anyhow::Result<u32> {
        let declare = self.connection.declare(queue, QueueKind::Existing, &[]);
        within_deadline(&self.runtime, "counting", declare)
    }

    /// Publishes, and waits for all the confirms. Not for a client that consumes.
    pub fn publish(&mut self, count: u64) -> anyhow::Result<()> {
        let envelope = Envelope::new(EXCHANGE, &self.topic.key, ID_BYTES);
        let mut unconfirmed = BTreeMap::new();
        for _ in 0..count {
            let id = self.topic.history().send(self.publisher);
            let body = [&id.publisher.to_be_bytes()[..], &id.sequence.to_be_bytes()].concat();
            self.connection.publish(&envelope, &body);
            self.published += 1;
            unconfirmed.insert(self.published, id);
        }
        while !unconfirmed.is_empty() {
            let event = within_deadline(&self.runtime, "a confirm", self.connection.event())?;
            let Event::Confirm { tag, multiple, stored } = event else { continue };
            ensure!(stored, "the broker refused a message");
            let covered = if multiple { 0..=tag } else { tag..=tag };
            for (_, id) in unconfirmed.extract_if(covered, |_, _| true) {
                self.topic.history().confirm(id);
            }
        }
        Ok(())
    }

    pub fn consume(&mut self, queue: &str, prefetch: u16) -> anyhow::Result<()> {
        within_deadline(&self.runtime, "consuming", self.connection.consume(queue, prefetch, &[]))
    }

    /// The next delivery, which is neither acked nor recorded.
    pub fn receive(&mut self) -> anyhow::Result<Received> {
        loop {
            let event = within_deadline(&self.runtime, "a delivery", self.connection.event())?;
            let Event::Delivery(delivery) = event else { continue };
            let (publisher, sequence) =
                delivery.body.split_first_chunk().context("a short body")?;
            let id = MessageId {
                publisher: u32::from_be_bytes(*publisher),
                sequence: u64::from_be_bytes(*sequence.first_chunk().context("a short body")?),
            };
            return Ok(Received { id, tag: delivery.tag, redelivered: delivery.redelivered });
        }
    }

    /// Receives, records and acks this many deliveries.
    pub fn take(&mut self, subscription: usize, count: u64) -> anyhow::Result<()> {
        for taken in 0..count {
            let Received { id, tag, redelivered } = self
                .receive()
                .with_context(|| format!("after {taken} of {count}: {}", self.topic.verdict()))?;
            self.topic.history().deliver(subscription, 0, id, redelivered);
            self.ack(tag);
        }
        Ok(())
    }

    /// Takes deliveries until nothing that was confirmed is missing.
    pub fn take_all(&mut self, subscription: usize) -> anyhow::Result<()> {
        loop {
            match self.topic.verdict().lost.count {
                0 => return Ok(()),
                missing => self.take(subscription, missing)?,
            }
        }
    }

    /// Is sent with the next call that waits.
    pub fn ack(&mut self, tag: u64) {
        self.connection.ack(tag, false);
    }

    pub fn close(self) -> anyhow::Result<()> {
        within_deadline(&self.runtime, "closing", self.connection.close())
    }
}

fn log_in(runtime: &Runtime, endpoint: &Endpoint) -> anyhow::Result<Connection> {
    within_deadline(runtime, "logging in", async {
        let mut connection = Connection::open(endpoint, 0).await?;
        connection.enable_confirms().await?;
        Ok(connection)
    })
}

fn within_deadline<T>(
    runtime: &Runtime,
    what: &'static str,
    call: impl Future<Output = Result<T, Error>>,
) -> anyhow::Result<T> {
    let result = runtime.block_on(async { tokio::time::timeout(DEADLINE, call).await });
    result.context(what)?.context(what)
}
