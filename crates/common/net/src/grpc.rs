//! gRPC over plain TCP with a bearer token, or over mutual TLS.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tonic::{
    Request, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Endpoint, Server, server::Connected},
};

use crate::{Stream, Tls, Token};

/// Without pings, a stream to a machine that has vanished would hang for ever.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(8);
const CONCURRENT_HANDSHAKES: usize = 256;

/// What a generated client is made from.
pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

/// How components prove to each other who they are.
#[derive(Clone)]
pub enum Credentials {
    Token(Token),
    Tls(Tls),
}

/// Connects to `host:port`. With TLS, the server's certificate must carry `server_name`.
pub async fn dial(
    address: &str,
    server_name: &str,
    credentials: &Credentials,
) -> anyhow::Result<Channel> {
    let (tls, token) = match credentials {
        Credentials::Token(token) => (None, Some(token.clone())),
        Credentials::Tls(tls) => (Some(tls.clone()), None),
    };
    let target = Arc::new((address.to_owned(), server_name.to_owned(), tls));
    let connector = tower::service_fn(move |_| {
        let target = target.clone();
        async move {
            let (address, server_name, tls) = &*target;
            let socket = crate::connect(address).await?;
            match tls {
                Some(tls) => tls.connect(socket, server_name).await.map(TokioIo::new),
                None => Ok(TokioIo::new(Stream::Plain(socket))),
            }
        }
    });
    // The scheme is `http` either way, or tonic would want to run the handshake itself.
    let channel = Endpoint::from_shared(format!("http://{address}"))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_with_connector(connector)
        .await?;
    Ok(InterceptedService::new(channel, Bearer(token)))
}

/// A server with keep-alives. Add services, then `serve_with_incoming` an [`incoming`].
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// The listener's connections, after their TLS handshakes if `credentials` asks for them.
pub fn incoming(
    listener: TcpListener,
    credentials: Credentials,
) -> impl futures::Stream<Item = Result<Stream, Infallible>> + Send + 'static {
    futures::stream::unfold(listener, |listener| async {
        Some((crate::accept(&listener).await, listener))
    })
    .map(move |(socket, remote)| {
        let credentials = credentials.clone();
        async move {
            let Credentials::Tls(tls) = credentials else { return Some(Stream::Plain(socket)) };
            let stream = tls.accept(socket).await;
            stream
                .inspect_err(|error| tracing::debug!(%remote, %error, "TLS handshake failed"))
                .ok()
        }
    })
    .buffer_unordered(CONCURRENT_HANDSHAKES)
    .filter_map(|stream| async { stream.map(Ok) })
}

impl Credentials {
    /// Checks that a call comes from a shard of the address with this [`crate::shard_server_name`].
    pub fn authorize<T>(&self, request: &Request<T>, shard_name: &str) -> Result<(), Status> {
        match self {
            Self::Token(token) => {
                let header = request.metadata().get("authorization");
                match header.and_then(|header| header.as_bytes().strip_prefix(b"Bearer ")) {
                    Some(offered) if token.matches(offered) => Ok(()),
                    _ => {
                        Err(Status::unauthenticated("the call does not carry this address's token"))
                    }
                }
            }
            Self::Tls(_) => match request.extensions().get::<Caller>() {
                Some(Caller(names)) if names.iter().any(|name| name == shard_name) => Ok(()),
                _ => Err(Status::permission_denied(format!(
                    "the caller's certificate is not for {shard_name}"
                ))),
            },
        }
    }
}

/// Adds the token, if there is one, to each call.
#[derive(Clone)]
pub struct Bearer(Option<Token>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            let header = format!("Bearer {}", token.current()).parse();
            request
                .metadata_mut()
                .insert("authorization", header.expect("a token is printable ASCII"));
        }
        Ok(request)
    }
}

/// The DNS names in a caller's certificate.
#[derive(Clone)]
pub struct Caller(Arc<[String]>);

impl Connected for Stream {
    type ConnectInfo = Caller;

    fn connect_info(&self) -> Caller {
        Caller(self.peer_names().unwrap_or_default().into())
    }
}
