//! The operator's metrics: one series for each address, and otherwise a fixed few.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use topicmesh_net::monitor;
use topicmesh_resources::MulticastAddress;

type AddressLabels = [(&'static str, String); 2];

pub struct Metrics {
    registry: Registry,
    leading: Gauge,
    passes: Family<[(&'static str, &'static str); 1], Counter>,
    pass_seconds: Histogram,
    address_ready: Family<AddressLabels, Gauge>,
    ready_shards: Family<AddressLabels, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("topicmesh_operator");
        let (leading, passes, address_ready) =
            (Gauge::default(), Family::default(), Family::default());
        let pass_seconds = Histogram::new(exponential_buckets(0.01, 4.0, 7));
        registry.register("leader", "Whether this replica is the leader", leading.clone());
        registry.register("reconciles", "Passes over an address, by result", passes.clone());
        registry.register("reconcile_seconds", "Time taken by a pass", pass_seconds.clone());
        registry.register("address_ready", "An address's Ready condition", address_ready.clone());
        let ready_shards = Family::default();
        registry.register("ready_shards", "Of an address that is not parked", ready_shards.clone());
        Self { registry, leading, passes, pass_seconds, address_ready, ready_shards }
    }

    /// Only the leader knows how the addresses are.
    pub fn set_leading(&self, leading: bool) {
        self.leading.set(leading.into());
        self.address_ready.clear();
        self.ready_shards.clear();
    }

    pub fn record_pass(&self, failure: Option<&'static str>, took: Duration) {
        self.passes.get_or_create(&[("result", failure.unwrap_or("Done"))]).inc();
        self.pass_seconds.observe(took.as_secs_f64());
    }

    pub fn set_address(&self, address: &MulticastAddress, ready: bool, ready_shards: Option<u32>) {
        let labels = labels(address.namespace_or_default(), address.name());
        self.address_ready.get_or_create(&labels).set(ready.into());
        match ready_shards.filter(|_| address.spec.shards > 0) {
            Some(count) => _ = self.ready_shards.get_or_create(&labels).set(count.into()),
            None => _ = self.ready_shards.remove(&labels),
        }
    }

    pub fn forget_address(&self, namespace: &str, name: &str) {
        self.address_ready.remove(&labels(namespace, name));
        self.ready_shards.remove(&labels(namespace, name));
    }

    pub fn encode(&self) -> String {
        monitor::encode(&self.registry)
    }
}

/// Prometheus sets `namespace` to the operator's own.
fn labels(namespace: &str, name: &str) -> AddressLabels {
    [("address_namespace", namespace.to_owned()), ("address", name.to_owned())]
}
