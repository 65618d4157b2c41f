//! Who this shard is, and what it proves that with.

use topicmesh_net::{Tls, Token, grpc::Credentials, shard_server_name};

use crate::Args;

pub struct Identity {
    pub name: String,
    pub namespace: String,
    pub ordinal: u32,
    /// In the certificate of every shard of this address.
    pub server_name: String,
    pub token: Token,
    /// Towards other components.
    pub credentials: Credentials,
    pub client_tls: Option<Tls>,
}

impl Identity {
    pub fn load(args: &Args) -> anyhow::Result<Self> {
        let (name, namespace) = (args.address.name(), args.address.namespace_or_default());
        let token = Token::open(&args.secrets_dir)?;
        Ok(Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            ordinal: args.ordinal,
            server_name: shard_server_name(name, namespace),
            credentials: match &args.tls_dir {
                Some(dir) => Credentials::Tls(Tls::mutual(dir)?),
                None => Credentials::Token(token.clone()),
            },
            token,
            client_tls: args.client_tls_dir.as_deref().map(Tls::for_clients).transpose()?,
        })
    }

    pub fn internal_tls(&self) -> Option<&Tls> {
        match &self.credentials {
            Credentials::Tls(tls) => Some(tls),
            Credentials::Token(_) => None,
        }
    }

    /// Each certificate in use, after what it is for.
    pub fn certificates(&self) -> impl Iterator<Item = (&'static str, &Tls)> {
        let both = [("internal", self.internal_tls()), ("clients", self.client_tls.as_ref())];
        both.into_iter().filter_map(|(purpose, tls)| Some((purpose, tls?)))
    }
}
