//! Connections to a shard's admin routes through the API server, as `kubectl port-forward` makes.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::io::DuplexStream;
use topicmesh_admin::{Connector, Io};
use topicmesh_net::Trust;
use topicmesh_resources::names::{HTTP_PORT, HTTPS_PORT};

#[derive(Clone)]
pub struct Tunnel {
    pub pods: Api<Pod>,
    pub pod: String,
    /// Without it the plain port is used, which the tunnel reaches from inside the pod.
    pub trust: Option<Trust>,
}

impl Tunnel {
    pub fn connector(self) -> Connector {
        Arc::new(move || Box::pin(self.clone().connect()))
    }

    async fn connect(self) -> io::Result<Box<dyn Io>> {
        if let Some(trust) = &self.trust {
            match trust.connect(self.open(HTTPS_PORT).await?).await {
                Ok(stream) => return Ok(Box::new(stream)),
                // `spec.image` can hold a shard at a version that has no such port.
                Err(error) if is_closed_port(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Box::new(self.open(HTTP_PORT).await?))
    }

    async fn open(&self, port: u16) -> io::Result<DuplexStream> {
        match self.pods.portforward(&self.pod, &[port]).await {
            Ok(mut forward) => Ok(forward.take_stream(port).expect("that port was asked for")),
            Err(kube::Error::Api(status)) if status.code == 403 => {
                Err(io::Error::other("you need the rights to get and create pods/portforward"))
            }
            Err(kube::Error::Api(status)) => Err(io::Error::other(status.message)),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

/// A tunnel opens whether or not anything listens, and then ends.
fn is_closed_port(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe)
}
