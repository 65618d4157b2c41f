//! Leader election on a Lease. Replicas never compare clocks: a standby takes over once it has
//! itself seen the Lease stand still for its whole duration.

use std::{sync::Mutex, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE: &str = "topicmesh-operator";
const DURATION_SECONDS: i32 = 15;
const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);
/// Shorter than the duration, so that a leader stops before another can start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_GAP: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_GAP: Duration = Duration::from_secs(1);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    seen: Mutex<Option<Seen>>,
}

struct Seen {
    version: Option<String>,
    first: Instant,
    last: Instant,
}

impl Election {
    pub fn new(client: Client, namespace: &str, identity: &str) -> Self {
        let leases = Api::namespaced(client, namespace);
        Self { leases, identity: identity.to_owned(), seen: Mutex::default() }
    }

    /// Whether this replica has lately read the Lease, and so could do its job.
    pub fn is_in_touch(&self) -> bool {
        let seen = self.seen.lock().expect("no panic under the lock");
        seen.as_ref().is_some_and(|seen| seen.last.elapsed() < DURATION)
    }

    /// Waits until this replica is the leader.
    pub async fn acquire(&self) {
        while self.attempt().await != Some(true) {
            sleep(RETRY_GAP).await;
        }
    }

    /// Renews the Lease, and returns when this replica must stop leading.
    pub async fn hold(&self) {
        let mut renewed = Instant::now();
        loop {
            sleep(RENEW_GAP).await;
            let started = Instant::now();
            match timeout_at(renewed + RENEW_DEADLINE, self.attempt()).await {
                Ok(Some(true)) => renewed = started,
                Ok(None) if renewed.elapsed() + RENEW_GAP < RENEW_DEADLINE => {}
                _ => return,
            }
        }
    }

    /// Lets a standby take over at once. If this fails, the Lease runs out instead.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.leases.get(LEASE).await.ok()?;
            lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.identity)?;
            self.leases.replace(LEASE, &PostParams::default(), &lease).await.ok()
        };
        if let Ok(Some(_)) = timeout(CALL_DEADLINE, release).await {
            tracing::info!("the lease is released");
        }
    }

    /// Whether this replica leads, if Kubernetes says so in time.
    async fn attempt(&self) -> Option<bool> {
        let outcome = async { anyhow::Ok(timeout(CALL_DEADLINE, self.take_or_renew()).await??) };
        outcome.await.inspect_err(|error| tracing::warn!(%error, "cannot update the lease")).ok()
    }

    async fn take_or_renew(&self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(LEASE).await?.unwrap_or_default();
        let unchanged_for = self.observe(&lease.metadata.resource_version);
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        match &spec.holder_identity {
            Some(holder) if *holder == self.identity => {}
            Some(_) if unchanged_for < DURATION => return Ok(false),
            _ => {
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time = now.clone();
                spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count + 1));
            }
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(DURATION_SECONDS);
        let written = match lease.metadata.name.replace(LEASE.to_owned()) {
            Some(_) => self.leases.replace(LEASE, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            other => other.map(|_| true),
        }
    }

    fn observe(&self, version: &Option<String>) -> Duration {
        let (mut seen, now) = (self.seen.lock().expect("no panic under the lock"), Instant::now());
        let first =
            seen.take().filter(|seen| seen.version == *version).map_or(now, |seen| seen.first);
        *seen = Some(Seen { version: version.clone(), first, last: now });
        now - first
    }
}
