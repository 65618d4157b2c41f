//! Figures for each link, and the HTTP endpoints that show them.

use std::{net::SocketAddr, sync::Arc};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use topicmesh_net::monitor;

use crate::link::LinkError;

type ByPeer<M> = Family<[(&'static str, String); 1], M>;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    up: ByPeer<Gauge>,
    messages: ByPeer<Counter>,
    bytes: ByPeer<Counter>,
    unconfirmed_bytes: ByPeer<Gauge>,
    failures: Family<[(&'static str, String); 2], Counter>,
}

impl Metrics {
    /// Serves `/metrics` and `/livez` for as long as the runtime lives.
    pub(crate) async fn serve(&self, address: SocketAddr) -> anyhow::Result<SocketAddr> {
        let registry = Arc::new(self.registry());
        monitor::spawn(address, move || monitor::encode(&registry))
    }

    /// `peer` becomes a label as it is, so it must hold no quote, backslash or line break.
    pub(crate) fn link(&self, peer: String) -> LinkMetrics {
        let labels = [("peer", peer.clone())];
        LinkMetrics {
            up: self.up.get_or_create_owned(&labels),
            messages: self.messages.get_or_create_owned(&labels),
            bytes: self.bytes.get_or_create_owned(&labels),
            unconfirmed_bytes: self.unconfirmed_bytes.get_or_create_owned(&labels),
            all: self.clone(),
            peer,
        }
    }

    /// Removes the series of a peer that is gone.
    pub(crate) fn forget(&self, peer: &str) {
        let labels = [("peer", peer.to_owned())];
        self.up.remove(&labels);
        self.messages.remove(&labels);
        self.bytes.remove(&labels);
        self.unconfirmed_bytes.remove(&labels);
        for reason in LinkError::REASONS {
            self.failures.remove(&failure_labels(peer, reason));
        }
    }

    fn registry(&self) -> Registry {
        let Self { up, messages, bytes, unconfirmed_bytes, failures } = self.clone();
        let mut registry = Registry::with_prefix("topicmesh_forwarder");
        registry.register("link_up", "Whether the link to the peer is relaying", up);
        registry.register("messages", "AMQP messages that the peer confirmed", messages);
        registry.register("bytes", "Body bytes that the peer confirmed", bytes);
        registry.register("unconfirmed_bytes", "Body bytes in flight", unconfirmed_bytes);
        registry.register("link_failures", "Times that the link had to start again", failures);
        registry
    }
}

pub(crate) struct LinkMetrics {
    pub(crate) peer: String,
    pub(crate) up: Gauge,
    pub(crate) messages: Counter,
    pub(crate) bytes: Counter,
    pub(crate) unconfirmed_bytes: Gauge,
    all: Metrics,
}

impl LinkMetrics {
    pub(crate) fn confirmed(&self, size_bytes: usize) {
        self.messages.inc();
        self.bytes.inc_by(size_bytes as u64);
    }

    /// Returns whether the link had been up.
    pub(crate) fn failed(&self, error: &LinkError) -> bool {
        self.all.failures.get_or_create(&failure_labels(&self.peer, error.reason())).inc();
        self.reset()
    }

    /// Marks the link as down, and returns whether it had been up.
    pub(crate) fn reset(&self) -> bool {
        self.unconfirmed_bytes.set(0);
        self.up.set(0) == 1
    }
}

fn failure_labels(peer: &str, reason: &str) -> [(&'static str, String); 2] {
    [("peer", peer.to_owned()), ("reason", reason.to_owned())]
}
