//! Which of a queue's dead letters are meant.

use std::collections::HashSet;

use topicmesh_admin::{Client, DeadLetter, Error, ListDeadLetters, ShowDeadLetter};

use crate::admin::{
    filters::{FILTERS, Filters},
    output::{Progress, note},
    paging::Window,
};

/// With nothing set, every row.
#[derive(clap::Args)]
#[group(id = "selection", requires = "queue", args = ["ids", "more_ids"], args = FILTERS)]
pub struct Selection {
    /// Only these rows, by the ids that `list` shows
    #[arg(value_name = "ID", conflicts_with_all = FILTERS)]
    ids: Vec<String>,
    /// The same as the IDs
    #[arg(long = "id", value_name = "ID", value_delimiter = ',', conflicts_with_all = FILTERS)]
    more_ids: Vec<String>,
    #[command(flatten)]
    filters: Filters,
}

/// The rows to act on.
#[derive(Default)]
pub struct Found {
    /// One stands for all of a group.
    pub ids: Vec<String>,
    pub rows: u64,
    groups: HashSet<String>,
}

impl Found {
    fn add(&mut self, row: DeadLetter) {
        let rows = row.group.as_ref().map_or(1, |group| group.rows);
        if row.group.is_none_or(|group| self.groups.insert(group.first)) {
            self.ids.push(row.id);
            self.rows += rows;
        }
    }
}

impl Selection {
    /// The ids that were named, each once.
    pub fn named(&self) -> Vec<String> {
        let mut ids = [self.ids.as_slice(), &self.more_ids].concat();
        ids.sort();
        ids.dedup();
        ids
    }

    /// Lists the rows that pass the filters.
    pub fn request(&self, queue: &str, body_bytes: Option<usize>) -> ListDeadLetters {
        let Filters { reason, since, until, search } = self.filters.clone();
        ListDeadLetters {
            queue: queue.to_owned(),
            reason,
            since,
            until,
            search,
            body_bytes,
            ..Default::default()
        }
    }

    /// The rows that are there now. Acting on these alone means that a message which
    /// fails again meanwhile is not sent round and round.
    pub async fn resolve(&self, client: &mut Client, queue: &str) -> anyhow::Result<Found> {
        let (named, mut found) = (self.named(), Found::default());
        let mut progress = Progress::counting("Finding dead letters");
        if named.is_empty() {
            let keep = |row: DeadLetter| {
                found.add(row);
                progress.advance(1);
                Ok(())
            };
            Window::default().walk(client, self.request(queue, None), keep).await?;
            return Ok(found);
        }
        // A queue that is not there is an error, unlike a row that an earlier attempt has moved.
        client.call(&ListDeadLetters { limit: Some(1), ..self.request(queue, None) }).await?;
        for id in named {
            let row = ShowDeadLetter { queue: queue.into(), id: id.clone(), body_bytes: Some(0) };
            match client.call(&row).await {
                Err(Error::Refused { status, .. }) if status == 404 => {
                    note(&format!("Skipping {id}, which is not a dead letter of {queue}."));
                }
                result => found.add(result?),
            }
            progress.advance(1);
        }
        Ok(found)
    }
}
