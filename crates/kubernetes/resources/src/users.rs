//! `users.json`: who may log in to an address, and what each may do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{UserSpec, password};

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
    /// An argon2 hash in PHC form.
    pub password_hash: String,
    #[serde(default)]
    pub publish: Vec<String>,
    #[serde(default)]
    pub subscribe: Vec<String>,
    #[serde(default)]
    pub admin: Vec<String>,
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
    pub fn new(name: &str, password: &[u8]) -> Result<Self, UsersError> {
        Ok(Self {
            name: name.to_owned(),
            password_hash: password::hash(password).map_err(|e| UsersError::Hash(e.to_string()))?,
            publish: Vec::new(),
            subscribe: Vec::new(),
            admin: Vec::new(),
        })
    }

    pub fn with_all_rights(self) -> Self {
        let all = || vec!["*".to_owned()];
        Self { publish: all(), subscribe: all(), admin: all(), ..self }
    }

    pub fn with_rights_of(self, spec: &UserSpec) -> Self {
        let UserSpec { publish, subscribe, admin, .. } = spec.clone();
        Self { publish, subscribe, admin, ..self }
    }

    /// Takes tens of milliseconds and 19 MiB: call it off the runtime, and few at a time.
    pub fn verify(&self, password: &[u8]) -> bool {
        password::verify(password, &self.password_hash)
    }

    /// The default exchange, whose name is empty, is matched as `amq.default`.
    pub fn may_publish(&self, exchange: &str) -> bool {
        any_matches(&self.publish, if exchange.is_empty() { "amq.default" } else { exchange })
    }

    pub fn may_subscribe(&self, queue: &str) -> bool {
        any_matches(&self.subscribe, queue)
    }

    pub fn may_admin(&self, name: &str) -> bool {
        any_matches(&self.admin, name)
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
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
