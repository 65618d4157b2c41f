//! Which virtual hosts there are.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_proto::records::VirtualHost;

use crate::{Vhost, VhostId};

/// About what one takes in memory, with its place in the other tables.
pub(crate) const VHOST_BYTES: u64 = 8000;

#[derive(Debug)]
pub(crate) struct Vhosts {
    /// With whether the address's spec lists each.
    entries: BTreeMap<VhostId, (Vhost, bool)>,
    names: BTreeMap<Arc<str>, VhostId>,
}

impl Default for Vhosts {
    fn default() -> Self {
        let Vhost { id, name } = Vhost::root().clone();
        Self { entries: [(id, (Vhost::root().clone(), false))].into(), names: [(name, id)].into() }
    }
}

impl Vhosts {
    pub fn get(&self, id: VhostId) -> Option<&Vhost> {
        self.entries.get(&id).map(|(vhost, _)| vhost)
    }

    #[inline]
    pub fn contains(&self, id: VhostId) -> bool {
        id == VhostId::ROOT || self.entries.contains_key(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Vhost> {
        self.get(*self.names.get(name)?)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Vhost> {
        self.names.values().map(|id| &self.entries[id].0)
    }

    pub fn is_applied(&self, id: VhostId) -> bool {
        self.entries.get(&id).is_some_and(|&(_, is_applied)| is_applied)
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.entries.len() as u64 - 1) * VHOST_BYTES
    }

    pub fn declare(&mut self, VirtualHost { id, name, applied }: VirtualHost) {
        let vhost = Vhost { id: VhostId(id), name: name.into() };
        self.names.insert(vhost.name.clone(), vhost.id);
        self.entries.insert(vhost.id, (vhost, applied));
    }

    pub fn delete(&mut self, id: VhostId) {
        self.entries.remove(&id).inspect(|(vhost, _)| _ = self.names.remove(&vhost.name));
    }

    /// Without `/`.
    pub fn save(&self) -> impl Iterator<Item = VirtualHost> {
        let save = |(vhost, applied): &(Vhost, bool)| VirtualHost {
            id: vhost.id.0,
            name: vhost.name.to_string(),
            applied: *applied,
        };
        self.entries.values().skip(1).map(save)
    }
}
