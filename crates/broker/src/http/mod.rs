//! The HTTP port: probes, metrics and the console's files for anybody, and the admin routes.

mod guard;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;

use crate::{Broker, Task, admin, host::Unavailable, metrics};

/// Past this the oldest connection is closed, so that idle ones cannot shut out a probe.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a connection may be idle. It is longer than a usual scrape interval.
const HEAD_DEADLINE: Duration = Duration::from_secs(75);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, broker: Arc<Broker>) -> anyhow::Result<()> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    let guarded = admin::router(broker.clone())
        .layer(middleware::from_fn_with_state(is_loopback, guard::refuse_other_sites));
    let routes = Router::new()
        // It is answered on the host's thread, so an answer shows that turns are being taken.
        .route("/livez", get(|| async { "alive\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .with_state(broker)
        .merge(guarded)
        .merge(topicmesh_console::router())
        .layer(middleware::map_response(guard::restrict_browser));

    let mut connections = VecDeque::<Task>::new();
    loop {
        let (socket, _) = topicmesh_transport::accept(&listener).await;
        connections.retain(|task| !task.0.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_DEADLINE)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        connections.push_back(Task::spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "an HTTP connection failed");
            }
        }));
    }
}

async fn readiness(State(broker): State<Arc<Broker>>) -> Response {
    match broker.host.ask(|host| host.unreadiness()).await {
        Ok(None) => "ready\n".into_response(),
        Ok(Some(why)) => unavailable(&why),
        Err(Unavailable(state)) => unavailable(&format!("is {state}")),
    }
}

async fn scrape(State(broker): State<Arc<Broker>>) -> Response {
    match metrics::render(&broker).await {
        Ok(page) => ([(CONTENT_TYPE, OPEN_METRICS)], page).into_response(),
        Err(Unavailable(state)) => unavailable(&format!("is {state}")),
    }
}

fn unavailable(why: &str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, format!("the shard {why}\n")).into_response()
}
