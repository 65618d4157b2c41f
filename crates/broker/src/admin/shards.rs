//! What only each shard knows or can do, asked of this one or of a peer in the same way.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use topicmesh_admin::{Link, ShardReport};
use topicmesh_engine::{PeerInfo, Reply, Request};

use super::{Fault, problems};
use crate::{
    Broker,
    host::{Caller, Host, phase_name},
};

/// The caller has checked the user's rights. Peers trust each other.
#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Gives a `ShardReport`.
    Report,
    /// Gives a `Vec<Connection>`.
    Connections { after: u64, limit: usize },
    /// Gives how many were closed.
    CloseConnection { number: u64, user: String },
    /// Gives the bytes freed.
    Compact,
}

impl Question {
    fn deadline(&self) -> Duration {
        Duration::from_secs(if let Self::Compact = self { 14 * 60 } else { 2 })
    }
}

/// The members, and any shard that is running and has yet to become one.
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
            json!(host.ask(move |host| host.links.describe(after, limit)).await?)
        }
        Question::CloseConnection { number, user } => {
            let reason = format!("closed by the administrator '{user}'");
            let close = move |host: &mut Host| {
                host.links.close_client(number, &reason, &mut host.shard, host.now_ms)
            };
            json!(host.ask(close).await?)
        }
        Question::Compact => match Caller::connect(host).await?.request(Request::Compact).await?? {
            Reply::Count(freed_bytes) => json!(freed_bytes),
            other => unreachable!("expected a count, got {other:?}"),
        },
    })
}

async fn report(broker: &Broker) -> Result<ShardReport, Fault> {
    let read = |host: &mut Host| (host.shard.status(), host.links.counts.open, host.unreadiness());
    let (status, connections, unreadiness) = broker.host.ask(read).await?;
    let link = |peer: &PeerInfo| Link {
        ordinal: peer.ordinal,
        in_sync: peer.in_sync,
        linked: peer.linked,
        lag_bytes: peer.lag_bytes,
        clock_skew_ms: peer.clock_skew_ms,
    };
    Ok(ShardReport {
        phase: phase_name(status.phase).to_owned(),
        connections: connections as u64,
        disk_used_bytes: status.disk_used_bytes,
        disk_limit_bytes: broker.limits.engine.storage_bytes,
        published: status.counters.published,
        delivered: status.counters.delivered,
        forwarded_bytes: status.counters.forwarded_bytes,
        peers: status.peers.iter().map(link).collect(),
        problems: problems::of_shard(broker, &status, connections, unreadiness),
    })
}
