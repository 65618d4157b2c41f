//! Moving a queue's messages to other queues, such as from a dead-letter queue back to where they
//! failed.

use std::collections::BTreeMap;

use topicmesh_admin::{ListMessages, MoveMessages, Moved, Page};
use topicmesh_engine::{Position, Request, Stored, VhostId};

use super::{
    Call, Fault, Outcome,
    call::page_size,
    dead_letters::{check_reason, parse_id, parse_ids, repeat, report},
    message::timestamp,
    search::Search,
    shards::{self, Question},
    subscriptions::find,
};
use crate::{Broker, host::GuardedShard};

/// How many messages one look reads, perhaps from the disk. Clients wait meanwhile.
const READ_AT_ONCE: usize = 250;

pub async fn list(call: Call, request: ListMessages) -> Outcome<ListMessages> {
    call.require_admin(&request.queue)?;
    check_reason(request.reason.as_deref())?;
    let (vhost, queue) = (call.vhost.clone(), request.queue.clone());
    let home = call.read(move |shard| Ok(find(shard, &vhost, &queue)?.home)).await?;
    if request.after.as_deref().map(parse_id).transpose()?.is_none() {
        // The home then has all that was confirmed before.
        call.request(Request::InspectQueue { name: request.queue.clone() }).await?;
    }
    shards::ask(call.broker(), home, Question::Messages { vhost: call.vhost.id.0, request }).await
}

/// On the queue's home, which alone knows its backlog as it is now.
pub async fn page(broker: &Broker, vhost: VhostId, request: ListMessages) -> Outcome<ListMessages> {
    let after = request.after.as_deref().map(parse_id).transpose()?;
    let is_filtered = request.reason.is_some()
        || request.search.is_some()
        || request.since.or(request.until).is_some();
    let reach = page_size(request.limit).min(if is_filtered { READ_AT_ONCE } else { usize::MAX });
    let search = Search::new(request.search.as_deref())?;
    let look = move |shard: &mut GuardedShard| {
        let mut ids = shard.backlog(vhost, &request.queue, after, reach);
        let next = ids.get(reach - 1).map(Position::to_string);
        let is_found = |stored: &Stored| search.as_ref().is_none_or(|search| search.finds(stored));
        ids.retain(|&id| {
            !is_filtered
                || shard.read(id).is_some_and(|it| passes(shard, &it, &request) && is_found(&it))
        });
        Page { items: ids.iter().map(Position::to_string).collect(), next }
    };
    Ok(broker.host.look(look).await?)
}

fn passes(shard: &GuardedShard, stored: &Stored, request: &ListMessages) -> bool {
    let time = timestamp(stored.time_ms());
    request.since.is_none_or(|since| since <= time)
        && request.until.is_none_or(|until| time <= until)
        && request.reason.as_ref().is_none_or(|reason| {
            shard.last_death(stored).is_some_and(|death| death.reason == *reason)
        })
}

pub async fn move_messages(call: Call, request: MoveMessages) -> Outcome<MoveMessages> {
    let MoveMessages { queue, ids, to } = request;
    call.require_admin(&queue)?;
    let ids = parse_ids(&ids)?;
    let (destinations, unaddressed) = match to {
        Some(to) => ([(to, ids)].into(), 0),
        None => by_last_death(&call, &queue, &ids).await?,
    };
    // A client may have made up the history, so the user's rights count there too.
    destinations.keys().try_for_each(|to| call.require_admin(to))?;
    let (mut total, mut result) = (0, Ok(()));
    for (to, ids) in destinations {
        // A queue that is full must not hold up the messages for the others.
        result = result
            .and(repeat(&call, &Request::Move { queue: queue.clone(), ids, to }, &mut total).await);
    }
    Ok(Moved { count: report(&call, "move messages", &queue, total, result)?.count, unaddressed })
}

/// The messages by the queue where each has died, and how many name none that could take them.
async fn by_last_death(
    call: &Call,
    queue: &str,
    ids: &[Position],
) -> Result<(BTreeMap<String, Vec<Position>>, u64), Fault> {
    call.request(Request::CatchUp).await?;
    let (mut destinations, mut unaddressed) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for some in ids.chunks(READ_AT_ONCE).map(<[_]>::to_vec) {
        let (vhost, queue) = (call.vhost.id, queue.to_owned());
        let look = move |shard: &mut GuardedShard| {
            // An id may be that of any message in the log.
            let read = |&id| {
                let stored = shard.read(id).filter(|stored| stored.message().vhost == vhost)?;
                let is_open = |to: &String| {
                    *to != queue && shard.declaration(vhost, to).is_some_and(|it| !it.exclusive)
                };
                Some((id, shard.last_death(&stored).map(|death| death.queue).filter(is_open)))
            };
            Ok(some.iter().filter_map(read).collect::<Vec<_>>())
        };
        for (id, to) in call.read(look).await? {
            match to {
                Some(to) => destinations.entry(to).or_default().push(id),
                None => unaddressed += 1,
            }
        }
    }
    Ok((destinations, unaddressed))
}
