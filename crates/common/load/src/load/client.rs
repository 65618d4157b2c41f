//! What a load needs from a client, in any protocol.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{QueueType, Workload, topology};
use crate::{
    Endpoint,
    client::{Connection, Envelope, Error, Event, Link},
};

/// Enough for one efficient write, and little enough that stamps are fresh when they leave.
const WRITE_BYTES: usize = 128 * 1024;

/// Either publishes or consumes. [`Connection`] documents the methods.
#[expect(async_fn_in_trait, reason = "all of a load's clients run on one thread")]
pub trait Client: Sized + 'static {
    /// Whether the load declares and deletes the queues, over AMQP 0-9-1.
    const HAS_QUEUES: bool = true;

    /// What all of a publisher's messages share.
    type Envelope;

    async fn open(endpoint: &Endpoint, heartbeat_seconds: u16) -> Result<Self, Error>;
    async fn transfer(&mut self) -> Result<(), Error>;
    fn next_event(&mut self) -> Result<Option<Event<'_>>, Error>;
    async fn close(self) -> Result<(), Error>;

    /// Gets ready to publish, with confirms.
    async fn prepare(&mut self, workload: &Workload) -> Result<Self::Envelope, Error>;
    fn can_publish(&self, envelope: &Self::Envelope) -> bool;
    fn publish(&mut self, envelope: &Self::Envelope, body: &[u8]);

    async fn subscribe(&mut self, workload: &Workload, subscription: usize) -> Result<(), Error>;
    /// A load acks in order, so this covers all that are still unacked up to `tag`.
    fn ack(&mut self, tag: u64, multiple: bool);
    fn cancel(&mut self);
}

/// The methods that both clients have of their own.
macro_rules! delegate {
    () => {
        async fn open(endpoint: &Endpoint, heartbeat_seconds: u16) -> Result<Self, Error> {
            Self::open(endpoint, heartbeat_seconds).await
        }

        async fn transfer(&mut self) -> Result<(), Error> {
            self.transfer().await
        }

        fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
            self.next_event()
        }

        async fn close(self) -> Result<(), Error> {
            self.close().await
        }

        fn cancel(&mut self) {
            self.cancel();
        }
    };
}

impl Client for Connection {
    type Envelope = Envelope;

    delegate!();

    async fn prepare(&mut self, workload: &Workload) -> Result<Envelope, Error> {
        self.enable_confirms().await?;
        let Workload { exchange, name, size_bytes, deduplicates, .. } = workload;
        Ok(Envelope::with(exchange, name, *size_bytes, &[], *deduplicates))
    }

    fn can_publish(&self, _: &Envelope) -> bool {
        self.queued_bytes() < WRITE_BYTES
    }

    fn publish(&mut self, envelope: &Envelope, body: &[u8]) {
        self.publish(envelope, body);
    }

    async fn subscribe(&mut self, workload: &Workload, subscription: usize) -> Result<(), Error> {
        if workload.queue_type == QueueType::Exclusive {
            topology::declare(self, workload, subscription).await?;
        }
        let arguments: &[_] = match workload.queue_type {
            QueueType::Stream => &[("x-stream-offset", crate::client::Argument::Text("first"))],
            _ => &[],
        };
        self.consume(&workload.queue(subscription), workload.prefetch, arguments).await
    }

    fn ack(&mut self, tag: u64, multiple: bool) {
        self.ack(tag, multiple);
    }
}

impl Client for Link {
    /// The size of a body.
    type Envelope = usize;

    delegate!();

    async fn prepare(&mut self, workload: &Workload) -> Result<usize, Error> {
        let (exchange, key) = (escaped(&workload.exchange), escaped(&workload.name));
        self.attach_sender(&format!("/exchanges/{exchange}/{key}")).await?;
        Ok(workload.size_bytes)
    }

    fn can_publish(&self, &body_bytes: &usize) -> bool {
        self.queued_bytes() < WRITE_BYTES && self.has_credit(body_bytes)
    }

    fn publish(&mut self, _: &usize, body: &[u8]) {
        self.send(body);
    }

    async fn subscribe(&mut self, workload: &Workload, subscription: usize) -> Result<(), Error> {
        let queue = escaped(&workload.queue(subscription));
        self.attach_receiver(&format!("/queues/{queue}"), workload.prefetch).await
    }

    fn ack(&mut self, tag: u64, _: bool) {
        self.accept_up_to(tag);
    }
}

fn escaped(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(name, RESERVED).to_string()
}
