//! An address on Kubernetes: its pods, and the login in its Secret.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use topicmesh_api::{MulticastAddress, names};

use super::{Found, Login, Shard, Target, tunnel};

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

    let of_address = ListParams::default().labels(&format!("{}={name}", names::ADDRESS_LABEL));
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace).list(&of_address).await;
    let mut pods = pods.context("cannot list the address's pods")?.items;
    pods.retain(|pod| pod.status.as_ref().and_then(|s| s.phase.as_deref()) == Some("Running"));
    pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_some());
    let shard = |pod: &Pod| {
        let pod = pod.name_any();
        let ordinal = pod.strip_prefix(&name)?.strip_prefix('-')?.parse().ok()?;
        let connector = tunnel::to(client.clone(), &namespace, &pod, names::HTTP_PORT);
        Some(Shard { ordinal, connector, url: None })
    };
    let shards: Vec<_> = pods.iter().filter_map(shard).collect();
    ensure!(!shards.is_empty(), "no shard of {name} is running; {remedy}");
    let login = match login {
        Some(login) => login,
        None => generated_login(client, &namespace, &name).await?,
    };
    Ok(Found { shards, login, remedy })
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
        (Err(kube::Error::Api(status)), _) if status.code == 404 => {
            bail!("topicmesh is not installed in this cluster; check --context")
        }
        (Err(kube::Error::Api(status)), _) => bail!("cannot list addresses: {}", status.message),
        (Err(error), _) => bail!("cannot reach Kubernetes ({error}); check --context"),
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

async fn generated_login(client: Client, namespace: &str, address: &str) -> anyhow::Result<Login> {
    let name = names::credentials_secret(address);
    let unreadable =
        || format!("cannot read a login from the Secret {name}; use --user and TOPICMESH_PASSWORD");
    let secret = Api::<Secret>::namespaced(client, namespace).get(&name).await;
    let mut data = secret.with_context(unreadable)?.data.unwrap_or_default();
    let mut text = |key: &str| {
        data.remove(key).and_then(|value| String::from_utf8(value.0).ok()).with_context(unreadable)
    };
    Ok(Login { user: text("username")?, password: text("password")? })
}
