//! Clients of the shard that live in this process: the admin routes.

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};
use topicmesh_engine::{
    ClientEvent, ClientId, Phase, Receipt, Refusal, Reply, Request, Shard, Vhost,
};
use topicmesh_session::{Authorized, Gate};

use super::{Handle, Host, Unavailable};
use topicmesh_log::ReadId;

const CLOSED: Unavailable = Unavailable("closing its clients");

#[derive(Clone, Copy)]
pub enum Until {
    Uncongested,
    Confirmed(Receipt),
    Read(ReadId),
    Synced(u64),
}

/// The host's side.
#[derive(Default)]
pub struct Callers {
    /// A caller gets one event for each thing that it asked for, which bounds its queue.
    events: BTreeMap<ClientId, mpsc::UnboundedSender<ClientEvent>>,
    waits: Vec<(Until, oneshot::Sender<()>)>,
}

impl Callers {
    pub fn handle_event(&self, client: ClientId, event: ClientEvent) {
        if let Some(events) = self.events.get(&client) {
            // It fails for a caller that has left, and is about to be forgotten.
            let _ = events.send(event);
        }
    }

    /// The result fails if the shard closes its clients first.
    pub fn wait(&mut self, until: Until) -> oneshot::Receiver<()> {
        let (waiter, over) = oneshot::channel();
        self.waits.push((until, waiter));
        over
    }

    pub fn release_waits(&mut self, shard: &Shard) {
        let is_over = |(until, waiter): &mut (Until, oneshot::Sender<()>)| match *until {
            _ if waiter.is_closed() => true,
            Until::Uncongested => !shard.congested(),
            Until::Read(read) => !shard.is_reading(read),
            Until::Synced(count) => shard.is_saved(count),
            Until::Confirmed(receipt) => receipt < shard.confirmed(),
        };
        for (_, waiter) in self.waits.extract_if(.., is_over) {
            let _ = waiter.send(());
        }
    }

    pub fn forget_departed(&mut self, shard: &mut Shard) {
        for (client, _) in self.events.extract_if(.., |_, events| events.is_closed()) {
            shard.release_all(client);
            shard.disconnect(client);
        }
    }
}

/// Like a connection, it gives back what it holds when it is dropped.
pub struct Caller {
    id: ClientId,
    vhost: Vhost,
    host: Handle,
    events: mpsc::UnboundedReceiver<ClientEvent>,
    last_tag: u64,
}

impl Caller {
    pub async fn connect(host: &Handle, vhost: &Vhost) -> Result<Self, Unavailable> {
        let (sender, events) = mpsc::unbounded_channel();
        let enrol = |host: &mut Host| match host.shard.phase() {
            Phase::Serving => {
                let id = host.connections.socketless_id();
                host.callers.events.insert(id, sender);
                Ok(id)
            }
            phase => Err(Unavailable(phase.name())),
        };
        Ok(Self {
            id: host.ask(enrol).await??,
            vhost: vhost.clone(),
            host: host.clone(),
            events,
            last_tag: 0,
        })
    }

    pub async fn with_gate<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Gate<'_>) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let vhost = self.vhost.clone();
        self.with_host(|host, id| work(&mut Gate::new(&mut host.shard.0, id, vhost))).await
    }

    /// Other events that come before the reply are dropped.
    pub async fn request(
        &mut self,
        request: Authorized<Request>,
    ) -> Result<Result<Reply, Refusal>, Unavailable> {
        self.last_tag += 1;
        let asked = self.last_tag;
        self.with_gate(move |shard| shard.request(asked, request)).await?;
        loop {
            if let ClientEvent::Reply { tag, result } = self.event().await?
                && tag == asked
            {
                return Ok(result);
            }
        }
    }

    pub async fn event(&mut self) -> Result<ClientEvent, Unavailable> {
        self.events.recv().await.ok_or(CLOSED)
    }

    pub async fn wait(&self, until: Until) -> Result<(), Unavailable> {
        self.with_host(move |host, _| host.callers.wait(until)).await?.await.map_err(|_| CLOSED)
    }

    async fn with_host<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Host, ClientId) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let id = self.id;
        let if_known =
            move |host: &mut Host| host.callers.events.contains_key(&id).then(|| work(host, id));
        self.host.ask(if_known).await?.ok_or(CLOSED)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.events.close();
        // If this is lost, the host's next upkeep does the same.
        self.host.try_tell(|host| host.callers.forget_departed(&mut host.shard.0));
    }
}
