//! Decides when each address is reconciled.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, RwLock},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::{
        Controller,
        controller::{self, Action},
        events::Recorder,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use tokio::time::{sleep, timeout};
use topicmesh_resources::{MulticastAddress, names::ADDRESS_LABEL};

use crate::{
    Args, cluster::Cluster, error::Error, installation, metrics::Metrics, pki::Authority,
    reconcile::Reconciler,
};

const CONCURRENCY: u16 = 4;
/// Pods change several times as they start, and one pass will do for all of that.
const DEBOUNCE: Duration = Duration::from_millis(100);
const PASS_DEADLINE: Duration = Duration::from_secs(60);
const UPKEEP_GAP: Duration = Duration::from_secs(10);
const RETRY_GAP: Duration = Duration::from_millis(500);
const LONGEST_RETRY_GAP: Duration = Duration::from_secs(32);
const RETRY_GAPS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(RETRY_GAP)
    .with_max_delay(LONGEST_RETRY_GAP)
    .without_max_times();
/// Also how long a watch can stall without being noticed.
const WATCH_SECONDS: u32 = 60;

/// Watches carry only metadata, since every pass reads what it needs afresh.
type Address = PartialObjectMeta<MulticastAddress>;
type Child = PartialObjectMeta<DynamicObject>;

pub struct Context {
    pub args: Args,
    pub metrics: Arc<Metrics>,
    pub recorder: Recorder,
    /// Hashing a password takes 19 MiB, so one address does it at a time.
    pub hashing: Arc<tokio::sync::Mutex<()>>,
    /// The operator's own namespace.
    pub home: Cluster,
    client: Client,
    authority: RwLock<Authority>,
    reconcilers: Mutex<HashMap<ObjectRef<Address>, Arc<Reconciler>>>,
}

/// Reconciles all addresses until it is dropped.
pub async fn run(client: Client, args: Args, metrics: Arc<Metrics>) {
    let home = Cluster::new(client.clone(), &args.namespace);
    let (authority, _) = reconcile_installation(&home, &args).await;
    let context = Arc::new(Context {
        args,
        metrics,
        recorder: Recorder::new(client.clone(), "topicmesh-operator".into()),
        hashing: Arc::default(),
        home,
        client,
        authority: RwLock::new(authority),
        reconcilers: Mutex::default(),
    });
    let (new_authority, on_new_authority) = mpsc::channel(0);
    let controller = controller(&context).reconcile_all_on(on_new_authority);
    let addresses = controller.store();
    let passes = controller.run(reconcile, retry, context.clone()).for_each(|outcome| async {
        if let Err(controller::Error::QueueError(error)) = outcome {
            tracing::warn!(%error, "a watch failed");
        }
    });
    tokio::select! {
        () = passes => {}
        () = upkeep(&context, &addresses, new_authority) => {}
    }
}

impl Context {
    pub fn authority(&self) -> Authority {
        self.authority.read().expect("no panic under the lock").clone()
    }

    fn reconcilers(&self) -> MutexGuard<'_, HashMap<ObjectRef<Address>, Arc<Reconciler>>> {
        self.reconcilers.lock().expect("no panic under the lock")
    }

    fn reconciler(&self, address: &Address) -> Arc<Reconciler> {
        let cluster =
            || Cluster::new(self.client.clone(), &address.namespace().unwrap_or_default());
        let new = || Arc::new(Reconciler::new(cluster()));
        self.reconcilers().entry(ObjectRef::from_obj(address)).or_insert_with(new).clone()
    }

    /// The addresses that read a Secret of the user's.
    fn readers(&self, secret: &Child) -> Vec<ObjectRef<Address>> {
        let reads_it = |(address, reconciler): &(&ObjectRef<Address>, &Arc<Reconciler>)| {
            address.namespace == secret.metadata.namespace
                && reconciler.memory().referenced_secrets.contains(&secret.name_any())
        };
        self.reconcilers().iter().filter(reads_it).map(|(address, _)| address.clone()).collect()
    }
}

fn controller(context: &Arc<Context>) -> Controller<Address> {
    let everything = watcher::Config::default().timeout(WATCH_SECONDS).page_size(100);
    let children = |kind: &ApiResource| Api::<Child>::all_with(context.client.clone(), kind);
    let parent = |child: &Child| {
        Some(ObjectRef::new(child.labels().get(ADDRESS_LABEL)?).within(&child.namespace()?))
    };
    let mut controller = Controller::new(Api::all(context.client.clone()), everything.clone())
        .with_config(controller::Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE));
    for kind in [
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<PersistentVolumeClaim>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
        ApiResource::erase::<PodDisruptionBudget>(&()),
        ApiResource::erase::<NetworkPolicy>(&()),
    ] {
        let ours = everything.clone().labels(ADDRESS_LABEL);
        controller =
            controller.watches_with(children(&kind), kind, ours, move |child| parent(&child));
    }
    let (secrets, shared) = (ApiResource::erase::<Secret>(&()), context.clone());
    controller.watches_with(children(&secrets), secrets, everything, move |secret| {
        shared.readers(&secret).into_iter().chain(parent(&secret))
    })
}

async fn reconcile(address: Arc<Address>, context: Arc<Context>) -> Result<Action, Error> {
    let (reconciler, name, started) =
        (context.reconciler(&address), address.name_any(), Instant::now());
    let outcome = timeout(PASS_DEADLINE, reconciler.reconcile(&name, &context)).await;
    let outcome = outcome.unwrap_or_else(|late| Err(kube::Error::Service(late.into()).into()));
    context.metrics.record_pass(outcome.as_ref().err().map(Error::reason), started.elapsed());
    let next = outcome?;
    reconciler.memory().retry_gaps = None;
    Ok(Action::requeue(next))
}

fn retry(address: Arc<Address>, error: &Error, context: Arc<Context>) -> Action {
    if !matches!(error, Error::Outdated) {
        let (namespace, name) = (address.namespace(), address.name_any());
        tracing::warn!(namespace, name, %error, "cannot reconcile an address");
    }
    let reconciler = context.reconciler(&address);
    let gap = reconciler.memory().retry_gaps.get_or_insert_with(|| RETRY_GAPS.build()).next();
    Action::requeue(gap.unwrap_or(LONGEST_RETRY_GAP))
}

/// Keeps the installation's certificates current, and forgets addresses that are gone.
async fn upkeep(
    context: &Context,
    addresses: &Store<Address>,
    mut new_authority: mpsc::Sender<()>,
) {
    loop {
        let (authority, renew_in) = reconcile_installation(&context.home, &context.args).await;
        if authority != context.authority() {
            *context.authority.write().expect("no panic under the lock") = authority;
            // If the channel is full, all addresses are about to be reconciled anyway.
            new_authority.try_send(()).ok();
        }
        for (gone, _) in context.reconcilers().extract_if(|key, _| addresses.get(key).is_none()) {
            context.metrics.forget_address(&gone.namespace.unwrap_or_default(), &gone.name);
        }
        sleep(renew_in.clamp(RETRY_GAP, UPKEEP_GAP)).await;
    }
}

async fn reconcile_installation(home: &Cluster, args: &Args) -> (Authority, Duration) {
    loop {
        let attempt = timeout(PASS_DEADLINE, installation::reconcile(home, args));
        match async { anyhow::Ok(attempt.await??) }.await {
            Ok(outcome) => return outcome,
            Err(error) => tracing::warn!(%error, "cannot keep up the certificate authority"),
        }
        sleep(RETRY_GAP * 4).await;
    }
}
