//! The logins that are known to be wrong. After a change of password, a whole fleet may retry the old
//! one, and a hash for each would keep the new one waiting past its handshake's deadline.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// Past this many all are forgotten, which costs one more hash for each.
const MAX_ATTEMPTS: usize = 4096;

/// A keyed digest of a name and a password.
pub type Attempt = [u8; 32];

#[derive(Default)]
pub struct FailedLogins(watch::Sender<BTreeSet<Attempt>>);

impl FailedLogins {
    pub fn add(&self, attempt: Attempt) {
        self.0.send_if_modified(|known| {
            if known.len() >= MAX_ATTEMPTS {
                known.clear();
            }
            known.insert(attempt)
        });
    }

    /// Returns once this attempt has failed for anybody, which may be at once.
    pub async fn wait_for(&self, attempt: Attempt) {
        let mut known = self.0.subscribe();
        known.wait_for(|known| known.contains(&attempt)).await.expect("the sender is borrowed");
    }
}
