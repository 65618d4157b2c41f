//! The answering side.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, Streaming};
use topicmesh_net::grpc;
use topicmesh_proto::peer::{
    AdminJson, PeerMessage,
    admin_server::{Admin, AdminServer},
    shard_server::{Shard, ShardServer},
};

use super::{FROM, MAX_MESSAGE_BYTES, TO, sessions};
use crate::{Broker, admin};

pub async fn serve(listener: TcpListener, broker: Arc<Broker>) -> anyhow::Result<()> {
    let incoming = grpc::incoming(listener, broker.identity.credentials.clone());
    let sessions =
        ShardServer::new(Service(broker.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let routes =
        grpc::server().add_service(sessions).add_service(AdminServer::new(Service(broker)));
    Ok(routes.serve_with_incoming(incoming).await?)
}

struct Service(Arc<Broker>);

impl Service {
    /// The caller's ordinal, if it is another shard of this address that means to reach this one.
    fn authorize<T>(&self, request: &Request<T>) -> Result<u32, Status> {
        let identity = &self.0.identity;
        identity.credentials.authorize(request, &identity.server_name)?;
        let ordinal = |key| request.metadata().get(key)?.to_str().ok()?.parse::<u32>().ok();
        match (ordinal(FROM), ordinal(TO)) {
            (Some(from), Some(to)) if to == identity.ordinal && from != to => Ok(from),
            _ => Err(Status::failed_precondition(format!("this is shard {}", identity.ordinal))),
        }
    }
}

#[tonic::async_trait]
impl Shard for Service {
    type MeetStream = BoxStream<'static, Result<PeerMessage, Status>>;

    async fn meet(
        &self,
        request: Request<Streaming<PeerMessage>>,
    ) -> Result<Response<Self::MeetStream>, Status> {
        let ordinal = self.authorize(&request)?;
        let (outbox, outgoing) = sessions::outbox();
        tokio::spawn(sessions::converse(
            self.0.host.clone(),
            ordinal,
            outbox,
            request.into_inner(),
        ));
        Ok(Response::new(outgoing.map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl Admin for Service {
    async fn call(&self, request: Request<AdminJson>) -> Result<Response<AdminJson>, Status> {
        self.authorize(&request)?;
        let json = admin::answer_peer(&self.0, &request.get_ref().json).await;
        Ok(Response::new(AdminJson { json: json.map_err(Status::unavailable)?.into() }))
    }
}
