//! A connection to a pod's port through the API server, as `kubectl port-forward` makes.
//!
//! It is a WebSocket whose messages each start with a channel number: 0 for data, 1 for errors.
//! The first message on each channel only names the port.

use std::{io, sync::Arc};

use anyhow::{anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, StreamExt};
use hyper::{Request, StatusCode, header, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};
use topicmesh_admin::{Connector, Io};

const DATA: u8 = 0;
const BUFFER_BYTES: usize = 64 << 10;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub fn to(client: Client, namespace: &str, pod: &str, port: u16) -> Connector {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/portforward?ports={port}");
    Arc::new(move || {
        let (client, path) = (client.clone(), path.clone());
        Box::pin(async move {
            let socket = open(&client, &path).await.map_err(io::Error::other)?;
            let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
            tokio::spawn(async move {
                if let Err(error) = carry(socket, theirs).await {
                    tracing::debug!("the port forward ended: {error:#}");
                }
            });
            Ok(Box::new(ours) as Box<dyn Io>)
        })
    })
}

async fn open(client: &Client, path: &str) -> anyhow::Result<Socket> {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).map_err(|error| anyhow!("cannot make a nonce: {error}"))?;
    let request = Request::get(path)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(nonce))
        .header(header::SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io");
    let response = client.send(request.body(Body::empty())?).await?;
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {}
        StatusCode::FORBIDDEN => bail!("you need the rights to get and create pods/portforward"),
        status => bail!("Kubernetes answered the port forward with {status}"),
    }
    let stream = TokioIo::new(hyper::upgrade::on(response).await?);
    Ok(WebSocketStream::from_raw_socket(stream, Role::Client, None).await)
}

/// Copies both ways until either end closes.
async fn carry(socket: Socket, stream: DuplexStream) -> anyhow::Result<()> {
    let (mut to_pod, mut from_pod) = socket.split();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let send = async {
        let mut buffer = vec![DATA; BUFFER_BYTES];
        while let length @ 1.. = reader.read(&mut buffer[1..]).await? {
            to_pod.send(Message::binary(buffer[..=length].to_vec())).await?;
        }
        Ok(to_pod.close().await?)
    };
    let receive = async {
        let mut opened = [false; 2];
        while let Some(message) = from_pod.next().await {
            let Message::Binary(message) = message? else { continue };
            let Some((&channel, bytes)) = message.split_first() else { continue };
            match opened.get_mut(usize::from(channel)) {
                Some(opened @ false) => *opened = true,
                _ if channel == DATA => writer.write_all(bytes).await?,
                _ => bail!("{}", String::from_utf8_lossy(bytes)),
            }
        }
        Ok(())
    };
    tokio::select! {
        result = send => result,
        result = receive => result,
    }
}
