//! Takes new AMQP connections as far as their protocol header, and hands them to the host.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use topicmesh_net::{Stream, Tls};

use crate::{Broker, host::Host, protocol::Header};

/// Sockets past `limits.maxConnections`, for clients that are being told so or are leaving.
/// Beyond these, new ones wait in the listener's backlog, where they cost us nothing.
const SPARE_SOCKETS: usize = 512;
/// Two for each other shard, and room for those that are being replaced.
const FORWARDER_SOCKETS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client,
    Forwarder,
}

pub struct Arrival {
    pub role: Role,
    pub stream: Stream,
    pub remote: SocketAddr,
    pub header: Header,
    /// Held for as long as the socket is open.
    pub permit: OwnedSemaphorePermit,
}

/// Takes clients until the shard has stopped, and then tells the host once the last has gone.
pub async fn clients(
    plain: Option<TcpListener>,
    secure: Option<TcpListener>,
    broker: Arc<Broker>,
) -> anyhow::Result<()> {
    let most = broker.limits.max_connections + SPARE_SOCKETS;
    let sockets = Arc::new(Semaphore::new(most));
    let ports = [(plain, None), (secure, broker.identity.client_tls.as_ref())];
    let loops = ports.into_iter().filter_map(|(listener, tls)| {
        Some(listen(listener?, Role::Client, tls, sockets.clone(), &broker))
    });
    broker.stopped.run_until_cancelled(futures::future::try_join_all(loops)).await.transpose()?;
    // Spring AMQP takes a login that is cut short for a wrong password, and never tries again.
    let _all = sockets.acquire_many(most.try_into()?).await?;
    broker.host.tell(Host::exit).await;
    std::future::pending().await
}

pub async fn forwarders(listener: TcpListener, broker: Arc<Broker>) -> anyhow::Result<()> {
    let sockets = Arc::new(Semaphore::new(FORWARDER_SOCKETS));
    listen(listener, Role::Forwarder, broker.identity.internal_tls(), sockets, &broker).await
}

async fn listen(
    listener: TcpListener,
    role: Role,
    tls: Option<&Tls>,
    sockets: Arc<Semaphore>,
    broker: &Arc<Broker>,
) -> anyhow::Result<()> {
    loop {
        let permit = sockets.clone().acquire_owned().await?;
        let (socket, remote) = topicmesh_net::accept(&listener).await;
        let (broker, tls) = (broker.clone(), tls.cloned());
        tokio::spawn(async move {
            match greet(socket, role, tls, &broker).await {
                Ok((stream, header)) => {
                    let arrival = Arrival { role, stream, remote, header, permit };
                    broker.host.tell(|host| host.admit(arrival)).await;
                }
                // Load balancers and port scanners do this all day.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => tracing::info!(%remote, %error, "a connection failed to open"),
            }
        });
    }
}

async fn greet(
    socket: TcpStream,
    role: Role,
    tls: Option<Tls>,
    broker: &Broker,
) -> io::Result<(Stream, Header)> {
    let mut stream = match tls {
        Some(tls) => broker.pool.accept(tls, socket).await?,
        None => Stream::Plain(socket),
    };
    // The authority signs the certificates of other addresses too.
    let expected = &broker.identity.server_name;
    if role == Role::Forwarder && stream.peer_names().is_some_and(|names| !names.contains(expected))
    {
        return Err(io::Error::other(format!("the certificate is not for {expected}")));
    }
    let mut header = Header::default();
    let patience = Duration::from_millis(broker.limits.protocol.handshake_ms);
    timeout(patience, stream.read_exact(&mut header)).await??;
    Ok((stream, header))
}
