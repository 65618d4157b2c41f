//! Queues, their backlogs and their open groups.

use std::{cmp::Reverse, ops::ControlFlow};

use topicmesh_admin::{
    Binding, Consumer, DeleteSubscription, FailGroup, Group, Having, ListConsumers, ListGroups,
    ListSubscriptions, Page, Peek, PurgeSubscription, ShowSubscription, Sort, Subscription,
    SubscriptionDetail,
};
use topicmesh_engine::{GroupInfo, QueueInfo, Reply, Request, Vhost};
use topicmesh_session::Action;

use super::{
    Call, Fault, Outcome,
    call::{bad_cursor, cursor, page_size, parse_cursor},
    message::{Reader, arguments, escaped, timestamp, unescaped},
    problems,
    shards::{self, Question},
};
use crate::host::{GuardedShard, scan_queues, with_ages};

pub async fn list(call: Call, request: ListSubscriptions) -> Outcome<ListSubscriptions> {
    let ListSubscriptions { search, having, sort, after, limit } = request;
    let rank = |queue: &QueueInfo| match sort {
        Sort::Name => Reverse(0),
        Sort::Backlog => Reverse(queue.backlog),
        Sort::DeadLetters => Reverse(queue.dead_letters),
    };
    // By a count, the cursor is that count and the name.
    let (after, past) = match after {
        Some(after) if sort != Sort::Name => {
            let (count, name) = after.split_once(':').ok_or_else(bad_cursor)?;
            (None, Some((Reverse(count.parse().map_err(|_| bad_cursor())?), name.to_owned())))
        }
        after => (after, None),
    };
    let (size, search) = (page_size(limit), search.map(|text| text.to_lowercase()));
    let is_wanted = |queue: &QueueInfo| {
        let name = &queue.declaration.name;
        let has_it = match having {
            None => true,
            Some(Having::DeadLetters) => queue.dead_letters > 0,
            Some(Having::Groups) => queue.declaration.arguments.contains_key("x-group-mode"),
        };
        has_it
            && past.as_ref().is_none_or(|(count, last)| (*count, last) < (rank(queue), name))
            && call.allows(Action::AdministerQueue { queue: name })
            && search.as_ref().is_none_or(|text| name.to_lowercase().contains(text))
    };
    // One more than a page, to tell whether there is another.
    let keep_first = |queues: &mut Vec<QueueInfo>| {
        queues.sort_by_key(rank);
        queues.truncate(size + 1);
    };
    let mut queues = Vec::<QueueInfo>::new();
    scan_queues(&call.broker().host, call.vhost.id, after, |queue| {
        if is_wanted(&queue) {
            if sort == Sort::Name && queues.len() > size {
                return ControlFlow::Break(());
            } else if queues.len() == 4 * size {
                keep_first(&mut queues);
            }
            queues.push(queue);
        }
        ControlFlow::Continue(())
    })
    .await?;
    keep_first(&mut queues);
    let next = queues.get(size - 1).filter(|_| queues.len() > size).map(|last| match sort {
        Sort::Name => last.declaration.name.clone(),
        _ => format!("{}:{}", rank(last).0, last.declaration.name),
    });
    queues.truncate(size);
    let queues = with_ages(&call.broker().host, queues).await?;
    Ok(Page { items: queues.into_iter().map(describe).collect(), next })
}

pub async fn show(call: Call, request: ShowSubscription) -> Outcome<ShowSubscription> {
    call.require_admin(&request.queue)?;
    let (vhost, name) = (call.vhost.clone(), request.queue.clone());
    let is_reduced = move |shard: &mut GuardedShard| {
        Ok(problems::group_mode(&find(shard, &vhost, &name)?) == "complete")
    };
    let reducers = match call.read(is_reduced).await? {
        true => {
            consumers(call.clone(), ListConsumers { queue: request.queue.clone(), limit: None })
                .await?
        }
        false => Vec::new(),
    };
    let (vhost, asker) = (call.vhost.clone(), call.clone());
    call.read(move |shard| {
        let queue = find(shard, &vhost, &request.queue)?;
        let binding = |binding: topicmesh_engine::Binding| Binding {
            arguments: arguments(&binding.arguments),
            exchange: binding.source,
            key: binding.key,
        };
        let bindings: Vec<_> =
            shard.bindings(vhost.id, &request.queue).into_iter().map(binding).collect();
        let mut notes: Vec<_> = reducers.iter().filter_map(problems::of_reducer).collect();
        notes.extend(problems::of_queue(&queue, !bindings.is_empty(), &shard.status()));
        let mut policies = shard.policies(vhost.id).into_iter().map(|it| it.policy);
        let policy =
            policies.find(|it| Some(&it.name) == queue.policy.as_ref()).unwrap_or_default();
        let may_read =
            |it: &Binding| asker.allows(Action::Bind { exchange: &it.exchange, key: &it.key });
        Ok(SubscriptionDetail {
            may_rewind: shard.config().retention.is_some() && bindings.iter().all(may_read),
            subscription: describe(queue),
            bindings,
            policy_definition: arguments(&policy.definition),
            keys_without_effect: policy.keys_without_effect().into_iter().map(Into::into).collect(),
            in_force: arguments(&shard.arguments_in_force(vhost.id, &request.queue)),
            notes,
        })
    })
    .await
}

/// Leaves out the shards that do not answer, which the status names.
pub async fn consumers(call: Call, request: ListConsumers) -> Outcome<ListConsumers> {
    let (queue, limit) = (request.queue, page_size(request.limit));
    require_queue(&call, &queue).await?;
    let answers = shards::ask_all(
        call.broker(),
        Question::Consumers { vhost: call.vhost.id.0, queue, limit },
    )
    .await?;
    let answers = answers.into_iter().filter_map(|(_, answer)| answer.ok());
    let mut all = answers.collect::<Vec<Vec<Consumer>>>().concat();
    all.sort_by_key(|consumer| Reverse(consumer.unacked));
    all.truncate(limit);
    Ok(all)
}

pub async fn peek(call: Call, request: Peek) -> Outcome<Peek> {
    call.require_admin(&request.queue)?;
    let vhost = call.vhost.clone();
    call.read(move |shard| {
        find(shard, &vhost, &request.queue)?;
        let (mut reader, mut messages) = (Reader::new(request.body_bytes), Vec::new());
        for id in shard.peek(vhost.id, &request.queue, page_size(request.limit)) {
            messages.extend(reader.read(shard, id));
            if reader.is_spent() {
                break;
            }
        }
        Ok(messages)
    })
    .await
}

pub async fn purge(call: Call, request: PurgeSubscription) -> Outcome<PurgeSubscription> {
    call.require_admin(&request.queue)?;
    let name = request.queue.clone();
    let (action, purge) = match request.delayed {
        true => ("purge delayed messages", Request::PurgeDelayed { name }),
        false => ("purge queue", Request::PurgeQueue { name }),
    };
    Ok(call.changed(action, &request.queue, call.count(purge).await?))
}

pub async fn delete(call: Call, request: DeleteSubscription) -> Outcome<DeleteSubscription> {
    // Over AMQP, deleting what is not there succeeds. A person who misspelt a name should be told.
    require_queue(&call, &request.queue).await?;
    let name = request.queue.clone();
    let count =
        call.count(Request::DeleteQueueAsAdmin { name, if_unused: false, if_empty: false }).await?;
    Ok(call.changed("delete queue", &request.queue, count))
}

pub async fn groups(call: Call, request: ListGroups) -> Outcome<ListGroups> {
    let ListGroups { queue, after, limit } = request;
    let (after, size) = (parse_cursor(after.as_deref())?, page_size(limit));
    require_queue(&call, &queue).await?;
    let request = Request::ListGroups { queue: queue.clone(), after, limit: size as u32 };
    let Reply::Groups(groups) = call.request(request).await? else {
        unreachable!("groups were asked for")
    };
    let next = groups.get(size - 1).map(|last| cursor(&last.id));
    let describe = |GroupInfo { id, age_ms, pieces, size, gaps }| Group {
        queue: queue.clone(),
        id: escaped(&id),
        age_ms,
        pieces,
        size,
        gaps,
    };
    Ok(Page { items: groups.into_iter().map(describe).collect(), next })
}

pub async fn fail_group(call: Call, FailGroup { queue, id }: FailGroup) -> Outcome<FailGroup> {
    require_queue(&call, &queue).await?;
    let fail = |id| call.count(Request::FailGroup { queue: queue.clone(), id });
    // The id itself, or else the one that is listed as this.
    let count = match fail(id.clone().into_bytes()).await {
        Err(_) if unescaped(&id) != id.as_bytes() => fail(unescaped(&id)).await?,
        count => count?,
    };
    Ok(call.changed(&format!("fail group {id:?}"), &queue, count))
}

/// Checks that the user may administer the queue, and that it exists.
async fn require_queue(call: &Call, queue: &str) -> Result<(), Fault> {
    call.require_admin(queue)?;
    let (vhost, queue) = (call.vhost.clone(), queue.to_owned());
    call.read(move |shard| find(shard, &vhost, &queue).map(drop)).await
}

pub fn find(shard: &mut GuardedShard, vhost: &Vhost, queue: &str) -> Result<QueueInfo, Fault> {
    shard.queue(vhost.id, queue).ok_or_else(|| Fault::no_queue(vhost, queue))
}

fn describe(queue: QueueInfo) -> Subscription {
    Subscription {
        arguments: arguments(&queue.declaration.arguments),
        vhost: queue.vhost.name.to_string(),
        policy: queue.policy,
        name: queue.declaration.name,
        durable: queue.declaration.durable,
        exclusive: queue.declaration.exclusive,
        auto_delete: queue.declaration.auto_delete,
        home: queue.home,
        epoch: queue.epoch,
        backlog: queue.backlog,
        delayed: queue.delayed,
        consumers: queue.consumers,
        dead_letters: queue.dead_letters,
        oldest: queue.oldest_ms.map(timestamp),
    }
}
