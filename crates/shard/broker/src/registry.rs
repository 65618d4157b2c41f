//! The client of the subscription service: one watch that is always open, and single calls.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use topicmesh_engine::{CallId, FORMAT, RegistryReply, RegistryRequest};
use topicmesh_net::{grpc, run_dir};
use topicmesh_proto::v1::{self, AddressRef, WatchRequest, registry_client::RegistryClient};

use crate::{Args, Broker};

const DEADLINE: Duration = Duration::from_secs(6);
/// A change of view waits for the service, so we are quick to find that it is back.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
const MAX_EVENT_BYTES: usize = 64 << 20;

type Client = RegistryClient<grpc::Channel>;

pub struct Registry {
    location: Location,
    /// Present while the watch is open. Calls share its connection.
    client: watch::Sender<Option<Client>>,
}

enum Location {
    /// `host:port`.
    Fixed(String),
    RunDir(PathBuf),
}

impl Registry {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let location = match (&args.registry, &args.run_dir) {
            (Some(url), _) => {
                let scheme = if args.tls_dir.is_some() { "https://" } else { "http://" };
                let address = url.strip_prefix(scheme).map(|rest| rest.trim_end_matches('/'));
                let address =
                    address.filter(|address| address.contains(':')).with_context(|| {
                        format!(
                            "--registry is {url}, not {scheme}HOST:PORT (https needs --tls-dir)"
                        )
                    })?;
                Location::Fixed(address.to_owned())
            }
            (None, Some(dir)) => Location::RunDir(dir.clone()),
            (None, None) => bail!("a shard needs the subscription service; pass --registry"),
        };
        Ok(Self { location, client: watch::Sender::new(None) })
    }

    pub fn is_connected(&self) -> bool {
        self.client.borrow().is_some()
    }

    fn address(&self) -> Option<String> {
        match &self.location {
            Location::Fixed(address) => Some(address.clone()),
            Location::RunDir(dir) => run_dir::registry(dir),
        }
    }
}

/// Feeds the shard the service's events, and opens the watch again whenever it ends.
pub async fn follow(broker: Arc<Broker>) -> anyhow::Result<()> {
    let (mut pauses, mut last_problem) = (PAUSES.build(), String::new());
    loop {
        let Err(error) = watch_once(&broker).await;
        if broker.registry.client.send_replace(None).is_some() {
            broker.host.tell(|host| host.shard.registry_lost()).await;
            (pauses, last_problem) = (PAUSES.build(), String::new());
        }
        let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
        let problem = format!("{error:#}");
        // The first attempts often just come before the service has started.
        if pause == LONGEST_PAUSE && problem != last_problem {
            tracing::warn!(problem, "cannot reach the subscription service; retrying");
            last_problem = problem;
        }
        sleep(pause).await;
    }
}

async fn watch_once(broker: &Broker) -> anyhow::Result<std::convert::Infallible> {
    let address = broker.registry.address().context("it is not running")?;
    let host_name = address.rsplit_once(':').map_or(&*address, |(host, _)| host);
    let open = async {
        let channel = grpc::dial(&address, host_name, &broker.identity.credentials).await?;
        let mut client = Client::new(channel).max_decoding_message_size(MAX_EVENT_BYTES);
        let events =
            client.watch(WatchRequest { address: address_of(broker), format: FORMAT }).await;
        anyhow::Ok((client, events.map_err(plainly)?.into_inner()))
    };
    let (client, mut events) = timeout(DEADLINE, open).await.context("it does not answer")??;
    let mut client = Some(client);
    loop {
        let event = events.message().await.map_err(plainly)?.context("it ended the watch")?;
        if client.is_some() {
            tracing::info!("connected to the subscription service");
            broker.registry.client.send_replace(client.take());
        }
        broker.host.tell(|host| host.shard.registry_event(event)).await;
    }
}

/// Makes one call, and tells the shard what came of it.
pub async fn call(broker: Arc<Broker>, call: CallId, request: RegistryRequest) {
    let is_mirror = matches!(request, RegistryRequest::Mirror(_));
    let result = timeout(DEADLINE, send(&broker, request)).await;
    let result = result.context("the subscription service does not answer");
    let reply = result.flatten().unwrap_or_else(|error| {
        // Mirrors come by the thousand, and the status says why they fail.
        if broker.registry.is_connected() && !is_mirror {
            tracing::warn!(%error, "a call to the subscription service failed");
        }
        RegistryReply::Failed(error.to_string())
    });
    broker.host.tell(move |host| host.shard.registry_replied(call, reply)).await;
}

async fn send(broker: &Broker, request: RegistryRequest) -> anyhow::Result<RegistryReply> {
    let client = broker.registry.client.subscribe().wait_for(Option::is_some).await?.clone();
    let (mut client, address) = (client.expect("waited for it"), address_of(broker));
    let reply = match request {
        RegistryRequest::SwapViews(request) => client
            .swap_views(v1::SwapViewsRequest { address, ..request })
            .await
            .map(|reply| RegistryReply::Views(reply.into_inner())),
        RegistryRequest::Mirror(request) => client
            .mirror(v1::MirrorRequest { address, ..request })
            .await
            .map(|_| RegistryReply::Done),
        RegistryRequest::Remove(request) => client
            .remove(v1::RemoveRequest { address, ..request })
            .await
            .map(|_| RegistryReply::Done),
        RegistryRequest::Report(request) => client
            .report(v1::ReportRequest { address, ..request })
            .await
            .map(|_| RegistryReply::Done),
    };
    reply.map_err(plainly)
}

fn address_of(broker: &Broker) -> Option<AddressRef> {
    let identity = &broker.identity;
    Some(AddressRef { namespace: identity.namespace.clone(), name: identity.name.clone() })
}

fn plainly(status: tonic::Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}
