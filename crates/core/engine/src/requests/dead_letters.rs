//! Sending dead letters again, and dropping them. A group's rows always go together.

use topicmesh_proto::{
    peer::{Answer, Count, ask},
    records::control::Kind,
};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{Admission, admission, store::Reader, tables::Tables};
use crate::{
    Message, Position, QueueId, Refusal, RefusalKind, Reply, Stored, Vhost,
    base::Base,
    death::Alias,
    position::PositionSet,
    record::flags,
    room::{Bulk, Room},
    rules::{GroupMode, Rules},
    store::{Draft, Fetched, Reads},
    tables::dead_letters::selection,
    topology::queues,
};

const REDRIVE_BYTES: usize = 8 << 20;
const ROWS_READ_AHEAD: usize = 64;
/// How long a redrive waits for room in a full queue, or on a full disk.
pub(super) const ROOM_PATIENCE_MS: u64 = 5000;

/// One row, or as much of its group as fits one batch.
struct Parcel {
    rows: PositionSet,
    /// Without those that were collected, which somebody has acked.
    messages: Vec<Stored>,
    size_bytes: usize,
    alias: Option<Alias>,
}

pub(super) fn redrive(
    name: &str,
    ids: &[Position],
    to: Option<&str>,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let (queue, to) = (queues::named(cx.vhost, name, cx.base)?.id, to.unwrap_or(name));
    let (target, rules) =
        queues::named(cx.vhost, to, cx.base).map(|to| (to.id, to.rules.clone()))?;
    if !ids.iter().any(|&id| cx.base.tables().dead_letters.contains(queue, id)) {
        return Ok(Step::Reply(Reply::Count(0)));
    } else if !cx.base.cluster.membership().can_confirm() {
        return Ok(Step::RetryAfter(Wait::Copies));
    }
    let counts = match cx.answer_of(target) {
        None if rules.max_length.or(rules.max_bytes).is_some() => {
            return cx.ask_home(target, ask::Kind::Count(Count::default()));
        }
        counts => counts.unwrap_or_default(),
    };
    let (rows, parcels) = pack_rows(queue, ids, &rules, &counts, cx.base)?;
    if let Some(read) = cx.base.store.reads().log.take_missed().filter(|_| rows.is_empty()) {
        return Ok(Step::RetryAfter(Wait::Read(read)));
    }
    if rows.is_empty() && counts.consumers > 0 && !cx.has_waited(ROOM_PATIENCE_MS) {
        return Ok(cx.await_news());
    } else if rows.is_empty() {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "queue '{to}' in {} has no room under its length limit, so the rest stay \
             dead letters; consume from it and try again, or reroute them to a larger queue",
            cx.vhost
        )));
    }
    match admission::of_move(parcels.iter().map(|parcel| parcel.size_bytes).sum(), cx.base) {
        Admission::Now => {}
        // What was redriven before may be about to give its disk back.
        Admission::Blocked(why) if cx.has_waited(ROOM_PATIENCE_MS) => {
            return Err(RefusalKind::Unavailable.because(why.to_string()));
        }
        _ => return Ok(cx.await_news()),
    }
    let mut draft = cx.base.store.draft();
    for Parcel { messages, alias, .. } in &parcels {
        let alias = alias.as_ref().filter(|_| rules.group_mode == GroupMode::Complete);
        for message in messages.iter().map(Stored::message) {
            let piece = Alias::apply(alias, message.piece);
            let (target, last_value) = (Some(target), None);
            let properties = &cx.base.store.dialect().redriven(&message);
            let again =
                Message { target, last_value, piece, properties, delay: None, hops: 0, ..message };
            draft.push_message(&again);
        }
    }
    Ok(remove_rows(queue, &rows, draft, cx.base))
}

pub(super) fn purge(vhost: &Vhost, name: &str, ids: &[Position], base: &mut Base) -> Outcome {
    let (queue, mut rows) = (queues::named(vhost, name, base)?.id, PositionSet::default());
    for &id in ids {
        if !rows.contains(id) {
            rows.add_all(&base.tables().dead_letters.with_group(queue, id));
        }
    }
    Ok(match rows.is_empty() {
        true => Step::Reply(Reply::Count(0)),
        false => remove_rows(queue, &rows, base.store.draft(), base),
    })
}

/// Removes rows, in one batch with what the draft has.
fn remove_rows(queue: QueueId, rows: &PositionSet, mut draft: Draft, base: &mut Base) -> Step {
    let removal = Kind::RemoveDeadLetters(selection(queue, rows));
    draft.push_control(flags::SIGNIFICANT | flags::AWAITED, removal);
    base.store.write(draft);
    Step::ReplyAfter(Wait::stored(base), Reply::Count(rows.len()))
}

/// The rows for one batch, as far as there is room and they are in memory.
fn pack_rows(
    queue: QueueId,
    ids: &[Position],
    rules: &Rules,
    counts: &Answer,
    base: &mut Base,
) -> Result<(PositionSet, Vec<Parcel>), Refusal> {
    let (mut room, most) = (Room::of(rules, counts), Room::of(rules, &Answer::default()));
    let (mut rows, mut parcels, mut size_bytes) = (PositionSet::default(), Vec::new(), 0);
    let group_bytes = admission::group_bytes(base);
    let Reads { log, tables, .. } = base.store.reads();
    log.take_missed();
    let rows_ahead = ids.iter().filter(|&&id| tables.dead_letters.contains(queue, id));
    log.warm(rows_ahead.take(ROWS_READ_AHEAD).map(|id| id.span()));
    for &id in ids {
        if size_bytes >= base.config.move_bytes(REDRIVE_BYTES) {
            break;
        } else if !rows.contains(id) {
            let group = tables.dead_letters.with_group(queue, id);
            if !log.warm(group.spans()) {
                break;
            }
            let parcel =
                log.blocking(|log| read_rows(queue, id, &group, group_bytes, tables, log))?;
            let bulk = parcel
                .messages
                .iter()
                .fold(Bulk::default(), |bulk, stored| bulk.with(&stored.message()));
            match room.less(bulk) {
                Some(left) => room = left,
                // What can never fit must not hold up the rest.
                None if most.less(bulk).is_none() => continue,
                None => break,
            }
            size_bytes += parcel.size_bytes;
            rows.add_all(&parcel.rows);
            parcels.push(parcel);
        }
    }
    Ok((rows, parcels))
}

fn read_rows(
    queue: QueueId,
    id: Position,
    group: &PositionSet,
    budget_bytes: usize,
    tables: &Tables,
    log: &mut Reader,
) -> Result<Parcel, Refusal> {
    let first = group.firsts().next().unwrap_or(id);
    let alias =
        tables.dead_letters.closed_size(queue, id).map(|size| Alias::new(queue, first, size));
    let mut parcel =
        Parcel { rows: PositionSet::default(), messages: Vec::new(), size_bytes: 0, alias };
    // If the group takes several batches, these two lead to the rest and keep its alias.
    let anchors = [first, id];
    let mut others = 0;
    for position in group.positions() {
        if parcel.size_bytes >= budget_bytes && others > 0 {
            anchors.iter().for_each(|anchor| _ = parcel.rows.remove(anchor.span()));
            parcel.messages.retain(|stored| !anchors.contains(&stored.position()));
            break;
        }
        match log.fetch(position) {
            Fetched::Here(stored) => {
                parcel.size_bytes += stored.batch.record(stored.index).len();
                parcel.messages.push(stored);
            }
            Fetched::Gone(_) => {}
            Fetched::Reading | Fetched::Later => {
                return Err(RefusalKind::Unavailable.because(format!(
                    "message {position} is still being fetched from another shard; try again"
                )));
            }
        }
        parcel.rows.insert(position.span());
        others += u64::from(!anchors.contains(&position));
    }
    Ok(parcel)
}
