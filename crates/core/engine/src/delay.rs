//! When a message is due, and which queues must keep it until then.
//!
//! That is settled when the message is written, and is stored with it. So it does not change with
//! the bindings, and any home can read it again.

use std::fmt::Display;

use crate::{
    Dialect, Message, QueueId, Refusal, RefusalKind, Value, VhostId,
    router::{Query, Routes},
    rules::MAX_MS,
    tables::Tables,
};

const HEADER: &str = "x-delay";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay<'a> {
    pub due: Due,
    /// The ids of the queues that it was for at the publish, in 8 bytes each. Empty for all.
    pub(crate) only: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// So long after its publish.
    AfterMs(u64),
    /// In Unix milliseconds.
    AtMs(u64),
}

impl Due {
    /// `found` is what the field `name` has, and `number` that as an integer.
    pub fn after(name: &str, number: Option<i64>, found: impl Display) -> Result<Self, Refusal> {
        let delay_ms = number.filter(|delay_ms| (0..=MAX_MS).contains(delay_ms));
        delay_ms.map(|delay_ms| Self::AfterMs(delay_ms as u64)).ok_or_else(|| {
            RefusalKind::PreconditionFailed.because(format!(
                "invalid {name} {found}: it must be whole milliseconds, from 0 to {MAX_MS}"
            ))
        })
    }

    /// As [`after`](Self::after), for a time.
    pub fn at(name: &str, number: Option<i64>, found: impl Display) -> Result<Self, Refusal> {
        /// The year 2100. A later time is most likely in the wrong unit.
        const LATEST_MS: i64 = 4_102_444_800_000;
        let time_ms = number.filter(|time_ms| (0..LATEST_MS).contains(time_ms));
        time_ms.map(|time_ms| Self::AtMs(time_ms as u64)).ok_or_else(|| {
            RefusalKind::PreconditionFailed.because(format!(
                "invalid {name} {found}: it must be milliseconds since 1970, before the year 2100"
            ))
        })
    }

    /// For a message that was published at this time.
    pub(crate) fn time_ms(self, published_ms: u64) -> u64 {
        match self {
            Self::AfterMs(0) => published_ms,
            // The time of the publish has been rounded down.
            Self::AfterMs(delay_ms) => published_ms + delay_ms + 1,
            Self::AtMs(time_ms) => time_ms.max(published_ms),
        }
    }
}

impl From<Due> for Delay<'_> {
    fn from(due: Due) -> Self {
        Self { due, only: &[] }
    }
}

impl Message<'_> {
    /// A replay may bring it to a queue that it does not name.
    #[inline]
    pub(crate) fn due_in(
        &self,
        queue: QueueId,
        tables: &Tables,
        dialect: &dyn Dialect,
    ) -> Option<Due> {
        let Delay { due, only } = self.delay?;
        let is_named = || only.as_chunks().0.contains(&queue.0.to_le_bytes());
        let is_behind =
            || behind_a_delay(self, tables, dialect).is_some_and(|it| it.contains(&queue));
        (only.is_empty() || is_named() || is_behind()).then_some(due)
    }
}

/// The message with the delay of its header, for the queues that it reaches only by way of an
/// exchange that delays. `only` is room for their ids.
#[cold]
pub(crate) fn by_header<'a>(
    message: &Message<'a>,
    tables: &Tables,
    dialect: &dyn Dialect,
    only: &'a mut Vec<u8>,
) -> Result<Message<'a>, Refusal> {
    let header = dialect.header(message, HEADER).filter(|value| *value != Value::Null);
    let Some(header) = header.filter(|_| message.delay.is_none()) else { return Ok(*message) };
    only.clear();
    if !delays(message.vhost, message.exchange, tables) {
        let Some(queues) = behind_a_delay(message, tables, dialect) else { return Ok(*message) };
        // No queue has the id 0, which keeps the list from being empty.
        only.extend(queues.iter().map(|id| id.0).chain([0]).flat_map(u64::to_le_bytes));
    }
    let number = match &header {
        Value::Integer(number) => Some(*number),
        Value::Float(number) => Some(number.ceil() as i64),
        Value::Text(digits) => digits.parse().ok(),
        _ => None,
    };
    let due = Due::after(HEADER, number, header)?;
    Ok(Message { delay: (due != Due::AfterMs(0)).then_some(Delay { due, only }), ..*message })
}

fn delays(vhost: VhostId, exchange: &[u8], tables: &Tables) -> bool {
    tables.exchanges.get(vhost, exchange).is_some_and(|exchange| exchange.delays)
}

/// `None` if it passes no exchange that delays.
#[cold]
fn behind_a_delay(
    message: &Message<'_>,
    tables: &Tables,
    dialect: &dyn Dialect,
) -> Option<Vec<QueueId>> {
    let (query, has_passed) = (Query::new(message, tables.topology), std::cell::Cell::new(false));
    let is_prompt = |id| {
        let Some(edge) = tables.router.edge(id) else { return true };
        let leads_on = edge.bind.to_queue == 0;
        has_passed.update(|so_far| {
            so_far || leads_on && delays(message.vhost, edge.bind.to_exchange.as_bytes(), tables)
        });
        !delays(message.vhost, edge.bind.source.as_bytes(), tables)
    };
    let (mut all, mut prompt) = (Routes::default(), Routes::default());
    tables.router.route(&query, dialect, &mut all);
    tables.router.route(&Query { uses: &is_prompt, ..query }, dialect, &mut prompt);
    all.queues.retain(|queue| prompt.queues.binary_search(queue).is_err());
    has_passed.get().then_some(all.queues)
}
