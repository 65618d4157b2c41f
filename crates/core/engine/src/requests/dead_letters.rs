//! Sending dead letters again, and dropping them. A group's rows always go together.

use topicmesh_proto::{
    peer::{Answer, Count, ask},
    records::control::Kind,
};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{
    Blocked, Message, Position, QueueId, Refusal, RefusalKind, Reply, Stored,
    base::Base,
    death::{Alias, GROUP_BUDGET_BYTES},
    policy::{GroupMode, Policy},
    position::PositionSet,
    record::flags,
    room::{Bulk, Room},
    store::{Draft, Fetched, Reads},
    tables::dead_letters::selection,
    topology::queues,
};

const REDRIVE_BYTES: usize = 8 << 20;
/// How long a redrive waits for room in a full queue, or on a full disk.
const ROOM_PATIENCE_MS: u64 = 5000;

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
    let (queue, to) = (queues::named(name, cx.base)?.id, to.unwrap_or(name));
    let (target, policy) = queues::named(to, cx.base).map(|to| (to.id, to.policy.clone()))?;
    if !ids.iter().any(|&id| cx.base.tables().dead_letters.contains(queue, id)) {
        return Ok(Step::Reply(Reply::Count(0)));
    } else if let Some(ordinal) = cx.base.full_disk().filter(|_| !cx.base.has_room_to_move()) {
        // What was redriven before may be about to give its disk back.
        return match cx.has_waited(ROOM_PATIENCE_MS) {
            true => Err(RefusalKind::Unavailable.because(Blocked::Disk { ordinal }.to_string())),
            false => Ok(cx.await_news()),
        };
    } else if !cx.base.cluster.membership().can_confirm() {
        return Ok(Step::RetryAfter(Wait::Copies));
    }
    let counts = match cx.answer_of(target) {
        None if policy.max_length.or(policy.max_bytes).is_some() => {
            return cx.ask_home(target, ask::Kind::Count(Count::default()));
        }
        counts => counts.unwrap_or_default(),
    };
    let (rows, parcels) = pack_rows(queue, ids, &policy, &counts, cx.base)?;
    if rows.is_empty() && counts.consumers > 0 && !cx.has_waited(ROOM_PATIENCE_MS) {
        return Ok(cx.await_news());
    } else if rows.is_empty() {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "queue '{to}' in vhost '/' has no room under its length limit, so the rest stay \
             dead letters; consume from it and try again, or reroute them to a larger queue"
        )));
    }
    cx.base.store.check_room(parcels.iter().map(|parcel| parcel.size_bytes).sum())?;
    let mut draft = cx.base.store.draft();
    for Parcel { messages, alias, .. } in &parcels {
        let alias = alias.as_ref().filter(|_| policy.group_mode == GroupMode::Complete);
        for message in messages.iter().map(Stored::message) {
            let piece = Alias::apply(alias, message.piece);
            let (target, last_value) = (Some(target), None);
            let again = Message { target, last_value, piece, hops: 0, ..message };
            draft.push_message(&again);
        }
    }
    Ok(remove_rows(queue, &rows, draft, cx.base))
}

pub(super) fn purge(name: &str, ids: &[Position], base: &mut Base) -> Outcome {
    let (queue, mut rows) = (queues::named(name, base)?.id, PositionSet::default());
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

/// The rows for one batch, as far as there is room.
fn pack_rows(
    queue: QueueId,
    ids: &[Position],
    policy: &Policy,
    counts: &Answer,
    base: &mut Base,
) -> Result<(PositionSet, Vec<Parcel>), Refusal> {
    let (mut room, most) = (Room::of(policy, counts), Room::of(policy, &Answer::default()));
    let (mut rows, mut parcels, mut size_bytes) = (PositionSet::default(), Vec::new(), 0);
    for &id in ids {
        if size_bytes >= base.config.move_bytes(REDRIVE_BYTES) {
            break;
        } else if !rows.contains(id) {
            let parcel = read_rows(queue, id, base.store.reads())?;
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

fn read_rows(queue: QueueId, id: Position, reads: Reads<'_>) -> Result<Parcel, Refusal> {
    let group = reads.tables.dead_letters.with_group(queue, id);
    let first = group.firsts().next().unwrap_or(id);
    let alias =
        reads.tables.dead_letters.closed_size(queue, id).map(|size| Alias::new(queue, first, size));
    let mut parcel =
        Parcel { rows: PositionSet::default(), messages: Vec::new(), size_bytes: 0, alias };
    // If the group takes several batches, these two lead to the rest and keep its alias.
    let anchors = [first, id];
    let mut others = 0;
    for position in group.positions() {
        if parcel.size_bytes >= GROUP_BUDGET_BYTES && others > 0 {
            anchors.iter().for_each(|anchor| _ = parcel.rows.remove(anchor.span()));
            parcel.messages.retain(|stored| !anchors.contains(&stored.position()));
            break;
        }
        match reads.log.fetch(position) {
            Fetched::Here(stored) => {
                parcel.size_bytes += stored.batch.record(stored.index).len();
                parcel.messages.push(stored);
            }
            Fetched::Gone(_) => {}
            Fetched::Later => {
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
