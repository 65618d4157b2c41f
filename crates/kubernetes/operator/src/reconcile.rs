//! One pass over one address.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use backon::ExponentialBackoff;
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, Secret, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Resource, ResourceExt, api::DeleteParams};
use serde_json::json;
use topicmesh_resources::{
    AddressStatus, MulticastAddress, Stored, merge_patch,
    names::{self, PAUSED_ANNOTATION},
};

use crate::{
    cluster::{Cluster, Fingerprint, belongs_to},
    controller::Context,
    desired,
    error::Error,
    lifecycle::{Outlook, Progress, State, Step, observed, observed::Claim, obstacles, volumes},
    old_defaults, pull_secrets,
    secrets::{self, Data},
    status,
};

/// Changes come through watches. This is for what has none, such as a storage class.
const RESYNC: Duration = Duration::from_mins(5);
const UNSETTLED_RESYNC: Duration = Duration::from_secs(15);

/// An address's part of the cluster, and what spares the operator from repeating work for it.
pub struct Reconciler {
    cluster: Cluster,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub struct Memory {
    pub referenced_secrets: HashSet<String>,
    /// Present while passes fail.
    pub retry_gaps: Option<ExponentialBackoff>,
    verified_passwords: HashSet<Fingerprint>,
}

struct Pass<'a> {
    context: &'a Context,
    reconciler: &'a Reconciler,
    cluster: &'a Cluster,
    address: MulticastAddress,
    /// Why a field of the spec is missing from `address`.
    unreadable: Option<String>,
    allow_plaintext_ignored: bool,
    pods: Vec<Pod>,
    claims: BTreeMap<u32, Claim>,
    renew_in: Duration,
}

impl Reconciler {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, memory: Mutex::default() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no panic under the lock")
    }

    /// Returns the time until the next pass, should nothing change.
    pub async fn reconcile(&self, name: &str, context: &Context) -> Result<Duration, Error> {
        let cluster = &self.cluster;
        let (our_pods, our_claims) = (names::shard_selector(name), names::selector(name));
        // The views are read last: a shard that has no pod here cannot have joined since.
        let (mut pods, claims) =
            tokio::try_join!(cluster.list::<Pod>(&our_pods), cluster.list(&our_claims))?;
        pods.retain(|pod| names::ordinal_of_shard(name, &pod.metadata).is_some());
        let stored = cluster.get::<Stored<MulticastAddress>>(name).await?;
        let stored = stored.filter(|stored| stored.meta().deletion_timestamp.is_none());
        let Some(Stored { resource: mut address, unreadable }) = stored else { return Ok(RESYNC) };
        let allow_plaintext_ignored = old_defaults::remove(&mut address);
        let claims = observed::claims(&address, claims);
        let mut pass = Pass {
            context,
            reconciler: self,
            cluster,
            address,
            unreadable,
            allow_plaintext_ignored,
            pods,
            claims,
            renew_in: RESYNC,
        };
        let outcome = pass.converge().await;
        match &outcome {
            Ok(progress) => pass.report(progress).await?,
            Err(Error::Outdated | Error::Unreachable(_)) => {}
            Err(error) => pass.report(&Progress::stuck(error.reason(), error.to_string())).await?,
        }
        Ok(pass.renew_in.min(if outcome?.is_settled() { RESYNC } else { UNSETTLED_RESYNC }))
    }
}

impl Pass<'_> {
    async fn converge(&mut self) -> Result<Progress, Error> {
        if let Some(problem) = &self.unreadable {
            return Err(Error::InvalidSpec(problem.clone()));
        }
        self.address.validate().map_err(|error| Error::InvalidSpec(error.to_string()))?;
        if self.address.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true") {
            return Ok(Progress::underway(
                "Paused",
                format!("remove the annotation {PAUSED_ANNOTATION} to go on"),
            ));
        }
        if self.address.status.as_ref().is_none_or(|status| status.target_members.is_none()) {
            self.check_claim_names().await?;
            let step = Step::SetTargetMembers(self.state().first_target_members());
            return Ok(Progress::underway("Starting", "creating the shards").then(step));
        }

        self.apply_surroundings().await?;
        let secret_problem = self.apply_secrets().await?;
        self.check_claim_names().await?;
        let growth = volumes::reconcile(self.cluster, &self.address, &self.claims).await?;
        let set = self.apply_stateful_set().await?;
        let (settle_time, now) = (self.address.spec.service.settle_time(), SystemTime::now());
        let shards = set
            .as_ref()
            .and_then(|set| observed::shards(set, &self.pods, &self.claims, settle_time, now));
        let mut progress = Progress::underway("Updating", "waiting for the StatefulSet");
        if let Some(shards) = shards {
            let settling = shards.values().filter_map(|shard| shard.settles_in);
            self.renew_in = settling.fold(self.renew_in, Duration::min);
            progress = State { shards, ..self.state() }.next();
            self.take(progress.step.as_ref()).await?;
        }
        if let Some(set) =
            set.filter(|_| progress.outlook != Outlook::Settled && progress.step.is_none())
            && let Some(obstacle) =
                obstacles::find(self.cluster, &self.address, &set, &self.pods).await?
        {
            return Ok(obstacle);
        }
        let problem = secret_problem.map(|problem| Progress::stuck("SecretNotUsable", problem));
        Ok(problem.or(growth).filter(|_| progress.is_settled()).unwrap_or(progress))
    }

    /// As yet without its shards.
    fn state(&self) -> State<'_> {
        observed::state(&self.address, &self.pods, &self.claims)
    }

    /// Comes before the target is raised, so that lowering `spec.shards` again is a way out.
    async fn check_claim_names(&self) -> Result<(), Error> {
        volumes::check_names(self.cluster, &self.address, &self.claims, self.places()).await
    }

    /// How many shards there are, or are about to be.
    fn places(&self) -> u32 {
        let state = self.state();
        state.replicas().max(state.wanted)
    }

    async fn apply_surroundings(&self) -> Result<(), Error> {
        let (cluster, address) = (self.cluster, &self.address);
        cluster.apply::<Service>(desired::client_service(address)).await?;
        cluster.apply::<Service>(desired::peer_service(address)).await?;
        cluster.apply::<ServiceAccount>(desired::service_account(address)).await?;
        cluster.apply::<Role>(desired::role(address, self.places())).await?;
        cluster.apply::<RoleBinding>(desired::role_binding(address)).await?;
        cluster.apply::<PodDisruptionBudget>(desired::disruption_budget(address)).await?;
        if address.spec.pods.image_pull_secrets.is_none() {
            pull_secrets::copy(&self.context.args.image_pull_secrets, &self.context.home, cluster)
                .await?;
        }
        match desired::network_policy(address) {
            Some(policy) => cluster.apply::<NetworkPolicy>(policy).await.map(drop),
            None => cluster.prune::<NetworkPolicy>(address.name(), address.name()).await,
        }
    }

    /// Returns what is wrong with the user's Secrets.
    async fn apply_secrets(&mut self) -> Result<Option<String>, Error> {
        let (cluster, address) = (self.cluster, &self.address);
        let wanted = secrets::referenced(address);
        self.reconciler.memory().referenced_secrets = wanted.clone();
        let mut referenced = BTreeMap::new();
        for name in wanted {
            referenced.insert(name.clone(), Data::of(cluster.get(&name).await?));
        }
        let credentials = names::credentials_secret(address.name());
        let internal = desired::internal_secret_name(address);
        let verified = self.reconciler.memory().verified_passwords.clone();
        let inputs = secrets::Inputs {
            address: address.clone(),
            authority: self.context.authority(),
            certificate_lifetime: self.context.args.certificate_lifetime,
            credentials: Data::of(cluster.get(&credentials).await?),
            internal: Data::of(cluster.get(&internal).await?),
            referenced,
            verified,
        };
        let turn = Arc::clone(&self.context.hashing).lock_owned().await;
        let renewal = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            secrets::renew(&inputs, SystemTime::now())
        });
        let new = async { renewal.await? }.await.map_err(Error::Secret)?;

        cluster.apply::<Secret>(desired::secret(address, &credentials, &new.credentials)).await?;
        let internal: Secret =
            cluster.apply(desired::secret(address, &internal, &new.internal)).await?;
        self.reconciler.memory().verified_passwords = new.verified;
        cluster.refresh_mounts(&self.pods, &internal.metadata).await?;
        self.renew_in = new.renew_in;
        Ok(new.problem)
    }

    /// `None` while the StatefulSet is being replaced. Its pods run on, and the new one adopts them.
    async fn apply_stateful_set(&self) -> Result<Option<StatefulSet>, Error> {
        let (cluster, address) = (self.cluster, &self.address);
        let live = cluster.get::<StatefulSet>(address.name()).await?;
        if let Some(live) = live.filter(|live| belongs_to(&live.metadata, address.name())) {
            if live.metadata.deletion_timestamp.is_some() {
                return Ok(None);
            }
            // Neither can be changed in place.
            let selector = live.spec.as_ref().map(|spec| &spec.selector);
            if volumes::has_another_size(&live, address)
                || json!(selector) != desired::shard_selector(address)
            {
                return cluster.delete(&live, DeleteParams::orphan()).await.map(|()| None);
            }
        }
        let disk_budget = volumes::disk_budget(address, &self.claims);
        let setting = desired::Setting { disk_budget, group: cluster.assigned_group().await? };
        cluster
            .apply(desired::stateful_set(
                address,
                &self.context.args,
                self.state().replicas(),
                setting,
            ))
            .await
            .map(Some)
    }

    async fn take(&self, step: Option<&Step>) -> Result<(), Error> {
        match step {
            Some(Step::Restart(ordinals)) => {
                let restart = async |&ordinal| {
                    let name = names::pod(self.address.name(), ordinal);
                    let pod = self.pods.iter().find(|pod| pod.name_any() == name);
                    self.cluster.delete(pod.ok_or(Error::Outdated)?, DeleteParams::default()).await
                };
                try_join_all(ordinals.iter().map(restart)).await.map(drop)
            }
            Some(Step::DeleteClaim(ordinal)) => {
                self.cluster.delete(&self.claims[ordinal].object, DeleteParams::default()).await
            }
            // The target is part of the status.
            Some(Step::SetTargetMembers(_)) | None => Ok(()),
        }
    }

    async fn report(&self, progress: &Progress) -> Result<(), Error> {
        let address = &self.address;

        let status = AddressStatus {
            allow_plaintext_ignored: Some(self.allow_plaintext_ignored),
            volume_size: self.claims.values().filter_map(|claim| claim.capacity).min(),
            ..status::desired(address, &self.pods, &self.state(), progress)
        };
        self.context.metrics.set_address(address, progress.is_settled(), status.ready_shards);
        let before = address.status.clone().unwrap_or_default();
        if status != before {
            // The views are the same in both, so the patch does not name them.
            self.cluster.merge_status(address, merge_patch(&before, &status)).await?;
        }
        if let Some(event) = status::event(address, progress) {
            tracing::info!(reason = progress.reason, "{}", progress.message);
            if let Err(error) =
                self.context.recorder.publish(&event, &address.object_ref(&())).await
            {
                tracing::debug!(%error, "cannot record an event");
            }
        }
        Ok(())
    }
}
