//! An address on Kubernetes: its pods, and the login and the authority in its Secret.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use topicmesh_net::Trust;
use topicmesh_resources::{MulticastAddress, names};

use super::{Found, Login, Shard, Target, tunnel::Tunnel};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn find(target: &Target, login: Option<Login>) -> anyhow::Result<Found> {
    let mut config = config(target).await.context(
        "found no address to talk to; for one that `topicmesh up` runs pass --data-dir, \
         and for Kubernetes check --kubeconfig and --context",
    )?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let namespace = target.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    let client = Client::try_from(config).context("cannot use the kubeconfig")?;
    let name = address(&client, &namespace, target.address.as_deref()).await?;
    let remedy = format!("see why with `kubectl describe multicastaddress {name} -n {namespace}`");

    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let addresses = Api::<MulticastAddress>::namespaced(client.clone(), &namespace);
    let (secrets, secret) = (Api::namespaced(client, &namespace), names::credentials_secret(&name));
    // Someone with a login of their own need not be allowed to read the last two.
    let (running, address, credentials) =
        tokio::join!(running_pods(&pods, &name), addresses.get(&name), secrets.get(&secret));
    let trust = match (&address, &credentials) {
        (Ok(address), Ok(credentials)) => trust(address, credentials)
            .with_context(|| format!("cannot use ca.crt in the Secret {secret}; {remedy}"))?,
        _ => None,
    };

    let shard = |pod: Pod| {
        let ordinal = names::ordinal_of_shard(&name, &pod.metadata)?;
        let tunnel = Tunnel { pods: pods.clone(), pod: pod.name_any(), trust: trust.clone() };
        Some(Shard { ordinal, connector: tunnel.connector(), url: None })
    };
    let shards: Vec<_> = running?.into_iter().filter_map(shard).collect();
    ensure!(!shards.is_empty(), "no shard of {name} is running; {remedy}");
    let login = login.map_or_else(|| generated_login(&credentials?), Ok).with_context(|| {
        format!("cannot read a login from the Secret {secret}; use --user and TOPICMESH_PASSWORD")
    })?;
    Ok(Found { shards, login, remedy })
}

pub async fn all_addresses(target: &Target) -> anyhow::Result<Vec<MulticastAddress>> {
    let mut config = config(target).await.context("check --kubeconfig and --context")?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // One whose spec cannot be read still has a status.
    let addresses =
        Api::<topicmesh_resources::Stored<MulticastAddress>>::all(Client::try_from(config)?);
    match addresses.list(&ListParams::default()).await {
        Ok(listed) => Ok(listed.into_iter().map(|stored| stored.resource).collect()),
        Err(error) => Err(cannot_list(error)),
    }
}

fn cannot_list(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 404 => {
            anyhow!("topicmesh is not installed in this cluster; check --context")
        }
        kube::Error::Api(status) => anyhow!("cannot list addresses: {}", status.message),
        error => anyhow!("cannot reach Kubernetes ({error}); check --context"),
    }
}

async fn config(target: &Target) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: target.context.clone(), ..Default::default() };
    Ok(match &target.kubeconfig {
        Some(file) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
        }
        None if target.context.is_some() => Config::from_kubeconfig(&options).await?,
        // As kubectl does, this falls back on a pod's service account.
        None => Config::infer().await.ok().context("there is no usable kubeconfig")?,
    })
}

/// Checks the name that was given, or finds the only one.
async fn address(client: &Client, namespace: &str, wanted: Option<&str>) -> anyhow::Result<String> {
    let addresses = Api::<MulticastAddress>::namespaced(client.clone(), namespace);
    let listed = match (addresses.list_metadata(&ListParams::default()).await, wanted) {
        (Ok(listed), _) => listed,
        // Someone who may reach one address need not be allowed to list them.
        (Err(kube::Error::Api(status)), Some(name)) if status.code == 403 => return Ok(name.into()),
        (Err(error), _) => return Err(cannot_list(error)),
    };
    let found: Vec<_> = listed.iter().map(ResourceExt::name_any).collect();
    match (wanted, found.as_slice()) {
        (_, []) => bail!("namespace {namespace} has no address; name another with -n"),
        (Some(name), _) if found.iter().any(|found| found == name) => Ok(name.to_owned()),
        (Some(name), _) => {
            bail!("namespace {namespace} has no address {name}, only {}", found.join(", "))
        }
        (None, [only]) => Ok(only.clone()),
        (None, _) => {
            bail!("namespace {namespace} has several addresses; add -a {}", found.join(" or -a "))
        }
    }
}

/// Those that are stopping come last.
async fn running_pods(pods: &Api<Pod>, address: &str) -> anyhow::Result<Vec<Pod>> {
    let running = ListParams::default()
        .labels(&names::shard_selector(address))
        .fields("status.phase=Running");
    let mut pods = pods.list(&running).await.context("cannot list the address's pods")?.items;
    pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_some());
    Ok(pods)
}

/// `None` for a certificate of the user's, whose names and authority could be any.
fn trust(address: &MulticastAddress, credentials: &Secret) -> anyhow::Result<Option<Trust>> {
    if address.spec.tls.secret_name.is_some() {
        return Ok(None);
    }
    Trust::new(&text(credentials, "ca.crt")?, &text(credentials, "host")?).map(Some)
}

fn generated_login(credentials: &Secret) -> anyhow::Result<Login> {
    Ok(Login { user: text(credentials, "username")?, password: text(credentials, "password")? })
}

fn text(secret: &Secret, key: &str) -> anyhow::Result<String> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    Ok(String::from_utf8(value.with_context(|| format!("it has no key {key}"))?.0.clone())?)
}
