//! The login tokens that were given up before they expired.

use std::collections::BTreeSet;

use topicmesh_proto::records::Revoked;

/// By when they expire.
#[derive(Debug, Default)]
pub(crate) struct RevokedTokens(BTreeSet<(u64, u64)>);

impl RevokedTokens {
    const MAX: usize = 100_000;

    pub fn add(&mut self, Revoked { token, until_ms }: Revoked) {
        self.0.insert((until_ms, token));
    }

    pub fn contains(&self, Revoked { token, until_ms }: Revoked) -> bool {
        self.0.contains(&(until_ms, token))
    }

    pub fn has_room(&self, now_ms: u64) -> bool {
        self.0.len() < Self::MAX || self.0.first().is_some_and(|&(until_ms, _)| until_ms < now_ms)
    }

    pub fn expire(&mut self, now_ms: u64) {
        self.0 = self.0.split_off(&(now_ms, 0));
    }

    pub fn save(&self) -> Vec<Revoked> {
        self.0.iter().map(|&(until_ms, token)| Revoked { token, until_ms }).collect()
    }

    pub fn restore(saved: Vec<Revoked>) -> Self {
        Self(saved.into_iter().map(|it| (it.until_ms, it.token)).collect())
    }
}
