//! `topicmesh dead-letters`.

mod rows;
mod selection;

use anyhow::Context;
use rows::{Tally, describe};
use selection::{Found, Selection};
use topicmesh_admin::{
    Client, Count, DeadLetter, Error, Having, ListMessages, ListSubscriptions, MAX_PAGE,
    PurgeDeadLetters, Redrive, Route, ShowDeadLetter, ShowSubscription,
};

use crate::admin::{
    caution::Caution,
    output::{Format, Listing, Outcome, Progress, message, note, safe, units},
    paging::Window,
    target::Target,
};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh dead-letters list
  topicmesh dead-letters list --queue billing --since 2h
  topicmesh dead-letters show --queue billing 01a2b3c4d5e6f708-42
  topicmesh dead-letters redrive --queue billing --reason delivery_limit
  topicmesh dead-letters reroute --queue billing --to billing-v2
  topicmesh dead-letters purge --queue billing --until 30d";

#[derive(clap::Args)]
#[group(id = "dead-letters")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a queue's dead letters; without --queue, count them by queue
    List {
        /// The queue where the messages failed; needed to choose rows
        #[arg(short, long)]
        queue: Option<String>,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        window: Window,
    },
    /// Show dead letters in full, with their headers and bodies
    Show {
        #[command(flatten)]
        rows: Rows,
        #[command(flatten)]
        window: Window,
    },
    /// Send dead letters to their queue again, and to no other
    Redrive(Resend),
    /// Send dead letters to another queue
    Reroute {
        /// The queue that gets them
        #[arg(long, value_name = "QUEUE")]
        to: String,
        #[command(flatten)]
        resend: Resend,
    },
    /// Drop dead letters
    Purge {
        #[command(flatten)]
        rows: Rows,
        #[command(flatten)]
        caution: Caution,
    },
}

#[derive(clap::Args)]
struct Rows {
    /// The queue where the messages failed
    #[arg(short, long)]
    queue: String,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
struct Resend {
    #[command(flatten)]
    rows: Rows,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

const NOUN: &str = "dead letter";
const EMPTY: &str = "No dead letters found.";
const NO_MATCH: &str = "No dead letter matches; try a wider filter.";

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let client = &mut target.connect().await?;
    match args.action {
        Action::List { queue: None, window, .. } => {
            let having = Some(Having::DeadLetters);
            let queues = ListSubscriptions { having, ..Default::default() };
            window
                .print_in_all_vhosts(client, queues, Listing::new(format), Tally::from, EMPTY)
                .await
        }
        Action::List { queue: Some(queue), selection, window } => {
            Rows { queue, selection }.list(client, &window, format).await
        }
        Action::Show { rows, window } => rows.show(client, &window, format).await,
        Action::Redrive(resend) => resend.run(client, None, format).await,
        Action::Reroute { to, resend } => resend.run(client, Some(to), format).await,
        Action::Purge { rows: Rows { queue, selection }, caution } => {
            let Found { ids, rows: count, .. } = selection.resolve(client, &queue).await?;
            let rest = format!("of {queue}");
            let planned = Outcome { verb: ["Purge", "Purged"], count, noun: NOUN, rest };
            let request = |ids| PurgeDeadLetters { queue: queue.clone(), ids };
            caution.apply(planned, format, in_batches(client, &ids, "Purging", request)).await
        }
    }
}

impl Rows {
    async fn list(
        &self,
        client: &mut Client,
        window: &Window,
        format: Format,
    ) -> anyhow::Result<()> {
        let (mut listing, body_bytes) = (Listing::new(format), message::listed_bytes(format));
        let ids = self.selection.named();
        if ids.is_empty() {
            let request = self.selection.request(&self.queue, Some(body_bytes));
            let empty = if_none(&request);
            return window.print(client, request, listing, |row| row, empty).await;
        }
        for id in &ids {
            listing.push(&client.call(&self.row(id, body_bytes)).await?)?;
        }
        Ok(listing.finish(EMPTY)?)
    }

    async fn show(
        &self,
        client: &mut Client,
        window: &Window,
        format: Format,
    ) -> anyhow::Result<()> {
        let mut listing = Listing::new(format);
        let mut add = |row: DeadLetter| Ok(listing.push_described(&row, || describe(&row))?);
        match self.selection.named().as_slice() {
            [] => {
                let request = self.selection.request(&self.queue, Some(message::WHOLE_BODY));
                let empty = if_none(&request);
                let next = window.walk(client, request, add).await?;
                return Window::finish(listing, next, empty);
            }
            // As in kubectl, one thing that was named is printed as itself, not in a list.
            [id] => {
                let row = client.call(&self.row(id, message::WHOLE_BODY)).await?;
                return Ok(format.print(&row, || describe(&row))?);
            }
            ids => {
                for id in ids {
                    add(client.call(&self.row(id, message::WHOLE_BODY)).await?)?;
                }
            }
        }
        Ok(listing.finish(EMPTY)?)
    }

    fn row(&self, id: &str, body_bytes: usize) -> ShowDeadLetter {
        ShowDeadLetter { queue: self.queue.clone(), id: id.into(), body_bytes: Some(body_bytes) }
    }
}

impl Resend {
    async fn run(
        self,
        client: &mut Client,
        to: Option<String>,
        format: Format,
    ) -> anyhow::Result<()> {
        let Rows { queue, selection } = self.rows;
        let (verb, rest) = match &to {
            None => (["Redrive", "Redrove"], format!("of {queue}")),
            Some(to) => {
                client.call(&ShowSubscription { queue: to.clone() }).await?;
                (["Reroute", "Rerouted"], format!("of {queue} to {to}"))
            }
        };
        let Found { ids, rows: count, .. } = selection.resolve(client, &queue).await?;
        if count == 0 && to.is_none() {
            suggest_moving(client, &queue).await;
        }
        let planned = Outcome { verb, count, noun: NOUN, rest };
        let request = |ids| Redrive { queue: queue.clone(), ids, to: to.clone() };
        planned.carry_out(self.dry_run, format, in_batches(client, &ids, "Sending", request)).await
    }
}

fn if_none(request: &topicmesh_admin::ListDeadLetters) -> &'static str {
    let is_filtered = request.reason.is_some()
        || request.search.is_some()
        || request.since.or(request.until).is_some();
    if is_filtered { NO_MATCH } else { EMPTY }
}

/// What a dead-letter exchange routes is an ordinary message in an ordinary queue, and has no row.
async fn suggest_moving(client: &mut Client, queue: &str) {
    let first = ListMessages { queue: queue.into(), limit: Some(1), ..Default::default() };
    if client.call(&first).await.is_ok_and(|page| !page.items.is_empty()) {
        note(&format!(
            "If this queue collects what failed in others, send that back with `topicmesh \
             subscriptions move {}`.",
            safe::shell_word(queue)
        ));
    }
}

/// Each batch is atomic in the broker, so stopping anywhere loses nothing.
async fn in_batches<R: Route<Reply = Count>>(
    client: &mut Client,
    ids: &[String],
    doing: &'static str,
    request: impl Fn(Vec<String>) -> R,
) -> anyhow::Result<u64> {
    let (mut progress, mut done) = (Progress::of(ids.len(), doing), 0);
    for batch in ids.chunks(MAX_PAGE) {
        let reply = client.call(&request(batch.to_vec())).await;
        if let Ok(Count { count }) | Err(Error::Refused { count: Some(count), .. }) = reply {
            done += count;
        }
        reply.with_context(|| {
            let done = units::count(done, NOUN);
            format!("stopped after {done}, and lost none; run it again for the rest")
        })?;
        progress.advance(batch.len());
    }
    Ok(done)
}
