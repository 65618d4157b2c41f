//! The probes and the metrics route of every component but the broker, which has more to serve.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text, registry::Registry};
use tokio::net::TcpListener;

/// The content type of a metrics page.
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/livez`, `/readyz` and `/metrics`. Without an address it only waits.
pub async fn serve(
    address: Option<SocketAddr>,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    metrics: impl Fn() -> String + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let Some(address) = address else { return std::future::pending().await };
    let readiness = move || async move {
        if is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the Kubernetes API\n")
        }
    };
    let routes = routes(metrics).route("/readyz", get(readiness));
    Ok(axum::serve(listen(address)?, routes).await?)
}

/// Serves `/livez` and `/metrics` for as long as the runtime lives, and says where.
pub fn spawn(
    address: SocketAddr,
    metrics: impl Fn() -> String + Clone + Send + Sync + 'static,
) -> anyhow::Result<SocketAddr> {
    let listener = listen(address)?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes(metrics)).into_future());
    Ok(address)
}

/// The registry's metrics in the text format.
pub fn encode(registry: &Registry) -> String {
    let mut body = String::new();
    text::encode(&mut body, registry).expect("writing to a string cannot fail");
    body
}

fn routes(metrics: impl Fn() -> String + Clone + Send + Sync + 'static) -> Router {
    Router::new()
        .route("/livez", get(|| async { "alive\n" }))
        .route("/metrics", get(move || async move { ([(CONTENT_TYPE, OPEN_METRICS)], metrics()) }))
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    crate::listen(address)
        .with_context(|| format!("cannot listen on {address}; choose another --http"))
}
