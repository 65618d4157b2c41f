//! What the service needs from a store, and the rules that all stores share.

use tonic::Status;
use topicmesh_proto::v1::{
    AddressRef, RemoveRequest, ReportRequest, Subscription, Views, WatchEvent,
};

use crate::feed::Changes;

/// The calls of `proto/registry.proto`, after the caller and the request have been checked.
pub trait Store: Clone + Send + Sync + 'static {
    /// Whether the store knows enough to give whole listings.
    fn is_ready(&self) -> bool;

    /// A whole listing, and the changes that follow it.
    fn watch(&self, address: &AddressRef) -> Result<(Vec<WatchEvent>, Changes), Status>;

    /// Tells people whether the shard that asked to watch is of a release from before views.
    fn note_release(&self, address: &AddressRef, is_old: bool);

    fn swap_views(&self, address: &AddressRef, views: Views) -> impl Answer<Views>;

    fn mirror(&self, address: &AddressRef, queue: Subscription) -> impl Answer<()>;

    fn remove(&self, address: &AddressRef, removal: RemoveRequest) -> impl Answer<()>;

    fn report(&self, address: &AddressRef, report: ReportRequest) -> impl Answer<()>;
}

pub trait Answer<T>: Future<Output = Result<T, Status>> + Send {}

impl<T, F: Future<Output = Result<T, Status>> + Send> Answer<T> for F {}

/// What `stored` becomes if the swap wins. Versions wrap, since the first is any number.
pub fn swapped(stored: &Views, new: &Views) -> Option<Views> {
    let version = stored.version.wrapping_add(1);
    (stored.version == new.version).then(|| Views { version, ..new.clone() })
}

/// Fails unless the caller's view is the active one.
pub fn check_active(stored: &Views, view: u64) -> Result<(), Status> {
    if stored.active.as_ref().is_some_and(|active| active.id == view) {
        Ok(())
    } else {
        Err(Status::failed_precondition(
            "the view has changed, so this is for the new leader to do",
        ))
    }
}
