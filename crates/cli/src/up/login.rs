//! The login that `up` adds to an address's own users, and that the other verbs use on this
//! machine.

use std::{env, fs, path::Path};

use anyhow::{Context, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// In the secrets directory. It lasts for one run.
pub const LOGIN_FILE: &str = "login.json";
const GUEST: &str = "guest";
/// RabbitMQ's image takes the same two.
pub const VARIABLES: [&str; 2] = ["RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS"];

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Login {
    pub fn guest() -> Self {
        Self { user: GUEST.into(), password: GUEST.into() }
    }

    /// The one that the environment asks for.
    pub fn chosen() -> anyhow::Result<Option<Self>> {
        match VARIABLES.map(|name| env::var(name).ok().filter(|value| !value.is_empty())) {
            [Some(user), Some(password)] => Ok(Some(Self { user, password })),
            [None, None] => Ok(None),
            _ => bail!("set both {}, or neither", VARIABLES.join(" and ")),
        }
    }

    /// That of the `up` which runs on a data directory.
    pub fn saved_in(root: &Path) -> anyhow::Result<Self> {
        let path = root.join(super::data_dir::SECRETS_DIR).join(LOGIN_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("cannot read {}; log in with --user", path.display()))
    }

    /// What goes before the `@` of a URL that is printed, where a chosen password has no place.
    pub fn in_url(&self) -> String {
        match *self == Self::guest() {
            true => format!("{GUEST}:{GUEST}"),
            false => utf8_percent_encode(&self.user, NON_ALPHANUMERIC).to_string(),
        }
    }
}
