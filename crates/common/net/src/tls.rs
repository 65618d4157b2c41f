use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::{Reloading, Stream, read_ahead::ReadAhead};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The DNS name in the certificates of an address's shards, which peers dial whatever the IP.
pub fn shard_server_name(name: &str, namespace: &str) -> String {
    topicmesh_resources::names::shard_identity(namespace, name)
}

/// TLS from a directory of `ca.crt`, `tls.crt` and `tls.key`. Each new connection uses the files
/// as they are then.
#[derive(Clone)]
pub struct Tls(Arc<Reloading<Configs>>);

struct Configs {
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
    expires: SystemTime,
}

impl Tls {
    /// Between components: both ends show a certificate signed by `ca.crt`.
    pub fn mutual(dir: &Path) -> anyhow::Result<Self> {
        Self::open(dir, true)
    }

    /// For serving clients, which log in by password. Needs no `ca.crt`, and trusts no server.
    pub fn for_clients(dir: &Path) -> anyhow::Result<Self> {
        Self::open(dir, false)
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.0.get().client.clone()
    }

    /// When `tls.crt` stops being valid.
    pub fn expires(&self) -> SystemTime {
        self.0.get().expires
    }

    /// Runs the server's side of the handshake, with a time limit.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let handshake =
            TlsAcceptor::from(self.0.get().server.clone()).accept(ReadAhead::new(socket));
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        Ok(Stream::Tls(Box::new(stream.into())))
    }

    /// Runs the client's side of the handshake, with a time limit.
    pub async fn connect(&self, socket: TcpStream, server_name: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(server_name.to_owned()).map_err(io::Error::other)?;
        let handshake =
            TlsConnector::from(self.client_config()).connect(name, ReadAhead::new(socket));
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        Ok(Stream::Tls(Box::new(stream.into())))
    }

    fn open(dir: &Path, mutual: bool) -> anyhow::Result<Self> {
        let files = ["ca.crt", "tls.crt", "tls.key"].map(|name| dir.join(name)).to_vec();
        let dir = dir.to_owned();
        let configs = Reloading::new(files, move || {
            load(&dir, mutual).with_context(|| format!("cannot load TLS from {}", dir.display()))
        })?;
        Ok(Self(Arc::new(configs)))
    }
}

/// TLS for a client that checks the server, and then logs in by password.
#[derive(Clone)]
pub struct Trust {
    connector: TlsConnector,
    server_name: ServerName<'static>,
}

impl Trust {
    /// Accepts a certificate for `server_name` from any of these authorities.
    pub fn new(authorities_pem: &str, server_name: &str) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        for authority in CertificateDer::pem_slice_iter(authorities_pem.as_bytes()) {
            roots.add(authority?)?;
        }
        ensure!(!roots.is_empty(), "it holds no PEM certificate");
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let server_name = server_name.to_owned().try_into()?;
        Ok(Self { connector: Arc::new(config).into(), server_name })
    }

    /// Runs the handshake, with a time limit.
    pub async fn connect<S>(&self, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let handshake = self.connector.connect(self.server_name.clone(), stream);
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }
}

#[expect(deprecated, reason = "the alternative, aws-lc, is a large C build and a second provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn load(dir: &Path, mutual: bool) -> anyhow::Result<Configs> {
    let provider = provider();
    let chain = certificates(dir, "tls.crt")?;
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key")).context("tls.key")?;
    let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).context("tls.crt")?;
    let not_after = u64::try_from(leaf.validity().not_after.timestamp()).unwrap_or(0);

    let mut roots = RootCertStore::empty();
    let verifier = if mutual {
        for authority in certificates(dir, "ca.crt")? {
            roots.add(authority).context("ca.crt")?;
        }
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots.clone()), provider.clone())
            .build()?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.clone(), key.clone_key())
        .context("tls.key does not go with tls.crt")?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    Ok(Configs {
        server: Arc::new(server),
        client: Arc::new(client),
        expires: SystemTime::UNIX_EPOCH + Duration::from_secs(not_after),
    })
}

fn certificates(dir: &Path, name: &'static str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_file_iter(dir.join(name)).and_then(Iterator::collect).context(name)?;
    ensure!(!all.is_empty(), "{name} holds no PEM certificate");
    Ok(all)
}
