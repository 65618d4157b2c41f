//! `cluster.json`, which tells scripts where everything is.

use std::fmt::Write;

use serde::Serialize;

use super::{data_dir::GUEST, plan::Plan};

/// A process id is null once the process is dead and will not be restarted.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub shards: Vec<Shard>,
    pub registry_pid: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shard {
    pub amqp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amqps: Option<String>,
    pub http: String,
    pub broker_pid: Option<u32>,
    pub forwarder_pid: Option<u32>,
}

impl Cluster {
    /// What is known before anything runs.
    pub fn planned(plan: &Plan) -> Self {
        let url = |scheme, address| format!("{scheme}://{GUEST}:{GUEST}@{address}");
        let shards = plan.ports.iter().map(|ports| Shard {
            amqp: url("amqp", ports.amqp),
            amqps: ports.amqps.map(|address| url("amqps", address)),
            http: String::new(),
            broker_pid: None,
            forwarder_pid: None,
        });
        Self { shards: shards.collect(), registry_pid: None }
    }

    /// Says where to connect.
    pub fn announcement(&self, plan: &Plan) -> String {
        let name = plan.address.name();
        let mut text = format!("\n{name} is ready. Use the exchange \"{name}\" on any shard:\n\n");
        for (ordinal, Shard { amqp, amqps, http, .. }) in self.shards.iter().enumerate() {
            let urls: Vec<_> = [amqp].into_iter().chain(amqps).map(String::as_str).collect();
            let _ = writeln!(text, "  shard {ordinal}  {}  console {http}", urls.join("  "));
        }
        text + &format!("\nData is kept in {}. Ctrl-C stops.\n", plan.dir.root.display())
    }
}
