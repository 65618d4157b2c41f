//! `topicmesh last-values`.

use anyhow::Context;
use topicmesh_admin::{
    FlushLastValues, GetStatus, LastValue, ListLastValues, RemoveLastValue, ShowLastValue,
};

use crate::admin::{
    caution::Caution,
    output::{self, Format, Listing, Outcome, Row, field, message, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh last-values list --prefix eur
  topicmesh last-values get eur.usd --raw > price.json
  topicmesh last-values remove eur.usd
  topicmesh last-values flush --dry-run";

#[derive(clap::Args)]
#[group(id = "last-values")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the keys and their values, in the order of the keys
    List {
        /// Only the keys that start with this
        #[arg(long)]
        prefix: Option<String>,
        #[command(flatten)]
        window: Window,
    },
    /// Show one key's message
    Get {
        key: String,
        /// Print the body alone, byte for byte
        #[arg(long)]
        raw: bool,
    },
    /// Remove one key. Subscribers are not told
    Remove {
        key: String,
        #[command(flatten)]
        caution: Caution,
    },
    /// Remove every key. Subscribers are not told
    Flush(Caution),
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.connect().await?;
    let removal = |count, rest| Outcome { verb: ["Remove", "Removed"], count, noun: "key", rest };
    match args.action {
        Action::List { prefix, window } => {
            let body_bytes = Some(message::listed_bytes(format));
            let request = ListLastValues { prefix, body_bytes, ..Default::default() };
            window.print(&mut client, request, Listing::new(format), |row| row, "No keys.").await
        }
        Action::Get { key, raw } => {
            let body_bytes = Some(message::WHOLE_BODY);
            let value = client.call(&ShowLastValue { key, body_bytes }).await?;
            let stored = value.message.as_ref().context(message::NOT_HERE)?;
            if raw {
                return Ok(output::write(message::raw(stored))?);
            }
            Ok(format.print(&value, || field("Key", &value.key) + &message::describe(stored))?)
        }
        Action::Remove { key, caution } => {
            client.call(&ShowLastValue { key: key.clone(), body_bytes: Some(0) }).await?;
            let planned = removal(1, format!("({key}) from the cache"));
            let remove = async { Ok(client.call(&RemoveLastValue { key }).await?.count) };
            caution.apply(planned, format, remove).await
        }
        Action::Flush(caution) => {
            let status = client.call(&GetStatus {}).await?;
            let keys = status.last_values;
            let keys = keys.context("this address keeps no last values; set spec.lastValue")?;
            let planned = removal(keys, format!("from the cache of {}", status.name));
            let flush = async { Ok(client.call(&FlushLastValues {}).await?.count) };
            caution.apply(planned, format, flush).await
        }
    }
}

const SHOWN_KEY_CHARS: usize = 200;

impl Row for LastValue {
    const COLUMNS: &[&str] = &["KEY", "ROUTING KEY", "AGE", "VALUE"];

    fn cells(&self) -> Vec<String> {
        let about = self.message.as_ref().map(|stored| {
            [stored.routing_key.clone(), units::age(stored.time), message::preview(stored)]
        });
        // One very long key would pad every row.
        let mut key: String = self.key.chars().take(SHOWN_KEY_CHARS).collect();
        key.extend((key.len() < self.key.len()).then_some("..."));
        [key].into_iter().chain(about.unwrap_or_default()).collect()
    }
}
