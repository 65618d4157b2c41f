//! Virtual hosts, each of which has queues, exchanges, policies and last values of its own.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

/// Never used twice: a virtual host that is deleted and declared again has a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VhostId(pub u64);

impl VhostId {
    pub const ROOT: Self = Self(0);
}

/// Tables go by the id. The name is for people, and it reads as `vhost '/'`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vhost {
    pub id: VhostId,
    pub name: Arc<str>,
}

impl Vhost {
    pub const ROOT_NAME: &str = "/";

    /// The one that is always there.
    pub fn root() -> &'static Self {
        static ROOT: LazyLock<Vhost> =
            LazyLock::new(|| Vhost { id: VhostId::ROOT, name: Vhost::ROOT_NAME.into() });
        &ROOT
    }

    /// The name that the subscription service means. It leaves that of `/` empty.
    pub fn from_listed(name: &str) -> &str {
        if name.is_empty() { Self::ROOT_NAME } else { name }
    }

    pub(crate) fn listed_name(&self) -> String {
        if self.id == VhostId::ROOT { String::new() } else { self.name.to_string() }
    }
}

impl fmt::Display for Vhost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "vhost '{}'", self.name)
    }
}
