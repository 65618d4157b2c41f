//! The probes and the metrics route of the subscription service and the operator.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text, registry::Registry};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    let routes = Router::new()
        .route("/livez", get(|| async { "alive\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(move || async move { ([(CONTENT_TYPE, OPEN_METRICS)], metrics()) }));
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    Ok(axum::serve(listener, routes).await?)
}

/// The registry's metrics in the text format.
pub fn encode(registry: &Registry) -> String {
    let mut body = String::new();
    text::encode(&mut body, registry).expect("writing to a string cannot fail");
    body
}
