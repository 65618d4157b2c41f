use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, future::BoxFuture, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, StatusCode,
    body::{Frame, Incoming},
    client::conn::http1::{self, SendRequest},
    header::{AUTHORIZATION, CONTENT_TYPE, HOST},
    http::request::Builder,
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{BACKUP_PATH, Failure, Method, PREFIX, RESTORE_PATH, Route, VHOST_PARAMETER};

const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Compacting a large volume takes a while.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Opens a connection to one shard's HTTP port, directly or through a tunnel.
pub type Connector = Arc<dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Io>>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the shard: {0}")]
    Connect(io::Error),
    #[error("the connection to the shard broke: {0}")]
    Broken(hyper::Error),
    #[error("the shard did not answer in time")]
    Timeout,
    #[error("{text}")]
    Refused { status: StatusCode, text: String, count: Option<u64> },
    #[error("cannot read the shard's reply ({0}); use the topicmesh version that the address runs")]
    Reply(serde_json::Error),
}

pub struct Client {
    connector: Connector,
    authorization: String,
    /// The virtual host that calls are made in; `None` for `/`.
    pub vhost: Option<String>,
    idle: Option<SendRequest<Body>>,
}

impl Client {
    pub fn new(connector: Connector, user: &str, password: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self { connector, authorization: format!("Basic {login}"), vhost: None, idle: None }
    }

    pub fn connector(&self) -> Connector {
        self.connector.clone()
    }

    pub async fn call<R: Route>(&mut self, request: &R) -> Result<R::Reply, Error> {
        let vhost =
            serde_urlencoded::to_string([(VHOST_PARAMETER, &self.vhost)]).expect("it is text");
        let path = format!("{PREFIX}{}?{vhost}", R::PATH);
        let reply = match R::METHOD {
            Method::Get => {
                let query = serde_urlencoded::to_string(request).expect("a query has plain fields");
                self.send(Request::get(format!("{path}&{query}")), Vec::new(), READ_TIMEOUT).await?
            }
            Method::Post => {
                let body = serde_json::to_vec(request).expect("a request is plain data");
                let request = Request::post(path).header(CONTENT_TYPE, "application/json");
                self.send(request, body, CHANGE_TIMEOUT).await?
            }
        };
        serde_json::from_slice(&reply).map_err(Error::Reply)
    }

    /// Succeeds if the shard serves clients. It is [`Error::Refused`] if it only answers.
    pub async fn ready(&mut self, timeout: Duration) -> Result<(), Error> {
        self.send(Request::get("/readyz"), Vec::new(), timeout).await.map(drop)
    }

    /// Gives the backup's size, and its bytes.
    pub async fn download(
        &mut self,
    ) -> Result<(u64, impl Stream<Item = Result<Bytes, Error>> + use<>), Error> {
        let request = Request::get(format!("{PREFIX}{BACKUP_PATH}"));
        let begun = tokio::time::timeout(READ_TIMEOUT, self.begin(request, Body::default()));
        let body = begun.await.map_err(|_| Error::Timeout)??;
        let size_bytes = hyper::body::Body::size_hint(&body).lower();
        let chunks = stream::try_unfold(body.into_data_stream(), async |mut chunks| {
            let next = tokio::time::timeout(READ_TIMEOUT, chunks.try_next()).await;
            Ok(next.map_err(|_| Error::Timeout)?.map_err(Error::Broken)?.map(|it| (it, chunks)))
        });
        Ok((size_bytes, chunks))
    }

    pub async fn upload(
        &mut self,
        backup: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<(), Error> {
        let body = StreamBody::new(backup.map_ok(Frame::data)).boxed_unsync();
        self.begin(Request::post(format!("{PREFIX}{RESTORE_PATH}")), body).await.map(drop)
    }

    async fn send(
        &mut self,
        request: Builder,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Bytes, Error> {
        let body = Full::from(body).map_err(|never| match never {}).boxed_unsync();
        let exchange = async {
            Ok(self.begin(request, body).await?.collect().await.map_err(Error::Broken)?.to_bytes())
        };
        let result = tokio::time::timeout(timeout, exchange).await;
        result.inspect_err(|_| self.idle = None).map_err(|_| Error::Timeout)?
    }

    /// Gives the body of a success.
    async fn begin(&mut self, request: Builder, body: Body) -> Result<Incoming, Error> {
        let request = request.header(HOST, "localhost").header(AUTHORIZATION, &self.authorization);
        let request = request.body(body).expect("the path and headers are encoded");
        let mut sender = self.connection().await?;
        let response = sender.send_request(request).await.map_err(Error::Broken)?;
        let status = response.status();
        self.idle = Some(sender);
        if status.is_success() {
            return Ok(response.into_body());
        }
        let body = response.collect().await.map_err(Error::Broken)?.to_bytes();
        let (text, count) = match serde_json::from_slice(&body) {
            Ok(Failure { error, count }) => (error, count),
            Err(_) => (format!("{status}: {}", String::from_utf8_lossy(&body).trim()), None),
        };
        Err(Error::Refused { status, text, count })
    }

    async fn connection(&mut self) -> Result<SendRequest<Body>, Error> {
        if let Some(mut sender) = self.idle.take()
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let stream = (self.connector)().await.map_err(Error::Connect)?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(Error::Broken)?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
