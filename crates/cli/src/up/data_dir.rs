//! The directory that `up` owns while it runs.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use topicmesh_net::run_dir::{self, ShardAddresses};
use topicmesh_resources::{Credential, Manifest, MulticastAddress, User, Users};

use super::login::{LOGIN_FILE, Login};

pub const SECRETS_DIR: &str = "secrets";
pub const CLUSTER_FILE: &str = "cluster.json";
const OWNER_FILE: &str = "address.json";
const RUN_DIR: &str = "run";
const LAYOUT_VERSION: u32 = 1;

pub struct DataDir {
    pub root: PathBuf,
    _lock: File,
}

/// Whose data the directory holds.
#[derive(Serialize, Deserialize)]
struct Owner {
    version: u32,
    address: String,
}

impl DataDir {
    /// Locks the directory, and checks that the address can run on what is in it.
    pub fn open(root: &Path, address: &MulticastAddress) -> anyhow::Result<Self> {
        let shown = root.display();
        let first = shard_dir(root, 0);
        ensure!(
            first.exists() || !topicmesh_broker::incoming(&first).exists(),
            "a restore to {shown} was cut short; run `topicmesh restore` again"
        );
        let lock = fs::create_dir_all(root)
            .and_then(|()| File::create(root.join("up.lock")))
            .with_context(|| format!("cannot write to {shown}; choose another --data-dir"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "the data directory {shown} is in use by another `topicmesh up`; \
                 stop that one, or choose another --data-dir"
            ),
            Err(TryLockError::Error(error)) => bail!("cannot lock {shown}: {error}"),
        }
        let dir = Self { root: root.to_owned(), _lock: lock };
        dir.check_owner(address)?;
        dir.check_shards(address.spec.shards)?;
        topicmesh_broker::is_unopened_backup(&dir.shard(0), address.name())?;
        dir.forget_processes();
        Ok(dir)
    }

    /// Writes what the children need in order to start.
    pub fn prepare(
        &self,
        manifest: &Manifest,
        address: &MulticastAddress,
        login: &Login,
    ) -> anyhow::Result<()> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        let users = users(manifest, address, login)?;
        let write = || {
            let owner = Owner { version: LAYOUT_VERSION, address: qualified_name(address) };
            run_dir::publish(&self.root, OWNER_FILE, &owner)?;
            File::open(self.root.join(OWNER_FILE))?.sync_all()?;
            fs::create_dir_all(self.run())?;
            DirBuilder::new().recursive(true).mode(0o700).create(self.secrets())?;
            fs::write(
                self.secrets().join("token"),
                format!("{:032x}", u128::from_le_bytes(secret)),
            )?;
            run_dir::publish(&self.secrets(), LOGIN_FILE, login)?;
            fs::write(self.manifest(), manifest.to_yaml())?;
            fs::write(self.secrets().join(Users::FILE_NAME), users.to_json())
        };
        write().with_context(|| format!("cannot write to {}", self.root.display()))
    }

    pub fn shard(&self, ordinal: u32) -> PathBuf {
        shard_dir(&self.root, ordinal)
    }

    pub fn secrets(&self) -> PathBuf {
        self.root.join(SECRETS_DIR)
    }

    pub fn run(&self) -> PathBuf {
        self.root.join(RUN_DIR)
    }

    /// The manifest as it was checked, whatever happens to its file later.
    pub fn manifest(&self) -> PathBuf {
        self.run().join("manifest.yaml")
    }

    pub fn subscriptions(&self) -> PathBuf {
        self.root.join("subscriptions.journal")
    }

    fn check_owner(&self, address: &MulticastAddress) -> anyhow::Result<()> {
        let (path, shown) = (self.root.join(OWNER_FILE), self.root.display());
        let owner: Owner =
            match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).with_context(
                    || format!("cannot read {}; choose another --data-dir", path.display()),
                )?,
            };
        ensure!(
            owner.version == LAYOUT_VERSION,
            "{shown} was written by a newer topicmesh; use that, or choose another --data-dir"
        );
        let wanted = qualified_name(address);
        ensure!(
            owner.address == wanted,
            "{shown} holds the address {}, not {wanted}; choose another --data-dir, \
             or remove this one if you no longer need its messages",
            owner.address
        );
        Ok(())
    }

    fn check_shards(&self, wanted: u32) -> anyhow::Result<()> {
        let ordinal = |entry: io::Result<fs::DirEntry>| {
            entry.ok()?.file_name().to_str()?.strip_prefix("shard-")?.parse::<u32>().ok()
        };
        let found = fs::read_dir(&self.root)?.filter_map(ordinal).max();
        let found = found.map_or(0, |highest| highest.saturating_add(1));
        ensure!(
            found <= wanted,
            "{} holds {found} shards but spec.shards is {wanted}, and the others may hold the only \
             copy of a message; set spec.shards to {found}, or start afresh with another --data-dir",
            self.root.display()
        );
        ensure!(wanted > 0, "spec.shards is 0, so there is nothing to run; raise it");
        Ok(())
    }

    /// Removes the ports and process ids of an earlier run, which now may be someone else's.
    fn forget_processes(&self) {
        // Usually they are not there, and a directory that cannot be written fails elsewhere.
        let _ = fs::remove_file(self.root.join(CLUSTER_FILE));
        for entry in fs::read_dir(self.run()).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let ours = ["shard-", "forwarder-", "registry."].iter().any(|p| name.starts_with(p));
            if ours && name.ends_with(".json") {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        self.forget_processes();
    }
}

pub fn shard_dir(root: &Path, ordinal: u32) -> PathBuf {
    root.join(format!("shard-{ordinal}"))
}

/// The name of the address whose data a directory holds.
pub fn address_in(root: &Path) -> Option<String> {
    let owner: Owner = serde_json::from_slice(&fs::read(root.join(OWNER_FILE)).ok()?).ok()?;
    Some(owner.address.split_once('/')?.1.to_owned())
}

/// The brokers that run on a directory. Unlike `cluster.json`, this need not wait until all are ready.
pub fn shards_in(root: &Path) -> BTreeMap<u32, ShardAddresses> {
    run_dir::shards(&root.join(RUN_DIR))
}

fn qualified_name(address: &MulticastAddress) -> String {
    format!("{}/{}", address.namespace_or_default(), address.name())
}

/// The address's own users, and `login` unless it is one of them.
fn users(manifest: &Manifest, address: &MulticastAddress, login: &Login) -> anyhow::Result<Users> {
    let mut users = Vec::new();
    for spec in &address.spec.users {
        let secret = manifest.password(&spec.password_secret_ref);
        match secret.map(|secret| Credential::read(&secret, spec.password_format)) {
            Some(Some(credential)) => {
                users.push(User::new(&spec.name, &credential)?.with_rights_of(spec))
            }
            Some(None) => bail!(
                "the Secret of the user {:?} holds no hash of its passwordFormat; correct one or \
                 the other",
                spec.name
            ),
            None => tracing::warn!(
                user = spec.name,
                "this user cannot log in; add the Secret with its password to the manifest"
            ),
        }
    }
    if users.iter().all(|user| user.name != login.user) {
        let credential = Credential::password(login.password.as_bytes());
        users.push(User::new(&login.user, &credential)?.with_all_rights());
    }
    Ok(Users::new(users))
}
