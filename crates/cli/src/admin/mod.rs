//! The verbs that look at and change a running address, through its admin routes.

mod caution;
mod filters;
mod output;
mod paging;
mod target;
mod verbs;

use std::io;

use anyhow::anyhow;
use output::Format;
pub use output::safe;
use target::Target;
use verbs::{
    backup, compact, connections, console, dead_letters, groups, last_values, publish, recover,
    restore, status, subscriptions, tail,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the view, the shards, their lag and disk, and what is wrong
    #[command(after_help = status::EXAMPLES)]
    Status(With<status::Args>),
    /// Open the web console
    #[command(after_help = console::EXAMPLES)]
    Console(With<console::Args>),
    /// Publish messages from arguments, a file, or lines on standard input
    #[command(after_help = publish::EXAMPLES)]
    Publish(With<publish::Args>),
    /// Print the messages that match a pattern, as they come
    #[command(after_help = tail::EXAMPLES)]
    Tail(With<tail::Args>),
    /// List, inspect, purge or delete queues, or move their messages
    #[command(after_help = subscriptions::EXAMPLES, visible_alias = "subs", alias = "queues")]
    Subscriptions(With<subscriptions::Args>),
    /// List or close client connections
    #[command(after_help = connections::EXAMPLES)]
    Connections(With<connections::Args>),
    /// See what failed, and send it again
    #[command(after_help = dead_letters::EXAMPLES)]
    DeadLetters(With<dead_letters::Args>),
    /// See the message groups that are still open
    #[command(after_help = groups::EXAMPLES)]
    Groups(With<groups::Args>),
    /// Read or empty the last-value cache
    #[command(after_help = last_values::EXAMPLES)]
    LastValues(With<last_values::Args>),
    /// Give back the disk that is no longer needed, now
    #[command(after_help = compact::EXAMPLES)]
    Compact(With<compact::Args>),
    /// Write an address's messages, queues and bindings to a file, while it serves
    #[command(after_help = backup::EXAMPLES)]
    Backup(With<backup::Args>),
    /// Fill an empty address, or an empty directory, from a backup
    #[command(after_help = restore::EXAMPLES)]
    Restore(With<restore::Args>),
    /// Go on from the shards that are left, when too many are gone for good
    #[command(after_help = recover::EXAMPLES)]
    Recover(With<recover::Args>),
}

/// A verb's own arguments, and those that all share.
#[derive(clap::Args)]
#[group(skip)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    args: A,
    /// How to print the result
    #[arg(short, long, global = true, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(verb: Verb) -> anyhow::Result<()> {
    let result = match verb {
        Verb::Status(with) => status::run(with.args, with.target, with.output).await,
        Verb::Console(with) => console::run(with.args, with.target, with.output).await,
        Verb::Publish(with) => publish::run(with.args, with.target, with.output).await,
        Verb::Tail(with) => tail::run(with.args, with.target, with.output).await,
        Verb::Subscriptions(with) => subscriptions::run(with.args, with.target, with.output).await,
        Verb::Connections(with) => connections::run(with.args, with.target, with.output).await,
        Verb::DeadLetters(with) => dead_letters::run(with.args, with.target, with.output).await,
        Verb::Groups(with) => groups::run(with.args, with.target, with.output).await,
        Verb::LastValues(with) => last_values::run(with.args, with.target, with.output).await,
        Verb::Compact(with) => compact::run(with.target, with.output).await,
        Verb::Backup(with) => backup::run(with.args, with.target, with.output).await,
        Verb::Restore(with) => restore::run(with.args, with.target, with.output).await,
        Verb::Recover(with) => recover::run(with.args, with.target, with.output).await,
    };
    result.or_else(|error| match error.downcast_ref::<io::Error>() {
        // A reader such as `head` has seen enough.
        Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        // Errors quote names that clients chose.
        _ => Err(anyhow!(safe::line(&format!("{error:#}{}", remedy(&error))))),
    })
}

fn remedy(error: &anyhow::Error) -> &'static str {
    use topicmesh_admin::Error;
    match error.downcast_ref() {
        Some(Error::Refused { status, .. }) if *status == 401 => {
            "; check --user and TOPICMESH_PASSWORD"
        }
        Some(Error::Connect(_) | Error::Broken(_) | Error::Timeout) => {
            "; run the command again, and it will use another shard if this one is down"
        }
        _ => "",
    }
}
