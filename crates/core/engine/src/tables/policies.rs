//! Each virtual host's policies.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_proto::records::PolicySet;

use crate::{
    Policy, VhostId,
    policy::{Compiled, Subject},
    position::Malformed,
};

#[derive(Debug, Default)]
pub(crate) struct Policies {
    by_vhost: BTreeMap<VhostId, BTreeMap<String, Arc<Compiled>>>,
    memory_bytes: u64,
}

/// Fails for a policy that this release does not know.
pub(crate) fn compile(record: &PolicySet) -> Result<Arc<Compiled>, Malformed> {
    let policy = Policy::from_proto(record.policy.as_ref().ok_or(Malformed)?);
    Compiled::new(policy, record.applied).map(Arc::new).map_err(|_| Malformed)
}

impl Policies {
    pub fn get(&self, vhost: VhostId, name: &str) -> Option<&Arc<Compiled>> {
        self.by_vhost.get(&vhost)?.get(name)
    }

    /// In order of name.
    pub fn of(&self, vhost: VhostId) -> impl Iterator<Item = &Arc<Compiled>> {
        self.by_vhost.get(&vhost).into_iter().flat_map(BTreeMap::values)
    }

    /// The one that applies.
    pub fn choose(&self, vhost: VhostId, subject: Subject<'_>) -> Option<&Arc<Compiled>> {
        Compiled::choose(self.of(vhost), subject)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn set(&mut self, vhost: VhostId, new: Arc<Compiled>) {
        self.delete(vhost, &new.policy.name);
        self.memory_bytes += new.policy.cost();
        self.by_vhost.entry(vhost).or_default().insert(new.policy.name.clone(), new);
    }

    pub fn delete(&mut self, vhost: VhostId, name: &str) {
        let old = self.by_vhost.get_mut(&vhost).and_then(|all| all.remove(name));
        self.memory_bytes -= old.map_or(0, |old| old.policy.cost());
    }

    pub fn remove_vhost(&mut self, vhost: VhostId) {
        let old = self.by_vhost.remove(&vhost).unwrap_or_default();
        self.memory_bytes -= old.values().map(|old| old.policy.cost()).sum::<u64>();
    }

    pub fn save(&self) -> Vec<PolicySet> {
        let all =
            self.by_vhost.iter().flat_map(|(vhost, all)| all.values().map(move |it| (vhost.0, it)));
        all.map(|(vhost, it)| PolicySet {
            vhost,
            policy: Some(it.policy.to_proto()),
            applied: it.is_applied,
        })
        .collect()
    }
}
