//! The calling side.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Request};
use topicmesh_net::{Peers, grpc};
use topicmesh_proto::peer::{AdminJson, admin_client::AdminClient, shard_client::ShardClient};

use super::{FROM, MAX_MESSAGE_BYTES, TO, sessions};
use crate::{Broker, identity::Identity};

/// Short, because a shard that has restarted cannot serve until it hears from its peers.
const RETRY: Duration = Duration::from_millis(50);
const OPEN_DEADLINE: Duration = Duration::from_secs(3);
const OTHER_RELEASE: &str = "a peer runs a release of topicmesh that this one cannot talk to; \
                             stop all of the address's shards, and start them on the same release";

/// Where the other shards are.
pub struct Neighbours {
    peers: watch::Receiver<Peers>,
    /// For admin calls, by ordinal, with the address that each was dialled at.
    channels: Mutex<BTreeMap<u32, (String, grpc::Channel)>>,
}

impl Neighbours {
    pub fn new(peers: watch::Receiver<Peers>) -> Self {
        Self { peers, channels: Mutex::default() }
    }

    /// Every shard that discovery knows, member or not.
    pub fn ordinals(&self) -> Vec<u32> {
        self.peers.borrow().keys().copied().collect()
    }

    /// The caller sets the deadline.
    pub async fn call(&self, us: &Identity, ordinal: u32, json: Vec<u8>) -> anyhow::Result<Bytes> {
        let address = self.address(ordinal).context("it is not running")?;
        let known = self.channels().get(&ordinal).filter(|(at, _)| *at == address).cloned();
        let channel = match known {
            Some((_, channel)) => channel,
            None => grpc::dial(&address, &us.server_name, &us.credentials).await?,
        };
        self.channels().insert(ordinal, (address, channel.clone()));
        let mut client = AdminClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let reply = client.call(addressed(AdminJson { json: json.into() }, us, ordinal)).await;
        Ok(reply.map_err(|status| anyhow!("{}", status.message()))?.into_inner().json)
    }

    fn address(&self, ordinal: u32) -> Option<String> {
        self.peers.borrow().get(&ordinal).map(|peer| peer.grpc.clone())
    }

    fn channels(&self) -> MutexGuard<'_, BTreeMap<u32, (String, grpc::Channel)>> {
        self.channels.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a session with every shard of a lower ordinal. The higher ones dial us.
pub async fn dial_lower(broker: Arc<Broker>) -> anyhow::Result<()> {
    let mut peers = broker.neighbours.peers.clone();
    let mut diallers = BTreeMap::<(u32, String), _>::new();
    loop {
        let wanted = peers.borrow_and_update().clone();
        // A session outlives its dialler, until it fails or a new one replaces it.
        diallers
            .retain(|(ordinal, at), _| wanted.get(ordinal).is_some_and(|peer| peer.grpc == *at));
        for (&ordinal, peer) in wanted.range(..broker.identity.ordinal) {
            diallers.entry((ordinal, peer.grpc.clone())).or_insert_with(|| {
                let dialler = keep_session(broker.clone(), ordinal, peer.grpc.clone());
                AbortOnDropHandle::new(tokio::spawn(dialler))
            });
        }
        peers.changed().await.context("peer discovery has stopped")?;
    }
}

async fn keep_session(broker: Arc<Broker>, ordinal: u32, address: String) {
    let mut last_problem = String::new();
    loop {
        match run_session(&broker, ordinal, &address).await.map_err(|error| format!("{error:#}")) {
            Ok(()) => last_problem.clear(),
            // A peer that stays down is one line in the log, not twenty a second.
            Err(problem) if problem == last_problem => {}
            Err(problem) if problem == OTHER_RELEASE => {
                tracing::error!(peer = ordinal, address, "{problem}");
                last_problem = problem;
            }
            Err(problem) => {
                tracing::info!(peer = ordinal, address, problem, "cannot reach a peer; retrying");
                last_problem = problem;
            }
        }
        sleep(RETRY).await;
    }
}

async fn run_session(broker: &Broker, ordinal: u32, address: &str) -> anyhow::Result<()> {
    let us = &broker.identity;
    let (outbox, outgoing) = sessions::outbox();
    let open = async {
        let channel = grpc::dial(address, &us.server_name, &us.credentials).await?;
        let mut client = ShardClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let response = client.meet(addressed(outgoing, us, ordinal)).await;
        response.map_err(|status| match status.code() {
            Code::Unimplemented => anyhow!(OTHER_RELEASE),
            _ => anyhow!("{}", status.message()),
        })
    };
    let inbox = timeout(OPEN_DEADLINE, open).await.context("it does not answer")??.into_inner();
    Ok(tokio::spawn(sessions::converse(broker.host.clone(), ordinal, outbox, inbox)).await?)
}

fn addressed<T>(message: T, from: &Identity, to: u32) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert(FROM, from.ordinal.into());
    request.metadata_mut().insert(TO, to.into());
    request
}
