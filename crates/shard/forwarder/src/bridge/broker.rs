use std::time::Duration;

use anyhow::{anyhow, ensure};
use lapin::{
    tcp::OwnedTLSConfig,
    uri::{AMQPScheme, AMQPUri},
};

use crate::{
    link::{LinkError, step},
    session::{Envelopes, Security, Session},
};

/// One end of a bridge.
pub(super) struct Broker {
    /// Names it in queues, logs and metrics.
    pub(super) label: String,
    uri: AMQPUri,
    authorities: Option<String>,
}

impl Broker {
    /// Parses `[LABEL=]URL`. Errors do not repeat the text, since it may hold a password.
    pub(super) fn parse(text: &str, authorities: Option<String>) -> anyhow::Result<Self> {
        let labelled = text.split_once('=').filter(|(label, _)| !label.contains("://"));
        let url = labelled.map_or(text, |(_, url)| url);
        let mut uri: AMQPUri =
            url.parse().map_err(|_| anyhow!("expected a URL such as amqp://user:password@host"))?;
        ensure!(uri.authority.userinfo.username.len() <= 255, "the user name is too long");
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        let (host, port) = (&uri.authority.host, uri.authority.port);
        let label = match (labelled, uri.vhost.as_str()) {
            (Some((label, _)), _) => label.to_owned(),
            (None, "/") => format!("{host}:{port}"),
            (None, vhost) => format!("{host}:{port}/{vhost}"),
        };
        let plain = |c: char| !c.is_control() && !matches!(c, '"' | '\\');
        ensure!(
            !label.is_empty() && label.chars().all(plain),
            "{label:?} cannot name a broker; give LABEL=URL with a plain word as the label"
        );
        Ok(Self { label, uri, authorities })
    }

    pub(super) fn user(&self) -> &str {
        &self.uri.authority.userinfo.username
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let (a, b) = (&self.uri, &other.uri);
        (&a.authority.host, a.authority.port, &a.vhost)
            == (&b.authority.host, b.authority.port, &b.vhost)
    }

    pub(super) async fn open(&self, deadline: Duration) -> Result<Session, LinkError> {
        let security = match self.uri.scheme {
            AMQPScheme::AMQP => Security::Plain,
            AMQPScheme::AMQPS => Security::Server(OwnedTLSConfig {
                identity: None,
                cert_chain: self.authorities.clone(),
            }),
        };
        Session::open(self.uri.clone(), security, Envelopes::Tapped, deadline).await
    }

    pub(super) async fn open_as_target(&self, deadline: Duration) -> Result<Session, LinkError> {
        let target = self.open(deadline).await?;
        let confirms = target.channel.confirm_select(Default::default());
        step("turning on confirms", deadline, confirms).await?;
        Ok(target)
    }
}
