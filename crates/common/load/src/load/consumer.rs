use std::pin::pin;

use super::{
    client::Client,
    run::{Phase, Run},
};
use crate::client::{Error, Event};

pub(super) async fn consume<C: Client>(
    run: &Run,
    subscription: usize,
    index: usize,
) -> anyhow::Result<()> {
    let workload = &run.workload;
    let held = subscription >= workload.subscriptions - workload.held;
    if held {
        run.tally().steps_prepared += 1;
        run.released.subscribe().wait_for(|released| *released).await?;
    }
    let mut consumer = Consumer { run, subscription, index, held, prepared: held };
    let session = async |connection: C| consumer.session(connection).await;
    run.with_connection(&workload.consume_from, subscription + index, session).await
}

struct Consumer<'a> {
    run: &'a Run,
    subscription: usize,
    index: usize,
    held: bool,
    prepared: bool,
}

/// The deliveries since the last ack.
#[derive(Default)]
struct Unacked {
    count: u16,
    last_tag: u64,
}

impl Unacked {
    fn ack(&mut self, connection: &mut impl Client) {
        if self.count > 0 {
            connection.ack(self.last_tag, self.count > 1);
            self.count = 0;
        }
    }
}

impl Consumer<'_> {
    async fn session(&mut self, mut connection: impl Client) -> Result<(), Error> {
        let (run, workload) = (self.run, &self.run.workload);
        connection.subscribe(workload, self.subscription).await?;
        run.tally().steps_prepared += usize::from(!std::mem::replace(&mut self.prepared, true));

        let mut closing = pin!(run.reached(Phase::Closing));
        let (mut unacked, mut cancelled) = (Unacked::default(), false);
        while self.receive(&mut connection, &mut unacked)? {
            tokio::select! {
                biased;
                // Reading on until the broker agrees lets the checker see a late duplicate.
                () = &mut closing, if !cancelled => {
                    unacked.ack(&mut connection);
                    connection.cancel();
                    cancelled = true;
                }
                result = connection.transfer() => result?,
            }
        }
        unacked.ack(&mut connection);
        connection.close().await
    }

    /// Records what has arrived, and returns whether more may come.
    fn receive(&self, connection: &mut impl Client, unacked: &mut Unacked) -> Result<bool, Error> {
        let (run, subscription) = (self.run, self.subscription);
        let (mut tally, now) = (run.tally(), run.now_micros());
        while let Some(event) = connection.next_event()? {
            let delivery = match event {
                Event::Delivery(delivery) => delivery,
                Event::ConsumerStopped => return Ok(false),
                Event::Confirm { .. } | Event::Other => continue,
            };
            match run.body.read(delivery.body) {
                Some((id, due)) => {
                    tally.history.deliver(subscription, self.index, id, delivery.redelivered);
                    if !self.held {
                        tally.delivery_micros.saturating_record(now.saturating_sub(due));
                    }
                }
                None => tally.history.deliver_garbled(subscription),
            }
            tally.progress.delivered[subscription] += 1;
            tally.last_delivery_micros = now;
            *unacked = Unacked { count: unacked.count + 1, last_tag: delivery.tag };
            if unacked.count == run.workload.ack_every {
                unacked.ack(connection);
            }
        }
        Ok(true)
    }
}
