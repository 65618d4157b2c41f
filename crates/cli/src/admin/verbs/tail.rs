//! `topicmesh tail`.

use std::{io, time::Duration};

use topicmesh_admin::{Client, CloseTail, Error, Message, OpenTail, ReadTail};
use topicmesh_net::shutdown_signal;

use crate::admin::{
    output::{self, Format, message, note, safe},
    target::Target,
};

pub const EXAMPLES: &str = "\
With -o json each message is one line. On a last-value address the cached values come first.

Examples:
  topicmesh tail 'fx.eur.*'
  topicmesh tail 'orders.#' --durable audit -o json >> audit.jsonl
  topicmesh tail 'orders.#' --since 1h
  topicmesh tail --count 1 --raw > first.bin";

const READ_MESSAGES: u64 = 500;
const RETRY: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "tail")]
pub struct Args {
    /// Routing keys to follow, where * is one word and # any number [default: all, or what the
    /// --durable queue is already bound to]
    pattern: Option<String>,
    /// Consume from this durable queue, made if need be, so that the next tail misses nothing
    #[arg(long, value_name = "QUEUE")]
    durable: Option<String>,
    /// Start with the retained messages: `first`, an age such as 1h, or a time such as
    /// 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// The exchange [default: the address's own]
    #[arg(short, long)]
    exchange: Option<String>,
    /// Stop after this many messages [default: at Ctrl-C]
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Print each body alone, byte for byte, followed by a newline unless --count is 1
    #[arg(long)]
    raw: bool,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let interrupted = shutdown_signal()?;
    let mut tail = Tail {
        args,
        format,
        open: None,
        has_opened: false,
        resume_at: None,
        printed: 0,
        handled: 0,
    };
    let result = tokio::select! {
        result = tail.follow(&target) => result,
        () = interrupted => Ok(()),
    };
    if let Some((mut client, id)) = tail.open {
        let close = CloseTail { id, handled: tail.handled };
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, client.call(&close)).await;
        if !matches!(closed, Ok(Ok(_))) && tail.args.durable.is_some() {
            note("The last messages were not acknowledged, so they may come again.");
        }
    }
    result
}

struct Tail {
    args: Args,
    format: Format,
    /// The shard that holds the tail, and its id there.
    open: Option<(Client, String)>,
    has_opened: bool,
    /// When the last message that was printed was published.
    resume_at: Option<jiff::Timestamp>,
    printed: u64,
    /// How many messages of the last read were printed. Only those may be acknowledged.
    handled: u64,
}

impl Tail {
    async fn follow(&mut self, target: &Target) -> anyhow::Result<()> {
        self.open(target).await?;
        if self.args.count != Some(0) {
            let followed = self.args.pattern.as_ref().or(self.args.durable.as_ref());
            note(&format!("Following {}. Ctrl-C stops.", followed.map_or("#", String::as_str)));
        }
        while let left @ 1.. = self.args.count.map_or(u64::MAX, |count| count - self.printed) {
            let (client, id) = self.open.as_mut().expect("opened before each read");
            let read = ReadTail { id: id.clone(), limit: Some(left.min(READ_MESSAGES) as usize) };
            self.handled = 0;
            match client.call(&read).await {
                Ok(messages) => {
                    messages.iter().take(left as usize).try_for_each(|next| self.print(next))?;
                }
                Err(error) if is_lost(&error) => self.reopen(target, &error).await?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn open(&mut self, target: &Target) -> anyhow::Result<()> {
        let mut client = target.connect().await?;
        let Args { pattern, durable, exchange, since, .. } = &self.args;
        // A durable queue keeps the binding that has replayed, and must not get a second.
        let has_replayed = durable.is_some() && since.is_some() && self.has_opened;
        let request = OpenTail {
            exchange: exchange.clone(),
            // A shard of an earlier release needs a pattern.
            pattern: pattern
                .clone()
                .filter(|_| !has_replayed)
                .or_else(|| durable.is_none().then(|| "#".into())),
            queue: durable.clone(),
            since: since
                .as_ref()
                .filter(|_| !has_replayed)
                .map(|since| self.resume_at.map_or(since.clone(), |time| time.to_string())),
        };
        let id = client.call(&request).await?.id;
        (self.open, self.has_opened) = (Some((client, id)), true);
        Ok(())
    }

    async fn reopen(&mut self, target: &Target, cause: &Error) -> anyhow::Result<()> {
        self.open = None;
        let risk = if self.args.durable.is_some() || self.args.since.is_some() {
            "come twice"
        } else {
            "be missed"
        };
        note(&format!("Connecting again ({cause}); some messages may {risk}."));
        loop {
            tokio::time::sleep(RETRY).await;
            match self.open(target).await {
                Err(error) if error.downcast_ref().is_none_or(is_lost) => {}
                result => return result,
            }
        }
    }

    fn print(&mut self, next: &Message) -> io::Result<()> {
        match self.format {
            _ if self.args.raw => {
                let between = if self.args.count == Some(1) { "" } else { "\n" };
                output::write([message::raw(next), between.into()].concat())
            }
            Format::Text => output::write(line(next)),
            Format::Json => output::write(safe::json(&serde_json::to_string(next)?) + "\n"),
            Format::Yaml => output::write(format!("---\n{}", topicmesh_resources::to_yaml(next))),
        }?;
        self.resume_at = Some(next.time);
        self.printed += 1;
        self.handled += 1;
        Ok(())
    }
}

/// Whether the shard or its tail is gone, so that a new tail may work.
fn is_lost(error: &Error) -> bool {
    match error {
        Error::Connect(_) | Error::Broken(_) | Error::Timeout => true,
        Error::Refused { status, .. } => *status == 404 || *status == 503,
        Error::Reply(_) => false,
    }
}

fn line(next: &Message) -> String {
    let mut parts = vec![next.time.strftime("%H:%M:%S%.3fZ").to_string(), next.routing_key.clone()];
    if !next.headers.is_empty() {
        parts.push(format!("[{}]", message::pairs(&next.headers).collect::<Vec<_>>().join(" ")));
    }
    parts.push(message::preview(next));
    safe::line(&parts.join("  ")) + "\n"
}
