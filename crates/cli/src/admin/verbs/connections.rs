//! `topicmesh connections`.

use anyhow::Context;
use topicmesh_admin::{Client, CloseConnection, Connection, Error, ListConnections};

use crate::admin::{
    caution::Caution,
    output::{Format, Listing, Outcome, Row, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh connections list
  topicmesh connections close 1.482913077214";

#[derive(clap::Args)]
#[group(id = "connections")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the connections of every shard
    List(Window),
    /// Close a connection. What it has not acknowledged is delivered again
    Close {
        /// As `connections list` shows it
        id: String,
        #[command(flatten)]
        caution: Caution,
    },
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.connect().await?;
    let all = ListConnections::default();
    match args.action {
        Action::List(window) => {
            let empty = "No client is connected.";
            window.print(&mut client, all, Listing::new(format), |row| row, empty).await?;
            super::status::note_silent_shards(&mut client, "connections").await;
            Ok(())
        }
        Action::Close { id, caution } => {
            let rest = identify(&mut client, &id).await?;
            let planned = Outcome { verb: ["Close", "Closed"], count: 1, noun: "connection", rest };
            let close = async { Ok(client.call(&CloseConnection { id }).await?.count) };
            caution.apply(planned, format, close).await
        }
    }
}

/// Whose the connection is, as the end of a sentence.
async fn identify(client: &mut Client, id: &str) -> anyhow::Result<String> {
    let mut found = None;
    let look = |it: Connection| {
        if it.id == id {
            found = Some(it);
        }
        Ok(())
    };
    match Window::default().walk(client, ListConnections::default(), look).await {
        // A queue's administrator may close its consumers, and may not list connections.
        Err(error) if matches!(error.downcast_ref(), Some(Error::Refused { status, .. }) if *status == 403) =>
        {
            return Ok(format!("with the id {id}"));
        }
        result => result?,
    };
    let Connection { remote, user, name, product, .. } =
        found.with_context(|| format!("no connection {id}; see `topicmesh connections list`"))?;
    let who: Vec<_> =
        name.or(product).into_iter().chain(user.map(|user| format!("user {user}"))).collect();
    Ok(format!("from {remote} ({})", who.join(", ")))
}

impl Row for Connection {
    const COLUMNS: &[&str] = &[
        "ID",
        "USER",
        "FROM",
        "NAME",
        "STATE",
        "CONSUMERS",
        "UNACKED",
        "PUBLISHED",
        "DELIVERED",
        "AGE",
        "VHOST",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.clone(),
            self.user.clone().unwrap_or_default(),
            format!("{}{}", self.remote, if self.tls { " (TLS)" } else { "" }),
            self.name.clone().or_else(|| self.product.clone()).unwrap_or_default(),
            self.state.clone(),
            self.consumers.to_string(),
            self.unacked.to_string(),
            self.published.to_string(),
            self.delivered.to_string(),
            units::age(self.opened),
            self.vhost.clone().unwrap_or_default(),
        ]
    }
}
