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
            let is_old = request.get_ref().format == 0;
            self.store.note_release(&address, is_old);
            if is_old {
                return Err(Status::failed_precondition(
                    "this shard's release is from before views; run the subscription service's",
                ));
            }
            let store = self.store.clone();
            Ok(feed::follow(move || store.watch(&address))?.boxed())
        })
        .await
    }

    async fn swap_views(&self, request: Request<SwapViewsRequest>) -> Reply<Views> {
        self.call("swap_views", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let views = request.into_inner().views.unwrap_or_default();
            // A store that was emptied would be back at a version that it has had before.
            let all: Vec<_> = views.active.iter().chain(&views.proposed).collect();
            require(!all.is_empty(), "a swap stores an active view or a proposal")?;
            require(all.iter().all(|view| view.id != 0), "a view's id is never 0")?;
            self.store.swap_views(&address, views).await
        })
        .await
    }

    async fn mirror(&self, request: Request<MirrorRequest>) -> Reply<MirrorReply> {
        self.call("mirror", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            let queue = request.into_inner().subscription.unwrap_or_default();
            require((1..=255).contains(&queue.name.len()), "a queue name has 1 to 255 bytes")?;
            require(queue.id != 0, "a subscription's id is never 0")?;
            self.store.mirror(&address, queue).await.map(|()| MirrorReply {})
        })
        .await
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Reply<RemoveReply> {
        self.call("remove", async {
            let address = self.authorize(&request, &request.get_ref().address)?;
            self.store.remove(&address, request.into_inner()).await.map(|()| RemoveReply {})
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
