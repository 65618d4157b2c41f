//! `topicmesh subscriptions move`.

use anyhow::Context;
use topicmesh_admin::{
    Client, Error, ListMessages, MAX_PAGE, MoveMessages, Moved, ShowSubscription,
};

use crate::admin::{
    filters::{FILTERS, Filters},
    output::{Format, Outcome, Progress, note, units},
    paging::Window,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Move {
    /// The queue that has the messages
    from: String,
    /// The queue that gets them [default: for each, the one where it failed, by its x-death]
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,
    /// Only these, by the ids that `peek` shows
    #[arg(long = "id", value_name = "ID", value_delimiter = ',', conflicts_with_all = FILTERS)]
    ids: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

impl Move {
    pub async fn run(self, client: &mut Client, format: Format) -> anyhow::Result<()> {
        for queue in [&self.from].into_iter().chain(&self.to) {
            client.call(&ShowSubscription { queue: queue.clone() }).await?;
        }
        let ids = self.choose(client).await?;
        if self.dry_run && self.to.is_none() {
            note("Those whose x-death names no other queue that exists would stay.");
        }
        let rest = match &self.to {
            Some(to) => format!("from {} to {to}", self.from),
            None => format!("from {} back to where they failed", self.from),
        };
        let planned =
            Outcome { verb: ["Move", "Moved"], count: ids.len() as u64, noun: "message", rest };
        planned.carry_out(self.dry_run, format, self.in_batches(client, &ids)).await
    }

    /// Those that are there now, so that one which fails again meanwhile is not sent round and
    /// round.
    async fn choose(&self, client: &mut Client) -> anyhow::Result<Vec<String>> {
        let mut ids = self.ids.clone();
        if ids.is_empty() {
            let Filters { reason, since, until, search } = self.filters.clone();
            let request = ListMessages {
                queue: self.from.clone(),
                reason,
                since,
                until,
                search,
                ..Default::default()
            };
            let mut progress = Progress::counting("Finding messages");
            let keep = |id| {
                ids.push(id);
                progress.advance(1);
                Ok(())
            };
            Window::default().walk(client, request, keep).await?;
        }
        Ok(ids)
    }

    /// A message is in one queue or the other at every moment, so stopping anywhere loses nothing.
    async fn in_batches(&self, client: &mut Client, ids: &[String]) -> anyhow::Result<u64> {
        let (mut progress, mut done, mut unaddressed) = (Progress::of(ids.len(), "Moving"), 0, 0);
        let mut failure = None;
        for batch in ids.chunks(MAX_PAGE) {
            let request =
                MoveMessages { queue: self.from.clone(), ids: batch.to_vec(), to: self.to.clone() };
            let reply = client.call(&request).await;
            if let Ok(Moved { count, .. }) | Err(Error::Refused { count: Some(count), .. }) = reply
            {
                done += count;
            }
            match reply {
                Ok(moved) => unaddressed += moved.unaddressed,
                // A queue that is full must not hold up the messages for the others.
                Err(error @ Error::Refused { status, .. })
                    if status == 409 && self.to.is_none() =>
                {
                    failure = failure.or(Some(error))
                }
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
            progress.advance(batch.len());
        }
        drop(progress);
        if unaddressed > 0 {
            let count = units::count(unaddressed, "message");
            note(&format!(
                "Left {count} whose x-death names no other queue that exists; name one with --to."
            ));
        }
        if let Some(error) = failure {
            let done = units::count(done, "message");
            return Err(error)
                .context(format!("moved {done}, and lost none; run it again for the rest"));
        }
        match (ids.len() as u64).saturating_sub(done + unaddressed) {
            0 => {}
            held => note(&format!(
                "Left {} that a consumer holds, or has taken.",
                units::count(held, "message")
            )),
        }
        Ok(done)
    }
}
