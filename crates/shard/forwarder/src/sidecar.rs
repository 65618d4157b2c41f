//! The forwarder beside a shard: one link from the local broker to each other shard.

use std::{
    collections::BTreeMap, convert::Infallible, io, net::SocketAddr, path::PathBuf, sync::Arc,
    time::Duration,
};

use anyhow::Context;
use lapin::{
    options::BasicGetOptions,
    types::{AMQPValue, FieldTable},
    uri::{AMQPAuthority, AMQPUri, AMQPUserInfo},
};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};
use topicmesh_net::{Peers, Tls, Token, run_dir, shard_server_name, shutdown_signal};
use topicmesh_resources::names::FORWARDER_USER;

use crate::{
    discovery,
    link::{Deadlines, LinkError, keep_up, step},
    metrics::{LinkMetrics, Metrics},
    relay::Relay,
    session::{Envelopes, Security, Session},
};

/// A broker's statement of who it is and what it holds, which we pass on unread.
const HOLDINGS_QUEUE: &str = "topicmesh.holdings";
const HOLDINGS_RETRY: Duration = Duration::from_millis(100);
/// The queue on the local broker, and the exchange on the peer.
const FORWARD: &str = "topicmesh.forward";
/// The broker also bounds the bytes in flight.
const PREFETCH: u16 = 256;
/// Short, because publishers' confirms may be waiting for this link.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, clap::Args)]
#[group(id = "forwarder")]
pub struct Args {
    /// The address's name
    #[arg(long, env = "TOPICMESH_NAME")]
    pub name: String,
    /// The address's namespace
    #[arg(long, env = "TOPICMESH_NAMESPACE", default_value = "default")]
    pub namespace: String,
    /// Which shard this is
    #[arg(long, env = "TOPICMESH_ORDINAL")]
    pub ordinal: u32,
    /// Holds `token`, the address's internal secret
    #[arg(long, env = "TOPICMESH_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: PathBuf,
    /// The local broker's relay port [default: where discovery finds this shard]
    #[arg(long, env = "TOPICMESH_LOCAL", value_name = "HOST:PORT")]
    pub local: Option<String>,
    /// Where to serve /metrics and /livez
    #[arg(long, env = "TOPICMESH_HTTP", value_name = "IP:PORT")]
    pub http: SocketAddr,
    /// Holds ca.crt, tls.crt and tls.key, for mutual TLS with the brokers
    #[arg(long, env = "TOPICMESH_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// Find the shards in this directory, and not in the Kubernetes API
    #[arg(long, env = "TOPICMESH_RUN_DIR", value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
}

/// Forwards until SIGTERM or SIGINT.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let peers = discovery::start(&args.name, &args.namespace, args.run_dir.as_deref());
    tokio::select! {
        result = forward(args, peers, Deadlines::default()) => result,
        () = shutdown => Ok(()),
    }
}

/// Keeps a link to each of `peers`, until the future is dropped.
pub async fn forward(
    args: Args,
    mut peers: watch::Receiver<Peers>,
    deadlines: Deadlines,
) -> anyhow::Result<()> {
    let dialler = Arc::new(Dialler {
        token: Token::open(&args.secrets_dir)?,
        tls: args.tls_dir.as_deref().map(Tls::mutual).transpose()?,
        server_name: shard_server_name(&args.name, &args.namespace),
        deadlines,
    });
    let metrics = Metrics::default();
    let http = metrics.serve(args.http).await?;
    if let Some(dir) = &args.run_dir {
        let file = format!("forwarder-{}.json", args.ordinal);
        run_dir::publish(dir, &file, &serde_json::json!({ "http": http }))
            .with_context(|| format!("cannot write to {}", dir.display()))?;
    }

    let mut tasks = JoinSet::new();
    let mut links = BTreeMap::<u32, (Route, AbortHandle)>::new();
    loop {
        let wanted = routes(&args, &peers.borrow_and_update());
        links.retain(|ordinal, (route, task)| {
            let keep = wanted.get(ordinal) == Some(route);
            if !keep {
                task.abort();
            }
            if !wanted.contains_key(ordinal) {
                metrics.forget(&ordinal.to_string());
            }
            keep
        });
        for (ordinal, route) in wanted {
            links.entry(ordinal).or_insert_with(|| {
                let link = link(dialler.clone(), route.clone(), metrics.link(ordinal.to_string()));
                (route, tasks.spawn(link))
            });
        }
        tokio::select! {
            changed = peers.changed() => changed.context("peer discovery has stopped")?,
            Some(Err(ended)) = tasks.join_next() => {
                anyhow::ensure!(ended.is_cancelled(), "a link has stopped: {ended}");
            }
        }
    }
}

/// The relay ports at the two ends of a link.
#[derive(Clone, PartialEq)]
struct Route {
    local: String,
    peer: String,
}

fn routes(args: &Args, peers: &Peers) -> BTreeMap<u32, Route> {
    let own = peers.get(&args.ordinal).map(|own| &own.relay);
    let Some(local) = args.local.as_ref().or(own) else { return BTreeMap::new() };
    let others = peers.iter().filter(|(ordinal, _)| **ordinal != args.ordinal);
    others.map(|(&i, peer)| (i, Route { local: local.clone(), peer: peer.relay.clone() })).collect()
}

async fn link(dialler: Arc<Dialler>, route: Route, metrics: LinkMetrics) -> Infallible {
    metrics.reset();
    keep_up(&metrics, LONGEST_PAUSE, || attempt(&dialler, &route, &metrics)).await
}

async fn attempt(
    dialler: &Dialler,
    route: &Route,
    metrics: &LinkMetrics,
) -> Result<Infallible, LinkError> {
    let deadlines = dialler.deadlines;
    let target = dialler.open(&route.peer).await?;
    let confirms = target.channel.confirm_select(Default::default());
    step("turning on confirms", deadlines.answer, confirms).await?;
    let holdings = loop {
        let get = target.channel.basic_get(HOLDINGS_QUEUE.into(), BasicGetOptions { no_ack: true });
        match step("asking what the peer holds", deadlines.answer, get).await? {
            Some(message) => break message.delivery.data,
            None => tokio::time::sleep(HOLDINGS_RETRY).await,
        }
    };

    let source = dialler.open(&route.local).await?;
    let mut arguments = FieldTable::default();
    arguments.insert("x-holdings".into(), AMQPValue::ByteArray(holdings.into()));
    let relay = Relay {
        source: &source,
        target: &target,
        exchange: FORWARD.into(),
        mandatory: true,
        prefetch: PREFETCH,
        deadlines,
        metrics,
    };
    relay.run(FORWARD.into(), arguments, || Ok(())).await
}

struct Dialler {
    token: Token,
    tls: Option<Tls>,
    server_name: String,
    deadlines: Deadlines,
}

impl Dialler {
    async fn open(&self, address: &str) -> Result<Session, LinkError> {
        let parts = address.rsplit_once(':');
        let parts = parts.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or_else(|| LinkError::Connect {
            address: address.to_owned(),
            error: io::Error::other("expected host:port"),
        })?;
        let userinfo =
            AMQPUserInfo { username: FORWARDER_USER.to_owned(), password: self.token.current() };
        let host = host.trim_matches(['[', ']']).to_owned();
        let uri =
            AMQPUri { authority: AMQPAuthority { userinfo, host, port }, ..Default::default() };
        let security = self.tls.as_ref().map_or(Security::Plain, |tls| Security::Mutual {
            connector: tls.client_config().into(),
            server_name: self.server_name.clone(),
        });
        Session::open(uri, security, Envelopes::Blank, self.deadlines.answer).await
    }
}
