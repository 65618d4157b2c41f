//! `topicmesh groups`.

use topicmesh_admin::{FailGroup, Group, Having, ListGroups, ListSubscriptions, Subscription};

use crate::admin::{
    output::{Format, Listing, Outcome, Row, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh groups list
  topicmesh groups list --queue reduce --limit 20
  topicmesh groups fail reduce job-17";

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
    /// Dead-letter one group, so that it can be looked at, redriven or purged
    Fail {
        queue: String,
        /// As `list` shows it
        id: String,
    },
}

const EMPTY: &str = "No group waits for a piece.";

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.connect().await?;
    let (queue, window) = match args.action {
        Action::List { queue, window } => (queue, window),
        Action::Fail { queue, id } => {
            let rest = format!("of the group {id} in {queue}");
            let planned =
                Outcome { verb: ["Dead-letter", "Dead-lettered"], count: 0, noun: "piece", rest };
            let fail = async { Ok(client.call(&FailGroup { queue, id }).await?.count) };
            return planned.carry_out(false, format, fail).await;
        }
    };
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
