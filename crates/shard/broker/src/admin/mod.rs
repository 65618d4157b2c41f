//! The admin routes. Any shard answers for the whole address: from its own tables where it can,
//! and otherwise by asking the others.

mod address;
mod backup;
mod call;
mod dead_letters;
mod delayed;
mod fault;
mod last_values;
mod login;
mod management;
mod message;
mod moves;
mod problems;
mod publish;
mod recovery;
mod request;
mod rewinds;
mod search;
mod shards;
mod subscriptions;
mod tails;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    http::HeaderMap,
    http::StatusCode,
    response::Response,
    routing::{MethodFilter, any, on},
};
use tokio::sync::Semaphore;
use topicmesh_admin::{BACKUP_PATH, LogIn, Method, PREFIX, Publish, RESTORE_PATH, Route};

pub use self::{address::copies_in_force, fault::Fault, shards::answer_peer};
use self::{call::Call, login::Proof, tails::Tails};
use crate::Broker;

const MAX_BODY_BYTES: usize = 1 << 20;
/// Each can hold the largest message a few times over.
const CONCURRENT_PUBLISHES: usize = 4;

const CONCURRENT_LISTINGS: usize = 4;

type Outcome<R> = Result<<R as Route>::Reply, Fault>;

struct State {
    broker: Arc<Broker>,
    tails: Tails,
    publishes: Semaphore,
    /// For the management API's lists, which may hold all queues or bindings.
    listings: Arc<Semaphore>,
    /// One backup or restore at a time.
    backups: Arc<Semaphore>,
}

pub fn router(broker: Arc<Broker>) -> Router {
    let publishes = Semaphore::new(CONCURRENT_PUBLISHES);
    let listings = Arc::new(Semaphore::new(CONCURRENT_LISTINGS));
    let state = Arc::new(State {
        broker,
        tails: Tails::default(),
        publishes,
        listings,
        backups: Arc::new(Semaphore::new(1)),
    });
    let unknown = || async { Fault::not_found("there is no such route; see docs/admin-api.md") };
    let router = Router::new().route(&format!("{PREFIX}/{{*rest}}"), any(unknown));
    let router = router.route("/api/{*rest}", any(management::serve).with_state(state.clone()));
    Routes { router, state }
        .with(login::log_in)
        .with(login::log_out)
        .with(address::status)
        .with(address::list_vhosts)
        .with(address::list_connections)
        .with(address::close_connection)
        .with(address::compact)
        .with(recovery::show)
        .with(recovery::begin)
        .with(backup::check)
        .with_stream(MethodFilter::GET, BACKUP_PATH, backup::download)
        .with_stream(MethodFilter::POST, RESTORE_PATH, backup::upload)
        .with(subscriptions::list)
        .with(subscriptions::show)
        .with(subscriptions::consumers)
        .with(subscriptions::peek)
        .with(moves::list)
        .with(moves::move_messages)
        .with(subscriptions::purge)
        .with(subscriptions::delete)
        .with(delayed::list)
        .with(rewinds::forecast)
        .with(rewinds::rewind)
        .with(subscriptions::groups)
        .with(subscriptions::fail_group)
        .with(dead_letters::list)
        .with(dead_letters::show)
        .with(dead_letters::redrive)
        .with(dead_letters::purge)
        .with(last_values::list)
        .with(last_values::show)
        .with(last_values::remove)
        .with(last_values::flush)
        .with(publish::publish)
        .with(tails::open)
        .with(tails::read)
        .with(tails::close)
        .router
}

async fn log_in(state: Arc<State>, headers: &HeaderMap, takes_ticket: bool) -> Result<Call, Fault> {
    let call = Call::new(state, headers).await?;
    if matches!(call.proof, Proof::Ticket { .. }) && !takes_ticket {
        return Err(Fault::unauthorized("a ticket is only good for logging in"));
    }
    Ok(call)
}

struct Routes {
    router: Router,
    state: Arc<State>,
}

impl Routes {
    /// For a request or a reply that is not JSON, and may be of any size.
    fn with_stream<F: Future<Output = Result<Response, Fault>> + Send + 'static>(
        self,
        method: MethodFilter,
        path: &str,
        handler: fn(Call, Body) -> F,
    ) -> Self {
        let state = self.state.clone();
        let serve = move |request: Request| async move {
            handler(log_in(state, request.headers(), false).await?, request.into_body()).await
        };
        Self { router: self.router.route(&format!("{PREFIX}{path}"), on(method, serve)), ..self }
    }

    /// There are no other ways to add a route, so none can lack the login.
    fn with<R: Route, F: Future<Output = Outcome<R>> + Send + 'static>(
        self,
        handler: fn(Call, R) -> F,
    ) -> Self {
        let state = self.state.clone();
        let serve = move |request: Request| async move {
            let call = log_in(state.clone(), request.headers(), R::PATH == LogIn::PATH).await?;
            let (_permit, max_bytes) = if R::PATH == Publish::PATH {
                let message_bytes = state.broker.limits.protocol.max_message_bytes;
                (state.publishes.acquire().await.ok(), MAX_BODY_BYTES + 2 * message_bytes)
            } else {
                (None, MAX_BODY_BYTES)
            };
            let (vhost, parsed) = request::parse::<R>(request, max_bytes).await?;
            let call = match vhost {
                Some(vhost) => call.enter(&vhost).await?,
                None => call,
            };
            handler(call, parsed).await.map(Json)
        };
        let (method, name) = match R::METHOD {
            Method::Get => (MethodFilter::GET, "GET"),
            Method::Post => (MethodFilter::POST, "POST"),
        };
        let wrong_method = move || async move {
            Fault::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {name}"))
        };
        let path = format!("{PREFIX}{}", R::PATH);
        Self { router: self.router.route(&path, on(method, serve).fallback(wrong_method)), ..self }
    }
}
