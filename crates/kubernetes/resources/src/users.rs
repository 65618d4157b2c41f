//! `users.json`: who may log in to an address, and what each may do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Credential, ROOT_VHOST, UserSpec, VhostRights, password};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    users: Vec<User>,
}

/// Rights are lists of patterns, in which `*` stands for any run of characters.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub name: String,
    /// As `password` writes it.
    pub password_hash: String,
    #[serde(default)]
    pub publish: Vec<String>,
    #[serde(default)]
    pub subscribe: Vec<String>,
    #[serde(default)]
    pub admin: Vec<String>,
    /// The three above are for `/` alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub virtual_hosts: Vec<VhostRights>,
}

#[derive(Debug, thiserror::Error)]
pub enum UsersError {
    #[error("the users file is malformed at line {line}, column {column}")]
    Malformed { line: usize, column: usize },
    #[error("the users file has version {0}, but this build reads version {VERSION}; upgrade it")]
    Version(u32),
    #[error("cannot hash a password: {0}")]
    Hash(String),
}

#[derive(Serialize, Deserialize)]
struct File<U> {
    version: u32,
    users: U,
}

impl Users {
    /// The file's name in a secrets directory.
    pub const FILE_NAME: &str = "users.json";

    pub fn new(users: Vec<User>) -> Self {
        Self { users }
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, UsersError> {
        // serde's own message may quote the file.
        let malformed =
            |e: serde_json::Error| UsersError::Malformed { line: e.line(), column: e.column() };
        let head: File<serde::de::IgnoredAny> = serde_json::from_slice(bytes).map_err(malformed)?;
        if head.version != VERSION {
            return Err(UsersError::Version(head.version));
        }
        serde_json::from_slice(bytes).map(|file: File<_>| Self::new(file.users)).map_err(malformed)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(File { version: VERSION, users: &self.users }).to_string()
    }

    pub fn get(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &User> {
        self.users.iter()
    }

    /// The user, if the password is right. As slow as [`User::verify`], for an unknown name too,
    /// so that timing does not tell which names exist.
    pub fn authenticate(&self, name: &str, password: &[u8]) -> Option<&User> {
        let user = self.get(name);
        let right = user.or(self.users.first())?.verify(password);
        user.filter(|_| right)
    }
}

impl User {
    /// A user without rights. As slow as [`User::verify`].
    pub fn new(name: &str, credential: &Credential) -> Result<Self, UsersError> {
        Ok(Self {
            name: name.to_owned(),
            password_hash: credential.hash().map_err(|e| UsersError::Hash(e.to_string()))?,
            publish: Vec::new(),
            subscribe: Vec::new(),
            admin: Vec::new(),
            virtual_hosts: Vec::new(),
        })
    }

    pub fn with_all_rights(self) -> Self {
        let all = || vec!["*".to_owned()];
        let everywhere =
            VhostRights { name: "*".into(), publish: all(), subscribe: all(), admin: all() };
        Self {
            publish: all(),
            subscribe: all(),
            admin: all(),
            virtual_hosts: vec![everywhere],
            ..self
        }
    }

    pub fn with_rights_of(self, spec: &UserSpec) -> Self {
        let UserSpec { publish, subscribe, admin, virtual_hosts, .. } = spec.clone();
        Self { publish, subscribe, admin, virtual_hosts, ..self }
    }

    /// Takes tens of milliseconds and 19 MiB: call it off the runtime, and few at a time.
    pub fn verify(&self, password: &[u8]) -> bool {
        password::verify(password, &self.password_hash)
    }

    /// Whether its hash was made from this. As slow as [`User::verify`].
    pub fn has(&self, credential: &Credential) -> bool {
        credential.made(&self.password_hash)
    }

    pub fn may_enter(&self, vhost: &str) -> bool {
        let has_own = [&self.publish, &self.subscribe, &self.admin].iter().any(|it| !it.is_empty());
        vhost == ROOT_VHOST && (has_own || self.virtual_hosts.is_empty())
            || self.virtual_hosts.iter().any(|rights| matches(&rights.name, vhost))
    }

    /// The default exchange, whose name is empty, is matched as `amq.default`.
    pub fn may_publish(&self, vhost: &str, exchange: &str) -> bool {
        let exchange = if exchange.is_empty() { "amq.default" } else { exchange };
        self.patterns(vhost, &self.publish, |it| &it.publish).any(|it| matches(it, exchange))
    }

    pub fn may_subscribe(&self, vhost: &str, queue: &str) -> bool {
        self.patterns(vhost, &self.subscribe, |it| &it.subscribe).any(|it| matches(it, queue))
    }

    pub fn may_subscribe_to_any(&self, vhost: &str) -> bool {
        self.patterns(vhost, &self.subscribe, |it| &it.subscribe).next().is_some()
    }

    pub fn may_admin(&self, vhost: &str, name: &str) -> bool {
        self.patterns(vhost, &self.admin, |it| &it.admin).any(|it| matches(it, name))
    }

    pub fn may_admin_any(&self, vhost: &str) -> bool {
        self.patterns(vhost, &self.admin, |it| &it.admin).next().is_some()
    }

    pub fn may_publish_to_any(&self, vhost: &str) -> bool {
        self.patterns(vhost, &self.publish, |it| &it.publish).next().is_some()
    }

    pub fn may_admin_all(&self, vhost: &str) -> bool {
        self.patterns(vhost, &self.admin, |it| &it.admin).any(|it| it == "*")
    }

    /// Of one right, which is `own` in `/`.
    fn patterns<'a>(
        &'a self,
        vhost: &'a str,
        own: &'a [String],
        right: fn(&VhostRights) -> &Vec<String>,
    ) -> impl Iterator<Item = &'a String> {
        let listed = self.virtual_hosts.iter().filter(move |rights| matches(&rights.name, vhost));
        own.iter().filter(move |_| vhost == ROOT_VHOST).chain(listed.flat_map(right))
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix));
    // Taking each piece at its first occurrence leaves the most room for the rest.
    between
        .and_then(|name| middle.split('*').try_fold(name, |n, piece| Some(n.split_once(piece)?.1)))
        .is_some()
}
