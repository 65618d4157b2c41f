use std::{fmt, io, path::Path, str::FromStr, sync::Arc};

use anyhow::{Context, bail, ensure};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use url::{Host, Url};

/// Where a broker is and how to log in, parsed from `amqp[s]://user:password@host:port/vhost`.
#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) virtual_host: String,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Endpoint {
    /// Trusts the authorities in this PEM file in place of the system's.
    pub fn trusting(mut self, ca_file: &Path) -> anyhow::Result<Self> {
        ensure!(self.tls.is_some(), "a CA file needs an amqps:// URL, but got {self}");
        let roots = CertificateDer::pem_file_iter(ca_file)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(|| format!("cannot read certificates from {}", ca_file.display()))?;
        ensure!(!roots.is_empty(), "{} holds no PEM certificate", ca_file.display());
        self.tls = Some(tls_config(roots)?);
        Ok(self)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(config) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(tokio_rustls::TlsConnector::from(config.clone()).connect(name, socket).await?))
    }
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const SHAPE: &str = "expected a URL such as amqp://user:password@host:5672";
        let url = Url::parse(text).context(SHAPE)?;
        let (default_port, tls) = match url.scheme() {
            "amqp" => (5672, None),
            "amqps" => (5671, Some(tls_config(rustls_native_certs::load_native_certs().certs)?)),
            _ => bail!(SHAPE),
        };
        let decode = |text: &str, default: &str| match text {
            "" => default.to_owned(),
            _ => percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned(),
        };
        let virtual_host = decode(url.path().trim_start_matches('/'), "/");
        ensure!(virtual_host.len() <= 255, "the virtual host is longer than 255 bytes");
        Ok(Self {
            host: match url.host().context(SHAPE)? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            },
            port: url.port().unwrap_or(default_port),
            user: decode(url.username(), "guest"),
            password: decode(url.password().unwrap_or_default(), "guest"),
            virtual_host,
            tls,
        })
    }
}

/// Leaves out the login, so that it is safe in logs.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls.is_some() { "amqps" } else { "amqp" };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

fn tls_config(roots: Vec<CertificateDer<'static>>) -> anyhow::Result<Arc<rustls::ClientConfig>> {
    let mut store = rustls::RootCertStore::empty();
    store.add_parsable_certificates(roots);
    #[expect(deprecated, reason = "ring is the one provider that we build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(store).with_no_client_auth()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_a_url_and_never_shows_its_password() {
        let endpoint: Endpoint = "amqp://ann:p%40ss@[::1]:99/%2f".parse().unwrap();
        assert_eq!((endpoint.user.as_str(), endpoint.password.as_str()), ("ann", "p@ss"));
        assert_eq!((endpoint.host.as_str(), endpoint.virtual_host.as_str()), ("::1", "/"));
        assert!(!format!("{endpoint} {endpoint:?}").contains("ss"));
    }

    #[test]
    fn says_what_a_url_looks_like() {
        for text in ["localhost:5672", "http://localhost", "amqp:", ""] {
            let error = text.parse::<Endpoint>().unwrap_err();
            assert!(error.to_string().contains("amqp://user:password@host"), "{text}: {error}");
        }
    }
}
