//! Logins and rights, from the users file as it is now.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Context;
use ring::hmac;
use tokio::sync::{Mutex, SetOnce};
use topicmesh_net::Reloading;
use topicmesh_resources::{ROOT_VHOST, User, Users};
use topicmesh_session::{Action, Rights};

use crate::{
    failed_logins::{Attempt, FailedLogins},
    random,
};

pub type Roster = BTreeMap<String, Arc<Account>>;

pub struct Accounts {
    roster: Reloading<Roster>,
    /// Keys the digests of passwords, which so mean nothing outside this process.
    key: hmac::Key,
    /// A hash takes 19 MiB and a core, so there is one at a time.
    hashing: Arc<Mutex<()>>,
    /// The [`Account::line`] of all names that do not exist.
    strangers: Mutex<()>,
    failures: FailedLogins,
    refused: AtomicU64,
}

pub struct Account {
    pub user: User,
    /// The address's name.
    address: String,
    administers_address: bool,
    /// New with each reading of the file, after which a password that was wrong may be right.
    edition: [u8; 16],
    /// The password's digest once it has been checked, so that a reconnect storm costs one hash.
    proven: SetOnce<hmac::Tag>,
    /// Attempts queue here first, so that one user's wrong passwords cannot keep others out.
    line: Mutex<()>,
}

impl Accounts {
    pub fn open(secrets_dir: &Path, address: &str) -> anyhow::Result<Self> {
        let (path, address) = (secrets_dir.join(Users::FILE_NAME), address.to_owned());
        let roster = Reloading::new(vec![path.clone()], move || {
            load(&path, &address).with_context(|| format!("cannot load {}", path.display()))
        })?;
        Ok(Self {
            roster,
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()),
            hashing: Arc::default(),
            strangers: Mutex::default(),
            failures: FailedLogins::default(),
            refused: AtomicU64::new(0),
        })
    }

    /// The same allocation for as long as the file is unchanged.
    pub fn roster(&self) -> Arc<Roster> {
        self.roster.get()
    }

    pub fn refused_logins(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    pub async fn log_in(&self, name: &str, password: &str) -> Option<Arc<Account>> {
        let roster = self.roster();
        let account = roster.get(name);
        let attempt = self.digest(account, name, password);
        let check = async {
            let Some(account) = account else {
                // As slow as for a name that exists, so that timing does not tell which do.
                let _first = self.strangers.lock().await;
                self.hash_matches(roster.values().next()?, password).await;
                return None;
            };
            self.check(account, password).await.then(|| account.clone())
        };
        let accepted = tokio::select! {
            biased;
            () = self.failures.wait_for(attempt) => None,
            accepted = check => accepted,
        };
        if accepted.is_none() {
            self.failures.add(attempt);
            self.refused.fetch_add(1, Relaxed);
        }
        accepted
    }

    /// The same for two attempts only if they must have the same result.
    fn digest(&self, account: Option<&Arc<Account>>, name: &str, password: &str) -> Attempt {
        let mut context = hmac::Context::with_key(&self.key);
        context.update(&account.map_or_else(Default::default, |account| account.edition));
        context.update(&name.len().to_le_bytes());
        context.update(name.as_bytes());
        context.update(password.as_bytes());
        *context.sign().as_ref().first_chunk().expect("a digest has 32 bytes")
    }

    async fn check(&self, account: &Arc<Account>, password: &str) -> bool {
        // All who know the password leave the line at once. One by one, each would wait for a turn
        // of the host, and a storm of reconnects would outlast the handshake's deadline.
        let is_proven = async {
            hmac::verify(&self.key, password.as_bytes(), account.proven.wait().await.as_ref())
                .is_ok()
        };
        let prove = async {
            let _first = account.line.lock().await;
            let is_right = self.hash_matches(account, password).await;
            if is_right {
                // If it is set already, it is to the same digest.
                let _ = account.proven.set(hmac::sign(&self.key, password.as_bytes()));
            }
            is_right
        };
        tokio::select! {
            biased;
            true = is_proven => true,
            is_right = prove => is_right,
        }
    }

    async fn hash_matches(&self, account: &Arc<Account>, password: &str) -> bool {
        // The guard goes with the work, which carries on even if the client hangs up.
        let alone = self.hashing.clone().lock_owned().await;
        let (account, password) = (account.clone(), password.to_owned());
        let verify = move || {
            let _alone = alone;
            account.user.verify(password.as_bytes())
        };
        tokio::task::spawn_blocking(verify).await.unwrap_or(false)
    }
}

fn load(path: &Path, address: &str) -> anyhow::Result<Roster> {
    let account = |user: &User| {
        let account = Account {
            user: user.clone(),
            address: address.to_owned(),
            administers_address: user.may_admin(ROOT_VHOST, address),
            edition: random(),
            proven: SetOnce::new(),
            line: Mutex::new(()),
        };
        (user.name.clone(), Arc::new(account))
    };
    Ok(Users::from_json(&fs::read(path)?)?.iter().map(account).collect())
}

impl Rights for Account {
    fn allows(&self, vhost: &str, action: Action<'_>) -> bool {
        let user = &self.user;
        // Anybody may have a private queue, so without this a publisher could read everything.
        let may_read =
            |exchange| user.may_subscribe_to_any(vhost) || user.may_admin(vhost, exchange);
        match action {
            Action::Enter => user.may_enter(vhost),
            Action::Publish { exchange, .. } => user.may_publish(vhost, exchange),
            Action::Bind { exchange, .. } => may_read(exchange),
            Action::UseQueue { queue } => {
                user.may_subscribe(vhost, queue) || user.may_admin(vhost, queue)
            }
            Action::AdministerQueue { queue } => user.may_admin(vhost, queue),
            Action::DeclareExchange { exchange } => {
                user.may_publish(vhost, exchange) || may_read(exchange)
            }
            Action::AlterExchange { exchange } => user.may_admin(vhost, exchange),
            Action::AdministerVhost => user.may_admin_all(vhost),
            Action::AdministerLastValues => user.may_admin(vhost, &self.address),
            Action::AdministerAddress => self.administers_address,
        }
    }
}
