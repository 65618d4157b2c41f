//! What only each shard knows or can do, asked of this one or of a peer in the same way.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use topicmesh_admin::{Consumer, Link, ListMessages, ShardReport};
use topicmesh_engine::{PeerInfo, Request, Vhost, VhostId};
use topicmesh_session::{AllRights, User};

use super::{Fault, call::fresh_names, management::figures, moves, problems, recovery::Outlook};
use crate::{
    Broker,
    host::{Caller, Handle, Host},
};

/// The caller has checked the user's rights. Peers trust each other.
#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Gives a `ShardReport`.
    Report,
    /// Gives a `Vec<Connection>`.
    Connections { after: u64, limit: usize },
    /// Gives a `Vec<Consumer>`, of those that hold the most.
    Consumers { vhost: u64, queue: String, limit: usize },
    /// Gives a `Vec<Taker>`, for these queues.
    Takers { vhost: u64, queues: Vec<String> },
    /// Gives a `Vec<Option<Figures>>`, with those of the queues that are live on the shard.
    Figures { vhost: u64, queues: Vec<String> },
    /// Gives a `Load`.
    Load,
    /// Gives a `Page<String>`.
    Messages { vhost: u64, request: ListMessages },
    /// Gives a `Vec<(String, u64)>`.
    Delayed { vhost: u64, queue: String, limit: usize },
    /// Gives how many were closed. With `if_consuming`, only a consumer of a queue that the user
    /// administers is.
    CloseConnection { number: u64, user: String, if_consuming: bool },
    /// Gives whether the ticket was still unused.
    Redeem { id: u64 },
    /// Gives nothing, once the shard has all that was confirmed.
    CatchUp,
    /// Gives the bytes freed.
    Compact,
    /// Gives how many messages there are.
    Held,
    /// Gives nothing. The shard gives up its log, for a backup that another is about to restore.
    StartEmpty,
    /// Gives an `Outlook`.
    Outlook,
    /// Gives nothing.
    Recover { plan: String },
}

impl Question {
    fn deadline(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Compact => 14 * 60,
            Self::Messages { .. } | Self::Held => 30,
            // Autoscalers and dashboards give the whole request two or three seconds.
            Self::Figures { .. } | Self::Load | Self::Takers { .. } => 1,
            _ => 2,
        })
    }
}

/// The shards that the address should have, in the view or not, and any other that is running.
pub async fn ordinals(broker: &Broker) -> Result<BTreeSet<u32>, Fault> {
    let peers = broker.host.ask(|host| host.shard.status().peers).await?;
    let members = peers.iter().map(|peer| peer.ordinal).chain([broker.identity.ordinal]);
    Ok(members.chain(broker.neighbours.ordinals()).collect())
}

pub async fn ask_all<T: DeserializeOwned>(
    broker: &Broker,
    question: Question,
) -> Result<Vec<(u32, Result<T, Fault>)>, Fault> {
    let question = &question;
    let ask_one = |ordinal| async move { (ordinal, ask(broker, ordinal, question.clone()).await) };
    Ok(join_all(ordinals(broker).await?.into_iter().map(ask_one)).await)
}

pub async fn ask<T: DeserializeOwned>(
    broker: &Broker,
    ordinal: u32,
    question: Question,
) -> Result<T, Fault> {
    let (deadline, json) = (question.deadline(), json!(question).to_string().into_bytes());
    let exchange = async {
        let answer = if ordinal == broker.identity.ordinal {
            answer_peer(broker, &json).await.map_err(anyhow::Error::msg)?.into()
        } else {
            broker.neighbours.call(&broker.identity, ordinal, json).await?
        };
        anyhow::Ok(serde_json::from_slice(&answer)?)
    };
    match tokio::time::timeout(deadline, exchange).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => {
            let cause = error.root_cause();
            Err(Fault::unavailable(format!("shard {ordinal} does not answer ({cause})")))
        }
        Err(_) => Err(Fault::unavailable(format!("shard {ordinal} does not answer in time"))),
    }
}

pub async fn answer_peer(broker: &Broker, json: &[u8]) -> Result<Vec<u8>, String> {
    let question = serde_json::from_slice(json).map_err(|_| "it runs another version")?;
    let answer = answer(broker, question).await.map_err(|fault| fault.text)?;
    Ok(answer.to_string().into_bytes())
}

async fn answer(broker: &Broker, question: Question) -> Result<Value, Fault> {
    let host = &broker.host;
    Ok(match question {
        Question::Report => json!(report(broker).await?),
        Question::Connections { after, limit } => {
            json!(host.ask(move |host| host.connections.describe(after, limit)).await?)
        }
        Question::Consumers { vhost, queue, limit } => {
            json!(host.ask(move |host| consumers(host, VhostId(vhost), &queue, limit)).await?)
        }
        Question::Takers { vhost, queues } => {
            json!(host.ask(move |host| figures::own_takers(host, VhostId(vhost), queues)).await?)
        }
        Question::Figures { vhost, queues } => {
            json!(host.ask(move |host| figures::own_queues(host, VhostId(vhost), &queues)).await?)
        }
        Question::Load => json!(host.ask(figures::own_load).await?),
        Question::Messages { vhost, request } => {
            json!(moves::page(broker, VhostId(vhost), request).await?)
        }
        Question::Delayed { vhost, queue, limit } => {
            json!(
                host.ask(move |host| super::delayed::next(
                    &host.shard,
                    VhostId(vhost),
                    &queue,
                    limit
                ))
                .await?
            )
        }
        Question::CloseConnection { number, user, if_consuming } => {
            let account = broker.accounts.roster().get(&user).cloned();
            let administers = move |(vhost, queue): (&str, &str)| {
                account.as_ref().is_some_and(|it| it.user.may_admin(vhost, queue))
            };
            let close = move |host: &mut Host| {
                let client = host.connections.numbered(number);
                let may = !if_consuming
                    || client.is_some_and(|it| host.shard.queues_taken_by(it).any(administers));
                if may {
                    host.close_client(number, &format!("closed by the administrator '{user}'"))
                } else {
                    0
                }
            };
            json!(host.ask(close).await?)
        }
        Question::Redeem { id } => json!(broker.tickets.redeem(id)),
        Question::CatchUp => json!(request(host, Request::CatchUp).await?),
        Question::Compact => json!(compact(host).await?),
        Question::Held => json!(super::backup::held(broker).await?),
        Question::StartEmpty => json!(super::backup::give_way(broker, false).await?),
        Question::Outlook => json!(host.ask(|host| Outlook::of(&host.shard)).await?),
        Question::Recover { plan } => {
            host.ask(move |host| host.shard.recover(&plan)).await??;
            Value::Null
        }
    })
}

/// Gives how far the disk in use fell. The engine's count of removed segments is more than that,
/// since it includes the one being written, which a new one replaces.
async fn compact(host: &Handle) -> Result<u64, Fault> {
    let used_bytes = || host.ask(|host| host.shard.status().disk_used_bytes);
    let before = used_bytes().await?;
    request(host, Request::Compact).await?;
    Ok(before.saturating_sub(used_bytes().await?))
}

/// The shard that was asked has checked the rights of whoever asked it.
async fn request(host: &Handle, request: Request) -> Result<(), Fault> {
    let peer = User::new("peer".to_owned(), Arc::new(AllRights), fresh_names());
    Caller::connect(host, Vhost::root()).await?.request(peer.authorize(request)?).await??;
    Ok(())
}

fn consumers(host: &mut Host, vhost: VhostId, queue: &str, limit: usize) -> Vec<Consumer> {
    let mut all: Vec<_> = host.shard.consumers_of(vhost, queue).collect();
    all.sort_by_key(|consumer| Reverse(consumer.unsettled));
    all.into_iter()
        .take(limit)
        .map(|consumer| host.connections.describe_consumer(consumer))
        .collect()
}

async fn report(broker: &Broker) -> Result<ShardReport, Fault> {
    let read =
        |host: &mut Host| (host.shard.status(), host.connections.counts.open, host.unreadiness());
    let (status, connections, unreadiness) = broker.host.ask(read).await?;
    let mut problems = problems::of_shard(broker, &status, connections, unreadiness);
    problems.extend(broker.host.ask(|host| problems::of_subscriptions(&host.shard)).await?);
    let link = |peer: &PeerInfo| Link {
        ordinal: peer.ordinal,
        in_sync: peer.in_sync,
        linked: peer.linked,
        lag_bytes: peer.lag_bytes,
        clock_skew_ms: peer.clock_skew_ms,
    };
    Ok(ShardReport {
        phase: status.phase.name().to_owned(),
        connections: connections as u64,
        disk_used_bytes: status.disk_used_bytes,
        disk_limit_bytes: broker.limits.engine.storage_bytes,
        published: status.counters.published,
        delivered: status.counters.delivered,
        forwarded_bytes: status.counters.forwarded_bytes,
        peers: status.peers.iter().map(link).collect(),
        problems,
    })
}
