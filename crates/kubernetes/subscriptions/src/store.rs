//! What the service needs from a store, and the compare-and-swap rules that all stores share.

use tonic::Status;
use topicmesh_proto::v1::{
    AddressRef, ClaimRequest, Member, Members, ReportRequest, Subscription, WatchEvent,
};

use crate::feed::Changes;

/// The calls of `proto/registry.proto`, after the caller and the request have been checked.
pub trait Store: Clone + Send + Sync + 'static {
    /// Whether the store knows enough to give whole listings.
    fn is_ready(&self) -> bool;

    /// A whole listing, and the changes that follow it.
    fn watch(&self, address: &AddressRef) -> Result<(Vec<WatchEvent>, Changes), Status>;

    fn swap_members(
        &self,
        address: &AddressRef,
        expected_version: u64,
        members: Members,
    ) -> impl Answer<Members>;

    fn create(&self, address: &AddressRef, new: Subscription) -> impl Answer<Option<Subscription>>;

    fn claim(&self, address: &AddressRef, claim: ClaimRequest)
    -> impl Answer<Option<Subscription>>;

    fn delete(&self, address: &AddressRef, name: String, id: u64) -> impl Answer<()>;

    fn report(&self, address: &AddressRef, report: ReportRequest) -> impl Answer<()>;
}

pub trait Answer<T>: Future<Output = Result<T, Status>> + Send {}

impl<T, F: Future<Output = Result<T, Status>> + Send> Answer<T> for F {}

/// What `stored` becomes when a shard creates `new` under its name, if it changes.
///
/// An applied resource that nobody has claimed takes on the shard's identity for the queue: the
/// shard may hold messages for it from before the resource was applied, or applied again.
pub fn adopted(stored: &Subscription, new: &Subscription) -> Option<Subscription> {
    (stored.epoch == 0).then(|| with_claim(stored, new.id, new.home, new.epoch))
}

/// What `stored` becomes if the claim wins.
pub fn claimed(stored: &Subscription, claim: &ClaimRequest) -> Option<Subscription> {
    let wins = stored.id == claim.id && stored.epoch < claim.epoch;
    wins.then(|| with_claim(stored, claim.id, claim.home, claim.epoch))
}

fn with_claim(stored: &Subscription, id: u64, home: Option<Member>, epoch: u64) -> Subscription {
    Subscription { id, home, epoch, ..stored.clone() }
}
