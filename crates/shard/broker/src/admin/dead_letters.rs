//! One queue's rows of the dead-letter table.

use topicmesh_admin::{
    Count, DeadGroup, DeadLetter, ListDeadLetters, MAX_PAGE, Message, Page, PurgeDeadLetters,
    REASONS, Redrive, ShowDeadLetter,
};
use topicmesh_engine::{DeadLetterInfo, Position, Request, VhostId};
use topicmesh_log::Origin;

use super::{
    Call, Fault, Outcome,
    call::page_size,
    message::{Reader, timestamp},
    search::Search,
    subscriptions::find,
};
use crate::host::GuardedShard;

/// How many rows one page looks at, however few of them match. Clients wait meanwhile.
const ROWS_PER_PAGE: usize = 10_000;
/// A search reads each row's message, perhaps from the disk.
const SEARCHED_ROWS_PER_PAGE: usize = 250;

pub async fn list(call: Call, request: ListDeadLetters) -> Outcome<ListDeadLetters> {
    call.require_admin(&request.queue)?;
    check_reason(request.reason.as_deref())?;
    let after = request.after.as_deref().map(parse_id).transpose()?;
    let search = Search::new(request.search.as_deref())?;
    let vhost = call.vhost.clone();
    call.read(move |shard| {
        find(shard, &vhost, &request.queue)?;
        Ok(page(shard, vhost.id, &request, search.as_ref(), after))
    })
    .await
}

pub fn check_reason(reason: Option<&str>) -> Result<(), Fault> {
    let Some(reason) = reason.filter(|reason| !REASONS.contains(reason)) else { return Ok(()) };
    let known = REASONS.join(", ");
    Err(Fault::invalid(format!("'{reason}' is not a reason; the reasons are {known}")))
}

fn page(
    shard: &mut GuardedShard,
    vhost: VhostId,
    request: &ListDeadLetters,
    search: Option<&Search>,
    mut after: Option<Position>,
) -> Page<DeadLetter> {
    let (size, mut items) = (page_size(request.limit), Vec::new());
    let mut reader = Reader::new(request.body_bytes);
    let is_filtered = request.reason.is_some() || request.since.or(request.until).is_some();
    let reach = match request.search {
        Some(_) => SEARCHED_ROWS_PER_PAGE,
        None if is_filtered => ROWS_PER_PAGE,
        None => size,
    };
    let rows: Vec<_> = shard.dead_letters(vhost, &request.queue, after).take(reach + 1).collect();
    for (seen, row) in rows.into_iter().enumerate() {
        if seen == reach || items.len() == size || reader.is_spent() {
            return Page { items, next: after.map(|id| id.to_string()) };
        }
        after = Some(row.id);
        let time = timestamp(row.time_ms);
        if request.reason.as_ref().is_none_or(|reason| *reason == *row.reason)
            && request.since.is_none_or(|since| since <= time)
            && request.until.is_none_or(|until| time <= until)
            && search.is_none_or(|it| {
                it.is_in(&row.detail) || shard.read(row.id).is_some_and(|stored| it.finds(&stored))
            })
        {
            let message = request.body_bytes.and_then(|_| reader.read(shard, row.id));
            items.push(describe(&request.queue, &row, message));
        }
    }
    Page { items, next: None }
}

pub async fn show(call: Call, request: ShowDeadLetter) -> Outcome<ShowDeadLetter> {
    let ShowDeadLetter { queue, id, body_bytes } = request;
    call.require_admin(&queue)?;
    let (id, vhost) = (parse_id(&id)?, call.vhost.clone());
    call.read(move |shard| {
        find(shard, &vhost, &queue)?;
        let row =
            shard.dead_letters(vhost.id, &queue, before(id)).next().filter(|row| row.id == id);
        let row = row.ok_or_else(|| {
            Fault::not_found(format!(
                "queue '{queue}' has no dead letter {id}; it may have been redriven or purged"
            ))
        })?;
        Ok(describe(&queue, &row, Reader::new(body_bytes).read(shard, id)))
    })
    .await
}

pub async fn redrive(call: Call, request: Redrive) -> Outcome<Redrive> {
    let Redrive { queue, ids, to } = request;
    [&queue].into_iter().chain(&to).try_for_each(|name| call.require_admin(name))?;
    let request = Request::Redrive { queue: queue.clone(), ids: parse_ids(&ids)?, to };
    let mut total = 0;
    let result = repeat(&call, &request, &mut total).await;
    report(&call, "redrive dead letters", &queue, total, result)
}

/// Makes a request until it finds nothing more to do, and adds up its counts.
pub async fn repeat(call: &Call, request: &Request, total: &mut u64) -> Result<(), Fault> {
    while let count @ 1.. = call.count(request.clone()).await? {
        *total += count;
    }
    Ok(())
}

/// What was done before a refusal is a change too.
pub fn report(
    call: &Call,
    action: &str,
    queue: &str,
    total: u64,
    result: Result<(), Fault>,
) -> Result<Count, Fault> {
    match result {
        Err(fault) if total == 0 => Err(fault),
        end => {
            let changed = call.changed(action, queue, total);
            end.map(|()| changed).map_err(|fault| fault.after(total))
        }
    }
}

pub async fn purge(call: Call, request: PurgeDeadLetters) -> Outcome<PurgeDeadLetters> {
    let PurgeDeadLetters { queue, ids } = request;
    call.require_admin(&queue)?;
    let request = Request::PurgeDeadLetters { queue: queue.clone(), ids: parse_ids(&ids)? };
    Ok(call.changed("purge dead letters", &queue, call.count(request).await?))
}

fn describe(queue: &str, row: &DeadLetterInfo, message: Option<Message>) -> DeadLetter {
    DeadLetter {
        id: row.id.to_string(),
        queue: queue.to_owned(),
        reason: row.reason.to_string(),
        detail: row.detail.to_string(),
        time: timestamp(row.time_ms),
        deliveries: row.deliveries,
        group: row.group.map(|(first, rows)| DeadGroup { first: first.to_string(), rows }),
        message,
    }
}

fn before(Position { origin, offset }: Position) -> Option<Position> {
    Some(match offset.checked_sub(1) {
        Some(offset) => Position { origin, offset },
        None => Position { origin: Origin(origin.0.checked_sub(1)?), offset: u64::MAX },
    })
}

pub fn parse_id(id: &str) -> Result<Position, Fault> {
    id.parse::<Position>().map_err(|error| Fault::invalid(error.to_string()))
}

pub fn parse_ids(ids: &[String]) -> Result<Vec<Position>, Fault> {
    if ids.len() > MAX_PAGE {
        return Err(Fault::invalid(format!("send at most {MAX_PAGE} ids at a time")));
    }
    ids.iter().map(|id| parse_id(id)).collect()
}
