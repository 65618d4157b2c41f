//! `cluster.json`, which tells scripts where everything is.

use std::{fmt::Write, net::SocketAddr};

use serde::Serialize;
use topicmesh_net::run_dir::reachable;

use super::plan::Plan;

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
        let login = plan.login.in_url();
        let url =
            |scheme, at: SocketAddr| format!("{scheme}://{login}@{}", reachable(&at.to_string()));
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
        // Testcontainers waits for the first three words.
        let root = plan.dir.root.display();
        text + &format!("\nServer startup complete. Data is kept in {root}. Ctrl-C stops.\n")
    }
}
