//! The views, in the address's `status.membership`.

use kube::ResourceExt;
use serde_json::json;
use tonic::Status;
use topicmesh_proto::v1::{self as proto, AddressRef, Views};
use topicmesh_resources::{
    AddressStatus, Hex, Member, Membership, MulticastAddress, View, merge_patch,
};

use super::{KubernetesStore, hash, not_set_up, unavailable, won};
use crate::store;

impl KubernetesStore {
    /// A fresh read, since the index may be behind the other replica's writes.
    pub(super) async fn read_address(&self, key: &AddressRef) -> Result<MulticastAddress, Status> {
        let found = self.addresses(key).get_opt(&key.name).await.map_err(unavailable)?;
        let address = found.map(|stored| stored.resource);
        address.filter(|it| it.metadata.deletion_timestamp.is_none()).ok_or_else(|| not_set_up(key))
    }

    /// One read and one write. `None` if another writer, such as the operator, came between them.
    pub(super) async fn try_swap(
        &self,
        key: &AddressRef,
        new: &Views,
    ) -> Result<Option<Views>, Status> {
        let address = self.read_address(key).await?;
        // The shards may be told to stop before their watch tells them why.
        if is_parked(&address) {
            return Err(Status::failed_precondition("the address is parked, so its view stays"));
        }
        let stored = read(&address);
        let Some(new) = store::swapped(&stored, new) else { return Ok(Some(stored)) };
        let before = address.status.clone().unwrap_or_default();
        let patch = json!({
            "metadata": {"resourceVersion": address.resource_version()},
            "status": merge_patch(&before, &with_views(&before, &new)),
        });
        match won(self.patch_address_status(key, patch).await)? {
            // The API server drops the fields that its CRD lacks, and says nothing.
            Some(written) if read(&written) != new => Err(Status::failed_precondition(
                "the installed CRD has no place for views; apply this release's deploy/crds.yaml",
            )),
            written => Ok(written.map(|_| new)),
        }
    }
}

pub fn is_parked(address: &MulticastAddress) -> bool {
    address.spec.shards == 0
}

pub fn read(address: &MulticastAddress) -> Views {
    let membership = address.status.as_ref().and_then(|status| status.membership.as_ref());
    match membership.filter(|membership| membership.has_views()) {
        Some(Membership { version, active, proposed, .. }) => Views {
            version: version.0,
            active: active.as_ref().map(to_proto),
            proposed: proposed.as_ref().map(to_proto),
        },
        None => Views { version: hash(&address.uid().unwrap_or_default()), ..Views::default() },
    }
}

fn with_views(before: &AddressStatus, views: &Views) -> AddressStatus {
    let active = views.active.as_ref().map(from_proto);
    // The operator keeps the pods of an older release's members until their data is converted.
    let shown = active.as_ref().map(|view| &view.members);
    let members = shown.or(before.membership.as_ref().map(|old| &old.members));
    let mut after = before.clone();
    if before.view().map(|view| view.id) != active.as_ref().map(|view| view.id) {
        after.halted.clear();
    }
    after.old_release = false;
    after.membership = Some(Membership {
        version: Hex(views.version),
        members: members.cloned().unwrap_or_default(),
        proposed: views.proposed.as_ref().map(from_proto),
        active,
    });
    after
}

// Both name every field, so that a new one cannot be left unstored.
fn to_proto(view: &View) -> proto::View {
    let member = |it: &Member| proto::Member { ordinal: it.ordinal, volume: it.volume.0 };
    proto::View {
        id: view.id.0,
        lineage: view.lineage.0,
        epoch: view.epoch,
        follows: view.follows.0,
        members: view.members.iter().map(member).collect(),
        leader: view.leader,
        copies: view.copies,
        format: view.format,
        places: view.places,
        heirs: view.heirs.iter().map(|heir| heir.0).collect(),
    }
}

fn from_proto(view: &proto::View) -> View {
    let member = |it: &proto::Member| Member { ordinal: it.ordinal, volume: Hex(it.volume) };
    View {
        id: Hex(view.id),
        lineage: Hex(view.lineage),
        epoch: view.epoch,
        follows: Hex(view.follows),
        members: view.members.iter().map(member).collect(),
        leader: view.leader,
        copies: view.copies,
        format: view.format,
        places: view.places,
        heirs: view.heirs.iter().copied().map(Hex).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(uid: &str, status: &impl serde::Serialize) -> MulticastAddress {
        let address = json!({"metadata": {"uid": uid}, "spec": {}, "status": status});
        serde_json::from_value(address).unwrap()
    }

    fn view(id: u64) -> Option<proto::View> {
        let members = vec![proto::Member { ordinal: 1, volume: u64::MAX }];
        Some(proto::View {
            id,
            lineage: 5,
            epoch: 2,
            members,
            heirs: vec![9],
            ..Default::default()
        })
    }

    fn before_views() -> AddressStatus {
        let membership = json!({"version": "3", "members": [{"ordinal": 2, "volume": "9"}]});
        serde_json::from_value(json!({"membership": membership, "oldRelease": true})).unwrap()
    }

    #[test]
    fn old_members_are_no_views_and_each_address_starts_at_a_version_of_its_own() {
        let empty = read(&address("a", &json!({})));
        assert_eq!(read(&address("a", &before_views())), empty);
        assert_ne!(read(&address("b", &json!({}))).version, empty.version);
    }

    #[test]
    fn old_members_stay_listed_until_a_view_is_active() {
        let mut status = before_views();
        for (active, proposed, listed) in [(None, view(1), 2), (view(1), None, 1)] {
            let views = Views { version: 7, active, proposed };
            status = with_views(&status, &views);
            assert_eq!(read(&address("a", &status)), views);
            assert_eq!(status.membership.as_ref().unwrap().members[0].ordinal, listed);
            assert!(!status.old_release);
        }
    }

    #[test]
    fn a_halt_ends_with_its_view_and_not_with_a_proposal() {
        let views = |active, proposed| Views { version: 7, active, proposed };
        let mut status = with_views(&AddressStatus::default(), &views(view(1), None));
        status.halted.insert("prices-1".into(), "two shards are gone".into());
        assert_eq!(with_views(&status, &views(view(1), view(2))).halted.len(), 1);
        assert_eq!(with_views(&status, &views(view(2), None)).halted.len(), 0);
    }
}
