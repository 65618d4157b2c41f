//! `topicmesh groups`.

use topicmesh_admin::{Group, Having, ListGroups, ListSubscriptions, Subscription};

use crate::admin::{
    output::{Format, Listing, Row, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh groups list
  topicmesh groups list --queue reduce --limit 20";

#[derive(clap::Args)]
#[group(id = "groups")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open groups of `complete` queues, with their age and their missing pieces
    #[command(group = clap::ArgGroup::new("paged").args(["limit", "after"]).multiple(true).requires("queue"))]
    List {
        /// Only this queue's; needed for --limit and --after
        #[arg(short, long)]
        queue: Option<String>,
        #[command(flatten)]
        window: Window,
    },
}

const EMPTY: &str = "No group waits for a piece.";

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let Action::List { queue, window } = args.action;
    let mut client = target.connect().await?;
    let mut listing = Listing::new(format);
    let groups_of = |queue| ListGroups { queue, ..Default::default() };
    if let Some(queue) = queue {
        return window.print(&mut client, groups_of(queue), listing, |row| row, EMPTY).await;
    }
    let mut queues = Vec::new();
    let grouping = ListSubscriptions { having: Some(Having::Groups), ..Default::default() };
    let keep = |queue: Subscription| {
        queues.push(queue.name);
        Ok(())
    };
    window.walk(&mut client, grouping, keep).await?;
    for queue in queues {
        window.walk(&mut client, groups_of(queue), |group| Ok(listing.push(&group)?)).await?;
    }
    Ok(listing.finish(EMPTY)?)
}

impl Row for Group {
    const COLUMNS: &[&str] = &["QUEUE", "GROUP", "AGE", "PIECES", "MISSING"];

    fn cells(&self) -> Vec<String> {
        let size = self.size.map_or("?".into(), |size| size.to_string());
        vec![
            self.queue.clone(),
            self.id.clone(),
            units::duration(self.age_ms / 1000),
            format!("{} of {size}", self.pieces),
            self.gaps.clone(),
        ]
    }
}
