//! Stopping in an order that costs clients nothing: first out of the Service, then out of the view.

use std::{path::PathBuf, sync::Arc, time::Duration};

use topicmesh_resources::names::SETTLE_FILE;

use crate::{Broker, host::Host};

/// The time is in a file, and not a flag, so that a change of the Service restarts no shard.
pub async fn after(
    signal: impl Future<Output = ()>,
    secrets_dir: PathBuf,
    broker: Arc<Broker>,
) -> anyhow::Result<()> {
    signal.await;
    let text = tokio::fs::read_to_string(secrets_dir.join(SETTLE_FILE)).await.unwrap_or_default();
    if let Ok(seconds) = text.trim().parse() {
        tracing::info!(seconds, "serving on until load balancers have turned away");
        broker.host.tell(Host::leave).await;
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    broker.host.tell(Host::stop).await;
    std::future::pending().await
}
