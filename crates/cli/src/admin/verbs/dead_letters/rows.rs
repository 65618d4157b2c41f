//! How dead letters are shown.

use serde::Serialize;
use topicmesh_admin::{DeadLetter, Subscription};

use crate::admin::output::{Row, field, message, units};

/// How many dead letters a queue has.
#[derive(Serialize)]
pub struct Tally {
    vhost: String,
    queue: String,
    count: u64,
}

impl From<Subscription> for Tally {
    fn from(subscription: Subscription) -> Self {
        Self {
            vhost: subscription.vhost,
            queue: subscription.name,
            count: subscription.dead_letters,
        }
    }
}

impl Row for Tally {
    const COLUMNS: &[&str] = &["QUEUE", "DEAD LETTERS"];

    fn cells(&self) -> Vec<String> {
        vec![self.queue.clone(), self.count.to_string()]
    }
}

impl Row for DeadLetter {
    const COLUMNS: &[&str] = &["ID", "AGE", "REASON", "DELIVERIES", "ROUTING KEY", "BODY"];

    fn cells(&self) -> Vec<String> {
        let failed = self.message.as_ref();
        vec![
            self.id.clone(),
            units::age(self.time),
            reason(self),
            self.deliveries.to_string(),
            failed.map(|failed| failed.routing_key.clone()).unwrap_or_default(),
            failed.map(message::preview).unwrap_or_default(),
        ]
    }
}

pub fn describe(row: &DeadLetter) -> String {
    [
        field("ID", &row.id),
        field("Queue", &row.queue),
        field("Reason", &reason(row)),
        field("Failed", &row.time.to_string()),
        field("Deliveries", &row.deliveries.to_string()),
        row.group
            .as_ref()
            .map(|group| field("Group", &format!("{} rows, from {}", group.rows, group.first)))
            .unwrap_or_default(),
        row.message.as_ref().map_or_else(|| field("Message", message::NOT_HERE), message::describe),
    ]
    .concat()
}

fn reason(row: &DeadLetter) -> String {
    match row.detail.as_str() {
        "" => row.reason.clone(),
        detail => format!("{} ({detail})", row.reason),
    }
}
