//! One connection with one channel.

use std::{
    io,
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::Mutex,
    time::Duration,
};

use futures::StreamExt;
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties, ErrorKind, Event,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
    tcp::{OwnedTLSConfig, RustlsConnector},
    types::{FieldTable, ShortString},
    uri::AMQPUri,
};

use crate::{
    envelope::Tap,
    link::{LinkError, step},
};

const HEARTBEAT_SECONDS: u16 = 5;
/// lapin has no event for a channel or connection that was closed in good order.
const STATUS_PERIOD: Duration = Duration::from_secs(1);

pub(crate) enum Security {
    Plain,
    /// Between shards, whose certificates name the address and not the host.
    Mutual {
        connector: RustlsConnector,
        server_name: String,
    },
    /// Verifies the host in the URL.
    Server(OwnedTLSConfig),
}

/// Whether messages have routing keys and properties that must be carried.
#[derive(Clone, Copy)]
pub(crate) enum Envelopes {
    /// Between shards, all is in the body.
    Blank,
    /// They pass through the session's [`Tap`].
    Tapped,
}

pub(crate) struct Session {
    pub(crate) channel: Channel,
    pub(crate) tap: Tap,
    connection: Connection,
    address: String,
    _socket: CutOnDrop,
}

/// lapin closes a dropped connection politely, which keeps a thread and its buffers for as long as
/// a silent peer does not answer.
struct CutOnDrop(TcpStream);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        // Fails only if the socket is already dead.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Session {
    pub(crate) async fn open(
        mut uri: AMQPUri,
        security: Security,
        envelopes: Envelopes,
        deadline: Duration,
    ) -> Result<Self, LinkError> {
        let (host, port) = (uri.authority.host.clone(), uri.authority.port);
        let address = format!("{host}:{port}");
        let runtime = lapin::runtime::default_runtime().expect("lapin is built for tokio");
        let tap = Tap::default();
        let dial = async {
            let addresses = runtime.to_socket_addrs((host.clone(), port));
            let stream = AsyncTcpStream::connect(&runtime, addresses).await?;
            let AsyncTcpStream::Plain(plain) = &stream else { unreachable!("TLS comes later") };
            let socket = CutOnDrop(plain.get_ref().as_fd().try_clone_to_owned()?.into());
            let stream = match security {
                Security::Plain => stream,
                Security::Mutual { connector, server_name } => {
                    stream.into_rustls(&connector, &server_name).await?
                }
                Security::Server(config) => stream.into_tls(&host, config.as_ref()).await?,
            };
            let stream = match envelopes {
                Envelopes::Blank => stream,
                Envelopes::Tapped => tap.insert(stream)?,
            };
            io::Result::Ok((stream, socket))
        };
        let dialled = tokio::time::timeout(deadline, dial).await;
        let (stream, socket) = dialled
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|error| LinkError::Connect { address: address.clone(), error })?;

        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let stream = Mutex::new(Some(stream));
        let hand_over = async move |_, _| {
            let stream = stream.lock().ok().and_then(|mut stream| stream.take());
            stream.ok_or_else(|| io::Error::from(io::ErrorKind::ConnectionAborted).into())
        };
        let properties =
            ConnectionProperties::default().with_connection_name("topicmesh forwarder".into());
        let login = Connection::connector(uri, runtime, hand_over, properties);
        let connection = step("logging in", deadline, login).await?;
        let channel = step("opening a channel", deadline, connection.create_channel()).await?;
        Ok(Self { channel, tap, connection, address, _socket: socket })
    }

    pub(crate) async fn has_queue(&self, queue: &ShortString) -> lapin::Result<bool> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        self.try_declare(queue, passive, FieldTable::default(), AMQPSoftError::NOTFOUND).await
    }

    /// Gives `false` for this `refusal`, which then closes only a channel that was opened for it.
    pub(crate) async fn try_declare(
        &self,
        queue: &ShortString,
        options: QueueDeclareOptions,
        arguments: FieldTable,
        refusal: AMQPSoftError,
    ) -> lapin::Result<bool> {
        let spare = self.connection.create_channel().await?;
        let Err(error) = spare.queue_declare(queue.clone(), options, arguments).await else {
            return Ok(true);
        };
        match error.kind() {
            ErrorKind::ProtocolError(why) if *why.kind() == AMQPErrorKind::Soft(refusal) => {
                Ok(false)
            }
            _ => Err(error),
        }
    }

    /// Resolves once the connection or its channel is gone, also while nothing is being sent.
    pub(crate) async fn lost(&self) -> LinkError {
        let mut events = std::pin::pin!(self.connection.events_listener());
        while self.connection.status().connected() && self.channel.status().connected() {
            match tokio::time::timeout(STATUS_PERIOD, events.next()).await {
                Ok(Some(Event::Error(error))) => {
                    return LinkError::Amqp { step: "the connection", error };
                }
                Ok(None) => break,
                Ok(Some(_)) | Err(_) => {}
            }
        }
        LinkError::Closed(self.address.clone())
    }
}
