//! Each virtual host's last values.

use std::collections::BTreeMap;

use super::last_values::LastValues;
use crate::VhostId;

#[derive(Debug, Default)]
pub(crate) struct Caches {
    /// Only of those that have had any.
    used: BTreeMap<VhostId, LastValues>,
    empty: LastValues,
}

impl Caches {
    pub fn of(&self, vhost: VhostId) -> &LastValues {
        self.used.get(&vhost).unwrap_or(&self.empty)
    }

    pub fn of_mut(&mut self, vhost: VhostId) -> &mut LastValues {
        self.used.entry(vhost).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &LastValues> {
        self.used.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut LastValues> {
        self.used.values_mut()
    }

    pub fn remove(&mut self, vhost: VhostId) {
        self.used.remove(&vhost);
    }

    /// Turns expired values into tombstones. True if there were any.
    pub fn expire(&mut self, now_ms: u64) -> bool {
        self.iter_mut().map(|values| usize::from(values.expire(now_ms))).sum::<usize>() > 0
    }

    pub fn memory_bytes(&self) -> u64 {
        self.iter().map(LastValues::memory_bytes).sum()
    }
}
