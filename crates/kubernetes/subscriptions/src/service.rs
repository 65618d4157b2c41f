//! The gRPC service: checks who calls and what they ask, then leaves the rest to a store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use tonic::{Request, Response, Status};
use topicmesh_net::{grpc::Credentials, shard_server_name};
use topicmesh_proto::v1::{registry_server::Registry, *};

use crate::{
    feed,
    metrics::Metrics,
    store::{Answer, Store},
};

/// A shard that is told to try again may reach a replica that is better off.
const CALL_DEADLINE: Duration = Duration::from_secs(5);

pub struct Service<S> {
    store: S,
    credentials: Credentials,
    metrics: Arc<Metrics>,
}

type Reply<T> = Result<Response<T>, Status>;

impl<S: Store> Service<S> {
    pub fn new(store: S, credentials: Credentials, metrics: Arc<Metrics>) -> Self {
        Self { store, credentials, metrics }
    }

    /// The address that a request names, if the caller is one of its shards.
    fn authorize<T>(
        &self,
        request: &Request<T>,
        address: &Option<AddressRef>,
    ) -> Result<AddressRef, Status> {
        let address = address.clone().ok_or_else(|| invalid("the request names no address"))?;
        // With a dot in either, two addresses could share one certificate name.
        require(
            !address.name.contains('.') && !address.namespace.contains('.'),
            "an address's name and namespace hold no dots",
        )?;
        let shard = shard_server_name(&address.name, &address.namespace);
        self.credentials.authorize(request, &shard)?;
        Ok(address)
    }

    async fn call<T>(&self, method: &'static str, work: impl Answer<T>) -> Reply<T> {
        let started = Instant::now();
        let result = tokio::time::timeout(CALL_DEADLINE, work)
            .await
            .unwrap_or_else(|_| Err(Status::unavailable("the store did not answer in time")));
        if let Err(status) = &result {
            tracing::warn!(method, error = status.message(), "a call failed");
        }
        self.metrics.record(method, result.as_ref().err().map(Status::code), started.elapsed());
        result.map(Response::new)
    }
}

#[tonic::async_trait]
impl<S: Store> Registry for Service<S> {
    type WatchStream = BoxStream<'static, Result<WatchEvent, Status>>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        self.call("watch", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let store = self.store.clone();
            Ok(feed::follow(move || store.watch(&address))?.boxed())
        })
        .await
    }

    async fn swap_members(&self, request: Request<SwapMembersRequest>) -> Reply<Members> {
        self.call("swap_members", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let SwapMembersRequest { expected_version, members, .. } = request.into_inner();
            let members = members.unwrap_or_default();
            require(members.version > expected_version, "the members' version must rise")?;
            self.store.swap_members(&address, expected_version, members).await
        })
        .await
    }

    async fn create(&self, request: Request<CreateRequest>) -> Reply<SubscriptionReply> {
        self.call("create", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let new = request.into_inner().subscription.unwrap_or_default();
            require((1..=255).contains(&new.name.len()), "a queue name has 1 to 255 bytes")?;
            require(new.id != 0, "a subscription's id is never 0")?;
            Ok(SubscriptionReply { subscription: self.store.create(&address, new).await? })
        })
        .await
    }

    async fn claim(&self, request: Request<ClaimRequest>) -> Reply<SubscriptionReply> {
        self.call("claim", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let claim = request.into_inner();
            require(claim.home.is_some(), "a claim names a home")?;
            Ok(SubscriptionReply { subscription: self.store.claim(&address, claim).await? })
        })
        .await
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteReply> {
        self.call("delete", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let DeleteRequest { name, id, .. } = request.into_inner();
            self.store.delete(&address, name, id).await.map(|()| DeleteReply {})
        })
        .await
    }

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportReply> {
        self.call("report", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            self.store.report(&address, request.into_inner()).await.map(|()| ReportReply {})
        })
        .await
    }
}

fn require(holds: bool, rule: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(invalid(rule)) }
}

fn invalid(rule: &str) -> Status {
    Status::invalid_argument(rule)
}
