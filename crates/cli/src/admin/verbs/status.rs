//! `topicmesh status`.

use topicmesh_admin::{
    AddressStatus, Client, GetStatus, Link, ListSubscriptions, Shard, Sort, Subscription, View,
    VirtualHost,
};
use topicmesh_resources::ROOT_VHOST;

use crate::admin::{
    output::{Format, Row, field, note, section, table, units},
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh status prices -n trading
  topicmesh status -A
  topicmesh status --data-dir .topicmesh -o json";

const BACKLOGS_SHOWN: usize = 5;

#[derive(clap::Args)]
#[group(id = "status")]
pub struct Args {
    /// The same as --address
    #[arg(value_name = "ADDRESS", conflicts_with = "address")]
    name: Option<String>,
    /// List the addresses of every namespace, as Kubernetes reports them
    #[arg(short = 'A', long, conflicts_with_all = ["name", "address", "namespace", "data_dir", "shard"])]
    all_namespaces: bool,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    if args.all_namespaces {
        return super::addresses::list(&target, format).await;
    }
    let mut client = target.named(args.name).connect().await?;
    let status = client.call(&GetStatus {}).await?;
    let largest = ListSubscriptions {
        sort: Sort::Backlog,
        limit: Some(BACKLOGS_SHOWN),
        ..Default::default()
    };
    // A shard that cannot list its queues yet still has a status worth showing.
    let mut behind = client.call(&largest).await.map(|page| page.items).unwrap_or_default();
    behind.retain(|subscription| subscription.backlog > 0);
    Ok(format.print(&status, || describe(&status, &behind))?)
}

/// For a list that each shard adds to.
pub async fn note_silent_shards(client: &mut Client, what: &str) {
    let shards = client.call(&GetStatus {}).await.map(|status| status.shards).unwrap_or_default();
    for Shard { ordinal, .. } in shards.iter().filter(|shard| shard.report.is_none()) {
        note(&format!("Shard {ordinal} does not answer, so its {what} are missing."));
    }
}

fn describe(status: &AddressStatus, behind: &[Subscription]) -> String {
    let queues = units::count(status.subscriptions, "subscription");
    let members = status.view.as_ref().map_or(status.shards.len(), |view| view.members.len());
    let queues = if status.administers_address {
        queues
    } else {
        format!("{queues} that you may administer")
    };
    let shards = units::count(members as u64, "shard");
    let mut text = [
        field("Address", &format!("{}/{}", status.namespace, status.name)),
        field("View", &status.view.as_ref().map_or("none yet".into(), view)),
        field("Copies", &format!("{} of {shards}, before a message is confirmed", status.copies)),
        field("Backlog", &format!("{} in {queues}", units::count(status.backlog, "message"))),
        if status.delayed > 0 {
            field("Delayed", &units::count(status.delayed, "message"))
        } else {
            String::new()
        },
        status
            .retained_bytes
            .map(|size| field("Retained", &units::bytes(size)))
            .unwrap_or_default(),
        field("Dead letters", &status.dead_letters.to_string()),
        status.last_values.map(|keys| field("Last values", &keys.to_string())).unwrap_or_default(),
        format!("\n{}\n", table(&status.shards)),
    ]
    .concat();
    if status.virtual_hosts.iter().any(|vhost| vhost.name != ROOT_VHOST) {
        text += &(table(&status.virtual_hosts) + "\n");
    }
    if !behind.is_empty() {
        text += "Largest backlogs (`topicmesh subscriptions show NAME` says why):\n";
        text += &(table(behind) + "\n");
    }
    if status.problems.is_empty() {
        text += "No problems with the shards.\n";
    }
    text += &section("Problems", status.problems.iter().map(|problem| format!("- {problem}")));
    if status.dead_letters > 0 {
        text += "Some messages failed: `topicmesh dead-letters list` says where.\n";
    }
    text
}

fn view(View { name, members, leader, .. }: &View) -> String {
    format!("{}, led by shard {leader} ({name})", units::shards(members))
}

impl Row for VirtualHost {
    const COLUMNS: &[&str] = &["VHOST", "SUBSCRIPTIONS", "BACKLOG", "DEAD LETTERS"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.subscriptions.to_string(),
            self.backlog.to_string(),
            self.dead_letters.to_string(),
        ]
    }
}

impl Row for Shard {
    const COLUMNS: &[&str] =
        &["SHARD", "STATE", "CONNECTIONS", "PUBLISHED", "DELIVERED", "DISK", "LAG TO PEERS"];

    fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.ordinal.to_string()];
        let Some(report) = &self.report else {
            cells.push("unreachable".into());
            cells.resize(Self::COLUMNS.len(), String::new());
            return cells;
        };
        let [used, limit] = [report.disk_used_bytes, report.disk_limit_bytes].map(units::bytes);
        cells.extend([
            report.phase.clone(),
            report.connections.to_string(),
            report.published.to_string(),
            report.delivered.to_string(),
            format!("{used} of {limit}"),
            report.peers.iter().map(lag).collect::<Vec<_>>().join(", "),
        ]);
        cells
    }
}

fn lag(link: &Link) -> String {
    let state = match (link.in_sync, link.linked) {
        (true, true) => "",
        (true, false) => " (no link)",
        (false, _) => " (out of sync)",
    };
    format!("{}: {}{state}", link.ordinal, units::bytes(link.lag_bytes))
}
