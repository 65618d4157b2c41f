//! What every route is given, and the steps that several share.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use topicmesh_admin::{Count, MAX_PAGE};
use topicmesh_engine::{Reply, Request, Vhost, VhostId};
use topicmesh_session::{Action, Names, Rights, User};

use super::{
    Fault, State,
    login::{self, Proof},
};
use crate::{
    Broker,
    accounts::Account,
    host::{Caller, GuardedShard},
    random,
};

const DEFAULT_PAGE: usize = 100;
/// Changes wait for the leader and every member, or for a view without those that are down.
const CHANGE_DEADLINE: Duration = Duration::from_secs(45);

/// One request from a user who has logged in.
#[derive(Clone)]
pub struct Call {
    pub(super) state: Arc<State>,
    pub account: Arc<Account>,
    pub proof: Proof,
    /// Whose names it means.
    pub vhost: Vhost,
}

impl Call {
    /// In `/`, where the user may have no right.
    pub(super) async fn new(state: Arc<State>, headers: &HeaderMap) -> Result<Self, Fault> {
        let (account, proof) = login::authenticate(&state.broker, headers).await?;
        Ok(Self { state, account, proof, vhost: Vhost::root().clone() })
    }

    pub async fn enter(&self, vhost: &str) -> Result<Self, Fault> {
        User::new(self.user().to_owned(), self.account.clone(), fresh_names()).may_enter(vhost)?;
        let name = vhost.to_owned();
        let vhost = match vhost {
            Vhost::ROOT_NAME => Vhost::root().clone(),
            _ => self.read(move |shard| Ok(shard.vhost(&name)?.clone())).await?,
        };
        Ok(Self { vhost, ..self.clone() })
    }

    /// The same call in each virtual host that the user may connect to, in order of name.
    pub async fn everywhere(&self) -> Result<Vec<Self>, Fault> {
        let vhosts = self.read(|shard| Ok(shard.vhosts().cloned().collect::<Vec<_>>())).await?;
        let calls = vhosts.into_iter().map(|vhost| Self { vhost, ..self.clone() });
        Ok(calls.filter(|call| call.allows(Action::Enter)).collect())
    }

    pub fn broker(&self) -> &Broker {
        &self.state.broker
    }

    pub fn user(&self) -> &str {
        &self.account.user.name
    }

    /// The user, for authorizing what is sent to the shard. `names` says which queues are private.
    pub fn acting_user(&self, names: Names) -> User {
        User::new(self.user().to_owned(), self.account.clone(), names).within(self.vhost.clone())
    }

    pub fn allows(&self, action: Action<'_>) -> bool {
        self.account.allows(&self.vhost.name, action)
    }

    pub async fn caller(&self) -> Result<Caller, Fault> {
        Ok(Caller::connect(&self.broker().host, &self.vhost).await?)
    }

    /// A route calls this before it looks at anything. The refusal names what `spec.users` lacks.
    pub fn require(&self, action: Action<'_>) -> Result<(), Fault> {
        if self.allows(action) {
            return Ok(());
        }
        let (right, name) = match action {
            Action::Publish { exchange, .. } | Action::DeclareExchange { exchange } => {
                ("publish", exchange)
            }
            Action::Bind { exchange: name, .. } | Action::UseQueue { queue: name } => {
                ("subscribe", name)
            }
            Action::AdministerQueue { queue: name } | Action::AlterExchange { exchange: name } => {
                ("admin", name)
            }
            Action::Enter => ("subscribe", "*"),
            Action::AdministerVhost => ("admin", "*"),
            Action::AdministerLastValues | Action::AdministerAddress => {
                ("admin", self.broker().identity.name.as_str())
            }
        };
        let is_in_root = self.vhost.id == VhostId::ROOT || action == Action::AdministerAddress;
        let (user, place) =
            (self.user(), if is_in_root { String::new() } else { format!(" in {}", self.vhost) });
        let text = format!(
            "user '{user}' has no {right} right on '{name}'{place}; grant it in spec.users"
        );
        Err(Fault::new(StatusCode::FORBIDDEN, text))
    }

    pub fn require_admin(&self, queue: &str) -> Result<(), Fault> {
        self.require(Action::AdministerQueue { queue })
    }

    /// For what belongs to no one queue.
    pub fn require_address_admin(&self) -> Result<(), Fault> {
        self.require(Action::AdministerAddress)
    }

    /// Looks something up in this shard's tables and log, which may take several tries.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnMut(&mut GuardedShard) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.broker().host.look(look).await?
    }

    pub async fn request(&self, request: Request) -> Result<Reply, Fault> {
        let request = self.acting_user(fresh_names()).authorize(request)?;
        in_time(async { Ok(self.caller().await?.request(request).await??) }).await
    }

    /// For requests that are answered with a count.
    pub async fn count(&self, request: Request) -> Result<u64, Fault> {
        match self.request(request).await? {
            Reply::Count(count) => Ok(count),
            other => unreachable!("expected a count, got {other:?}"),
        }
    }

    /// Logs who changed what, and makes the reply.
    pub fn changed(&self, action: &str, subject: &str, count: u64) -> Count {
        tracing::info!(
            user = self.user(),
            vhost = &*self.vhost.name,
            action,
            subject,
            count,
            "an administrator made a change"
        );
        Count { count }
    }
}

/// For a user that has no private queue.
pub fn fresh_names() -> Names {
    Names::new(u128::from_le_bytes(random()))
}

pub async fn in_time<T>(change: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(CHANGE_DEADLINE, change).await.unwrap_or_else(|_| {
        let text = "the address did not finish in time, and may still do so; \
                    `topicmesh status` says what it waits for";
        Err(Fault::new(StatusCode::GATEWAY_TIMEOUT, text))
    })
}

pub fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

/// A page's `next`, for lists whose keys need not be text.
pub fn cursor(key: &[u8]) -> String {
    // The dot keeps the cursor of an empty key from being taken for none.
    format!(".{}", BASE64_URL_SAFE_NO_PAD.encode(key))
}

pub fn parse_cursor(after: Option<&str>) -> Result<Option<Vec<u8>>, Fault> {
    let parse = |after: &str| BASE64_URL_SAFE_NO_PAD.decode(after.strip_prefix('.')?).ok();
    after.map(|after| parse(after).ok_or_else(bad_cursor)).transpose()
}

pub fn bad_cursor() -> Fault {
    Fault::invalid("`after` must be the `next` of an earlier page")
}
