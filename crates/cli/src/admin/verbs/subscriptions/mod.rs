//! `topicmesh subscriptions`.

mod moving;

use moving::Move;
use serde::Serialize;
use topicmesh_admin::{
    Binding, Client, Consumer, Delayed, DeleteSubscription, ForecastRewind, ListConsumers,
    ListDelayed, ListSubscriptions, MAX_PAGE, Peek, PurgeSubscription, RewindSubscription,
    ShowSubscription, Sort, Subscription, SubscriptionDetail,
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
  topicmesh subscriptions rewind billing --to 2h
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
        /// By a count, the largest come first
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
        /// Those that are not due yet instead, the next first
        #[arg(long)]
        delayed: bool,
    },
    /// Move waiting messages to another queue, such as from a dead-letter queue back
    Move(Move),
    /// Give a queue retained messages again, after saying how many
    Rewind {
        queue: String,
        /// `first`, an age such as 2h, or a time such as 2026-01-31T09:00:00Z
        #[arg(long, value_name = "TIME")]
        to: String,
        #[command(flatten)]
        caution: Caution,
    },
    /// Drop the messages that are ready in a queue. Those that a consumer holds stay
    Purge {
        queue: String,
        /// Those that are not due yet instead
        #[arg(long)]
        delayed: bool,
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
            super::status::note_silent_shards(&mut client, "consumers").await;
            let description = Description { detail, consumer_list };
            Ok(format.print(&description, || describe(&description))?)
        }
        Action::Peek { queue, limit, delayed: true } => {
            let (limit, body_bytes) = (Some(limit.into()), Some(message::WHOLE_BODY));
            let mut listing = Listing::new(format);
            for found in client.call(&ListDelayed { queue, limit, body_bytes }).await? {
                listing.push_described(&found, || describe_delayed(&found))?;
            }
            Ok(listing.finish("No message is delayed.")?)
        }
        Action::Peek { queue, limit, delayed: false } => {
            let (limit, body_bytes) = (Some(limit.into()), Some(message::WHOLE_BODY));
            let mut listing = Listing::new(format);
            for found in client.call(&Peek { queue, limit, body_bytes }).await? {
                let text = || field("ID", &found.id) + &message::describe(&found);
                listing.push_described(&found, text)?;
            }
            Ok(listing.finish("The queue is empty.")?)
        }
        Action::Move(moving) => moving.run(&mut client, format).await,
        Action::Rewind { queue, to, caution } => {
            let forecast = client.call(&ForecastRewind { queue: queue.clone(), to }).await?;
            let more =
                if forecast.exact { "" } else { ", and more that there was no time to count" };
            let (count, rest) = (forecast.count, format!("to {queue} again{more}"));
            let planned = Outcome { verb: ["Give", "Gave"], count, noun: "message", rest };
            let request = RewindSubscription { queue, to: forecast.to.to_string() };
            caution
                .apply(planned, format, async { Ok(client.call(&request).await.map(|_| count)?) })
                .await
        }
        Action::Purge { queue, delayed, caution } => {
            let now = client.call(&ShowSubscription { queue: queue.clone() }).await?.subscription;
            let held = consumers(&mut client, &queue).await.iter().map(|one| one.unacked).sum();
            let (count, noun) = match delayed {
                true => (now.delayed, "delayed message"),
                false => (now.backlog.saturating_sub(held), "message"),
            };
            let planned =
                Outcome { verb: ["Purge", "Purged"], count, noun, rest: format!("of {queue}") };
            let purge =
                async { Ok(client.call(&PurgeSubscription { queue, delayed }).await?.count) };
            caution.apply(planned, format, purge).await
        }
        Action::Delete { queue, caution } => {
            let now = client.call(&ShowSubscription { queue: queue.clone() }).await?.subscription;
            let dead_letters = units::count(now.dead_letters, "dead letter");
            let (count, rest) =
                (now.backlog + now.delayed, format!("and {dead_letters} with the queue {queue}"));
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
        field("Delayed", &subscription.delayed.to_string()),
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

fn describe_delayed(Delayed { due, message }: &Delayed) -> String {
    let wait =
        units::duration(due.duration_since(jiff::Timestamp::now()).as_secs().max(0).unsigned_abs());
    field("ID", &message.id)
        + &field("Due", &format!("in {wait}, at {due}"))
        + &message::describe(message)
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
    const COLUMNS: &[&str] = &[
        "NAME",
        "KIND",
        "HOME",
        "CONSUMERS",
        "BACKLOG",
        "DELAYED",
        "OLDEST",
        "DEAD LETTERS",
        "POLICY",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            kind(self).into(),
            self.home.to_string(),
            self.consumers.to_string(),
            self.backlog.to_string(),
            self.delayed.to_string(),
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
