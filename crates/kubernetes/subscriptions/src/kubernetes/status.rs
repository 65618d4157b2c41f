//! Writes the subscriptions' status, slowly enough that it never matters to the API server.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use serde_json::{Value, json};
use topicmesh_proto::v1::{AddressRef, SubscriptionReport};
use topicmesh_resources::{SubscriptionStatus, condition, crd::API_VERSION, merge_patch, names};

use super::{
    KubernetesStore, WRITE_DEADLINE,
    index::{Queue, Resource},
    record::MESSAGE_CHARS,
};
use crate::{key::QueueKey, store::Store};

/// Between any two writes of one replica.
const WRITE_GAP: Duration = Duration::from_millis(20);
/// Between two writes to one subscription that change nothing but its figures.
const FIGURES_GAP: Duration = Duration::from_secs(10);
const IDLE_GAP: Duration = Duration::from_millis(250);
/// After a write that failed. The other queues' writes go on meanwhile.
const RETRY_GAP: Duration = Duration::from_secs(5);

struct Write {
    resource: ObjectReference,
    patch: Value,
    event: Option<Event>,
}

impl KubernetesStore {
    pub(super) async fn write_statuses(&self) {
        let recorder = Recorder::new(self.0.client.clone(), "topicmesh-registry".into());
        let mut failed = HashMap::<_, Instant>::new();
        loop {
            tokio::time::sleep(IDLE_GAP).await;
            if !self.is_ready() {
                continue;
            }
            let mut stale = std::mem::take(&mut self.index().stale_status);
            stale.extend(failed.extract_if(|_, at| at.elapsed() > RETRY_GAP).map(|(key, _)| key));
            stale.retain(|key| !failed.contains_key(key));
            for (address, queue) in stale {
                for write in self.plan(&address, &queue) {
                    let sent =
                        tokio::time::timeout(WRITE_DEADLINE, self.send(&address, write, &recorder));
                    if let Err(error) = async { anyhow::Ok(sent.await??) }.await {
                        tracing::warn!(%error, queue = queue.name, "cannot write a subscription's status");
                        failed.insert((address.clone(), queue.clone()), Instant::now());
                    }
                    tokio::time::sleep(WRITE_GAP).await;
                }
            }
        }
    }

    /// The writes that are due. Each comes back through the watch, and is planned once more.
    fn plan(&self, key: &AddressRef, name: &QueueKey) -> Vec<Write> {
        let mut index = self.index();
        let Some(address) = index.get(key) else { return Vec::new() };
        let Some(queue) = address.queues.get_mut(name) else { return Vec::new() };
        let present = queue.resources.iter().filter(|resource| !resource.departing);
        let writes: Vec<_> = present
            .filter_map(|resource| {
                let status = desired(key, address.live.is_some(), queue, resource);
                (status != resource.status).then(|| Write {
                    resource: reference(key, resource),
                    event: event(&resource.status, &status),
                    patch: merge_patch(&resource.status, &status),
                })
            })
            .collect();
        let figures_only =
            queue.report.is_some() && writes.iter().all(|write| write.event.is_none());
        if writes.is_empty() {
            // From here on a newer report may reach the other replica, and this one must not undo it.
            let id = queue.resources[0].subscription.id;
            queue.report.take_if(|report| report.id == id);
        } else if figures_only {
            if queue.figures_written.is_some_and(|at| at.elapsed() < FIGURES_GAP) {
                index.stale_status.insert((key.clone(), name.to_owned()));
                return Vec::new();
            }
            queue.figures_written = Some(Instant::now());
        }
        writes
    }

    async fn send(&self, key: &AddressRef, write: Write, recorder: &Recorder) -> kube::Result<()> {
        let Write { resource, patch, event } = write;
        let version = &resource.resource_version;
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": patch}));
        let name = resource.name.as_deref().unwrap_or_default();
        match self.subscriptions(key).patch_status(name, &PatchParams::default(), &patch).await {
            // The watch is about to bring the newer version.
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => return Ok(()),
            other => other?,
        };
        if let Some(event) = event
            && let Err(error) = recorder.publish(&event, &resource).await
        {
            tracing::debug!(%error, "cannot record an event");
        }
        Ok(())
    }
}

/// Both replicas come to the same status, except where only one has the leader's report.
fn desired(key: &AddressRef, is_live: bool, queue: &Queue, own: &Resource) -> SubscriptionStatus {
    let holder = &queue.resources[0];
    let report = queue.report.as_ref().filter(|report| report.id == holder.subscription.id);
    let before = own.status.conditions.first().map(|c| (c.reason.as_str(), c.message.clone()));
    let home = match report {
        Some(report) => report.home.map(|home| names::pod(&key.name, home)),
        None => own.status.home.clone(),
    };
    let pending = || ("Pending", "waiting for the shards' leader to take the queue".to_owned());
    let (reason, message) = match (report, before) {
        _ if let Some(why) = &own.invalidity => ("InvalidSpec", why.clone()),
        _ if !is_live => (
            "AddressNotFound",
            format!(
                "there is no MulticastAddress {} in this namespace; apply it, or mend spec.address",
                key.name
            ),
        ),
        _ if let Some(why) = queue.conflict(own) => ("Conflict", why),
        (Some(SubscriptionReport { problem, .. }), _) if !problem.is_empty() => {
            ("Refused", problem.chars().take(MESSAGE_CHARS).collect())
        }
        (None, Some(("Refused", message))) => ("Refused", message),
        (None, None) if own.subscription.applied.is_empty() => return own.status.clone(),
        (None, None | Some(("Pending" | "InvalidSpec", _))) => pending(),
        _ if home.is_none() => pending(),
        _ => ("Ready", "the queue is collecting".to_owned()),
    };
    let ready = condition(
        &own.status.conditions,
        "Ready",
        reason == "Ready",
        (reason, &message),
        own.generation,
        Timestamp::now(),
    );
    SubscriptionStatus {
        observed_generation: own.generation,
        conditions: vec![ready],
        home,
        backlog: report.map(|r| r.backlog).or(own.status.backlog),
        consumers: report.map(|r| r.consumers).or(own.status.consumers),
        dead_letters: report.map(|r| r.dead_letters).or(own.status.dead_letters),
    }
}

fn event(before: &SubscriptionStatus, after: &SubscriptionStatus) -> Option<Event> {
    let now = after.conditions.first()?;
    let is_news = before.conditions.first().is_none_or(|old| old.reason != now.reason);
    let (type_, reason, note) = match (&before.home, &after.home) {
        _ if now.reason == "Pending" => return None,
        _ if is_news && now.reason == "Ready" => (EventType::Normal, "Ready", now.message.clone()),
        _ if is_news => (EventType::Warning, now.reason.as_str(), now.message.clone()),
        (Some(old), Some(new)) if old != new => {
            (EventType::Normal, "Moved", format!("the queue's home moved from {old} to {new}"))
        }
        _ => return None,
    };
    let (reason, action) = (reason.to_owned(), "Report".to_owned());
    Some(Event { type_, reason, note: Some(note), action, secondary: None })
}

fn reference(key: &AddressRef, resource: &Resource) -> ObjectReference {
    ObjectReference {
        api_version: Some(API_VERSION.into()),
        kind: Some("DurableSubscription".into()),
        namespace: Some(key.namespace.clone()),
        name: Some(resource.name.clone()),
        uid: Some(resource.uid.clone()),
        resource_version: Some(resource.version.clone()),
        field_path: None,
    }
}
