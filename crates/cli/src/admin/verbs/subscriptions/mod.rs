//! `topicmesh subscriptions`.

mod moving;

use moving::Move;
use serde::Serialize;
use topicmesh_admin::{
    Binding, Client, Consumer, DeleteSubscription, ListConsumers, ListSubscriptions, MAX_PAGE,
    Peek, PurgeSubscription, ShowSubscription, Sort, Subscription, SubscriptionDetail,
};

use crate::admin::{
    caution::Caution,
    output::{Format, Listing, Outcome, Row, field, message, section, table, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh subscriptions list --sort backlog --limit 10
  topicmesh subscriptions show billing
  topicmesh subscriptions peek billing --limit 3
  topicmesh subscriptions move billing-failed --since 2h
  topicmesh subscriptions move billing --to billing-v2 --vhost shop
  topicmesh subscriptions purge billing --dry-run
  topicmesh subscriptions delete billing --yes";

#[derive(clap::Args)]
#[group(id = "subscriptions")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List queues, with their home, consumers and backlog
    List {
        /// Only the names that contain this
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Sorting by a count shows the largest 1,000 at most
        #[arg(long, default_value = "name")]
        sort: Order,
        #[command(flatten)]
        window: Window,
    },
    /// Describe a queue and its consumers, and say why it is behind
    Show { queue: String },
    /// Show the oldest messages of a backlog, and leave them there
    Peek {
        queue: String,
        /// How many
        #[arg(long, default_value_t = 10, value_name = "N")]
        #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_PAGE as i64))]
        limit: u16,
    },
    /// Move waiting messages to another queue, such as from a dead-letter queue back
    Move(Move),
    /// Drop the messages that wait in a queue. Those that a consumer holds stay
    Purge {
        queue: String,
        #[command(flatten)]
        caution: Caution,
    },
    /// Delete a queue, with its backlog and its dead letters
    Delete {
        queue: String,
        #[command(flatten)]
        caution: Caution,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Name,
    Backlog,
    DeadLetters,
}

/// What `show` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    #[serde(flatten)]
    detail: SubscriptionDetail,
    consumer_list: Vec<Consumer>,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.connect().await?;
    match args.action {
        Action::List { search, sort, window } => {
            let sort = match sort {
                Order::Name => Sort::Name,
                Order::Backlog => Sort::Backlog,
                Order::DeadLetters => Sort::DeadLetters,
            };
            let request = ListSubscriptions { search, sort, ..Default::default() };
            let empty = "No subscriptions found.";
            window
                .print_in_all_vhosts(&mut client, request, Listing::new(format), |row| row, empty)
                .await
        }
        Action::Show { queue } => {
            let detail = client.call(&ShowSubscription { queue: queue.clone() }).await?;
            let consumer_list = consumers(&mut client, &queue).await;
            let description = Description { detail, consumer_list };
            Ok(format.print(&description, || describe(&description))?)
        }
        Action::Peek { queue, limit } => {
            let (limit, body_bytes) = (Some(limit.into()), Some(message::WHOLE_BODY));
            let mut listing = Listing::new(format);
            for found in client.call(&Peek { queue, limit, body_bytes }).await? {
                let text = || field("ID", &found.id) + &message::describe(&found);
                listing.push_described(&found, text)?;
            }
            Ok(listing.finish("The queue is empty.")?)
        }
        Action::Move(moving) => moving.run(&mut client, format).await,
        Action::Purge { queue, caution } => {
            let now = client.call(&ShowSubscription { queue: queue.clone() }).await?.subscription;
            let held = consumers(&mut client, &queue).await.iter().map(|one| one.unacked).sum();
            let (count, rest) = (now.backlog.saturating_sub(held), format!("of {queue}"));
            let planned = Outcome { verb: ["Purge", "Purged"], count, noun: "message", rest };
            let purge = async { Ok(client.call(&PurgeSubscription { queue }).await?.count) };
            caution.apply(planned, format, purge).await
        }
        Action::Delete { queue, caution } => {
            let now = client.call(&ShowSubscription { queue: queue.clone() }).await?.subscription;
            let dead_letters = units::count(now.dead_letters, "dead letter");
            let (count, rest) = (now.backlog, format!("and {dead_letters} with the queue {queue}"));
            let planned = Outcome { verb: ["Delete", "Deleted"], count, noun: "message", rest };
            let delete = async { Ok(client.call(&DeleteSubscription { queue }).await?.count) };
            caution.apply(planned, format, delete).await
        }
    }
}

/// A shard of an earlier release cannot list them, which is no reason to fail.
async fn consumers(client: &mut Client, queue: &str) -> Vec<Consumer> {
    let request = ListConsumers { queue: queue.to_owned(), limit: Some(MAX_PAGE) };
    client.call(&request).await.unwrap_or_default()
}

fn describe(Description { detail, consumer_list }: &Description) -> String {
    let SubscriptionDetail { subscription, bindings, notes, in_force, keys_without_effect, .. } =
        detail;
    let policy = subscription.policy.as_ref().map(|name| {
        let idle = keys_without_effect.join(", ");
        let remark = if idle.is_empty() { idle } else { format!(" (without effect here: {idle})") };
        field("Policy", &format!("{name}{remark}")) + &section("In force", message::pairs(in_force))
    });
    let oldest = subscription.oldest.map(|time| format!("{} ago, at {time}", units::age(time)));
    let binding = |Binding { exchange, key, arguments }: &Binding| {
        let arguments: String = message::pairs(arguments).map(|pair| format!(" {pair}")).collect();
        format!("{exchange}: {key}{arguments}")
    };
    [
        field("Name", &subscription.name),
        field("Virtual host", &subscription.vhost),
        field("Kind", kind(subscription)),
        field("Home", &format!("shard {} (epoch {})", subscription.home, subscription.epoch)),
        field("Consumers", &subscription.consumers.to_string()),
        field("Backlog", &subscription.backlog.to_string()),
        field("Oldest", oldest.as_deref().unwrap_or("-")),
        field("Dead letters", &subscription.dead_letters.to_string()),
        section("Arguments", message::pairs(&subscription.arguments)),
        policy.unwrap_or_default(),
        section("Bindings", bindings.iter().map(binding)),
        section("Notes", notes.iter().map(|note| format!("- {note}"))),
        if consumer_list.is_empty() {
            String::new()
        } else {
            format!("\n{}", table(consumer_list))
        },
    ]
    .concat()
}

fn kind(subscription: &Subscription) -> &'static str {
    match subscription {
        Subscription { exclusive: true, .. } => "exclusive",
        Subscription { auto_delete: true, .. } => "auto-delete",
        Subscription { durable: true, .. } => "durable",
        _ => "transient",
    }
}

impl Row for Subscription {
    const COLUMNS: &[&str] =
        &["NAME", "KIND", "HOME", "CONSUMERS", "BACKLOG", "OLDEST", "DEAD LETTERS", "POLICY"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            kind(self).into(),
            self.home.to_string(),
            self.consumers.to_string(),
            self.backlog.to_string(),
            self.oldest.map(units::age).unwrap_or_default(),
            self.dead_letters.to_string(),
            self.policy.clone().unwrap_or_default(),
        ]
    }
}

impl Row for Consumer {
    const COLUMNS: &[&str] = &["CONNECTION", "NAME", "FROM", "UNACKED", "PREFETCH"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.connection.clone().unwrap_or_else(|| format!("a tail on shard {}", self.shard)),
            self.name.clone().unwrap_or_default(),
            self.remote.clone().unwrap_or_default(),
            self.unacked.to_string(),
            if self.prefetch == 0 { "no limit".into() } else { self.prefetch.to_string() },
        ]
    }
}
