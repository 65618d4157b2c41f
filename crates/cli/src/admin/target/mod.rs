//! Finding an address, a login for it, and a shard that answers.

mod kubernetes;
mod local;
mod tunnel;

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use topicmesh_admin::{Client, Connector, Error};
use topicmesh_resources::MulticastAddress;

use crate::up::{self, DEFAULT_DATA_DIR, Login};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a shard has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the address")]
pub struct Target {
    /// The MulticastAddress [default: the only one in the namespace]
    #[arg(short, long, global = true, value_name = "NAME")]
    address: Option<String>,
    /// Its namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use the `topicmesh up` that runs on this directory [default: .topicmesh, if one runs there]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The virtual host [default: /, but lists of queues cover all]
    #[arg(
        long,
        global = true,
        alias = "virtual-host",
        env = "TOPICMESH_VHOST",
        value_name = "NAME"
    )]
    vhost: Option<String>,
    /// Ask this shard [default: any that is ready]
    #[arg(long, global = true, value_name = "N")]
    shard: Option<u32>,
    /// Log in as this user, with the password in $TOPICMESH_PASSWORD [default: the address's own]
    #[arg(long, global = true, env = "TOPICMESH_USER", value_name = "NAME")]
    user: Option<String>,
}

/// An address that was found.
struct Found {
    shards: Vec<Shard>,
    login: Login,
    /// Where to look if no shard answers.
    remedy: String,
}

struct Shard {
    ordinal: u32,
    connector: Connector,
    /// Set if a browser on this machine can reach it.
    url: Option<String>,
}

impl Target {
    /// Takes the address's name from a verb's argument, if it was given there.
    pub fn named(self, address: Option<String>) -> Self {
        Self { address: address.or(self.address), ..self }
    }

    /// `--data-dir`, if no `up` runs on it.
    pub fn idle_dir(&self) -> Option<&Path> {
        self.data_dir.as_deref().filter(|dir| up::shards_in(dir).is_empty())
    }

    /// Those of every namespace.
    pub async fn all_addresses(&self) -> anyhow::Result<Vec<MulticastAddress>> {
        kubernetes::all_addresses(self).await
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        Ok(self.locate().await?.0)
    }

    /// Also gives the shard's URL, unless it is behind a tunnel.
    pub async fn locate(&self) -> anyhow::Result<(Client, Option<String>)> {
        let mut found = self.find().await?;
        if let Some(wanted) = self.shard {
            found.shards.retain(|shard| shard.ordinal == wanted);
            ensure!(!found.shards.is_empty(), "no shard {wanted} is running; leave out --shard");
            found.remedy = "leave out --shard to ask another".into();
        }
        let (mut client, url) = found.choose().await?;
        client.vhost.clone_from(&self.vhost);
        Ok((client, url))
    }

    async fn find(&self) -> anyhow::Result<Found> {
        let login = self.user.clone().map(|user| {
            let password = env::var("TOPICMESH_PASSWORD");
            let password = password.context("--user needs its password in TOPICMESH_PASSWORD")?;
            anyhow::Ok(Login { user, password })
        });
        let login = login.transpose()?;
        let on_kubernetes =
            self.namespace.is_some() || self.context.is_some() || self.kubeconfig.is_some();
        let (nearby, name) = (Path::new(DEFAULT_DATA_DIR), self.address.as_deref());
        match &self.data_dir {
            Some(_) if on_kubernetes => bail!(
                "--data-dir names an address on this machine, and --namespace, --context and \
                 --kubeconfig one on Kubernetes; give one or the other"
            ),
            Some(dir) => local::find(dir, name, login),
            None if !on_kubernetes
                && !up::shards_in(nearby).is_empty()
                && name.is_none_or(|name| local::holds(nearby, name)) =>
            {
                local::find(nearby, name, login)
            }
            None => kubernetes::find(self, login).await,
        }
    }
}

impl Found {
    /// The first shard that is ready; or else one that answers, since it can say what is wrong.
    async fn choose(self) -> anyhow::Result<(Client, Option<String>)> {
        let Self { shards, login, remedy } = self;
        let probe = async |(turn, shard): (u32, Shard)| {
            tokio::time::sleep(HEAD_START * turn).await;
            let mut client = Client::new(shard.connector, &login.user, &login.password);
            (client.ready(PROBE_TIMEOUT).await, shard.ordinal, (client, shard.url))
        };
        let mut probes: FuturesUnordered<_> = (0..).zip(shards).map(probe).collect();
        let (mut unready, mut failure) = (None, None);
        while let Some((result, ordinal, choice)) = probes.next().await {
            match result {
                Ok(()) => return Ok(choice),
                Err(Error::Refused { .. }) => unready = unready.or(Some(choice)),
                Err(error) => failure = failure.or(Some(format!(" (shard {ordinal}: {error})"))),
            }
        }
        unready
            .with_context(|| format!("no shard answers{}; {remedy}", failure.unwrap_or_default()))
    }
}
