//! The messages that are not due yet.

use topicmesh_admin::{Delayed, ListDelayed};
use topicmesh_engine::{Request, Shard, VhostId};

use super::{
    Call, Outcome,
    call::page_size,
    message::{Reader, timestamp},
    shards::{self, Question},
    subscriptions::find,
};

pub async fn list(call: Call, request: ListDelayed) -> Outcome<ListDelayed> {
    let ListDelayed { queue, limit, body_bytes } = request;
    call.require_admin(&queue)?;
    let (vhost, name) = (call.vhost.clone(), queue.clone());
    let home = call.read(move |shard| Ok(find(shard, &vhost, &name)?.home)).await?;
    // The home then has all that was confirmed before.
    call.request(Request::InspectQueue { name: queue.clone() }).await?;
    let question = Question::Delayed { vhost: call.vhost.id.0, queue, limit: page_size(limit) };
    let next: Vec<(String, u64)> = shards::ask(call.broker(), home, question).await?;
    call.read(move |shard| {
        let (mut reader, mut messages) = (Reader::new(body_bytes), Vec::new());
        for (id, due_ms) in next.iter().filter_map(|(id, due_ms)| Some((id.parse().ok()?, due_ms)))
        {
            let due = timestamp(*due_ms);
            messages.extend(reader.read(shard, id).map(|message| Delayed { due, message }));
            if reader.is_spent() {
                break;
            }
        }
        Ok(messages)
    })
    .await
}

/// On the queue's home: the ids of those that are due first, each with that time.
pub fn next(shard: &Shard, vhost: VhostId, queue: &str, limit: usize) -> Vec<(String, u64)> {
    let next = shard.delayed(vhost, queue, limit).into_iter();
    next.map(|(id, due_ms)| (id.to_string(), due_ms)).collect()
}
