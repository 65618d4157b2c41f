//! The service's metrics. No label depends on an address or a queue.

use std::time::{Duration, SystemTime};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use topicmesh_net::{Tls, grpc::Credentials, monitor};

pub struct Metrics {
    registry: Registry,
    calls: Family<[(&'static str, &'static str); 2], Counter>,
    call_seconds: Histogram,
    certificate: Option<(Tls, Gauge)>,
}

impl Metrics {
    pub fn new(credentials: &Credentials) -> Self {
        let mut registry = Registry::with_prefix("topicmesh_registry");
        let calls = Family::default();
        registry.register("calls", "Calls from shards, by method and result", calls.clone());
        let call_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        registry.register("call_seconds", "Time taken to answer a call", call_seconds.clone());
        let certificate = match credentials {
            Credentials::Token(_) => None,
            Credentials::Tls(tls) => {
                let left = Gauge::default();
                let help = "Time until the service's certificate expires";
                registry.register("certificate_seconds_left", help, left.clone());
                Some((tls.clone(), left))
            }
        };
        Self { registry, calls, call_seconds, certificate }
    }

    pub fn record(&self, method: &'static str, failure: Option<tonic::Code>, took: Duration) {
        let result = match failure {
            None => "ok",
            Some(tonic::Code::PermissionDenied | tonic::Code::Unauthenticated) => "denied",
            Some(_) => "error",
        };
        self.calls.get_or_create(&[("method", method), ("result", result)]).inc();
        self.call_seconds.observe(took.as_secs_f64());
    }

    pub fn encode(&self) -> String {
        if let Some((tls, gauge)) = &self.certificate {
            let left = tls.expires().duration_since(SystemTime::now()).unwrap_or_default();
            gauge.set(left.as_secs().try_into().unwrap_or(i64::MAX));
        }
        monitor::encode(&self.registry)
    }
}
