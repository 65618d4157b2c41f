//! topicmesh's Kubernetes resources, their validation, and the users file.
//!
//! The doc comments on the resources' fields become the descriptions in the CRDs and in the
//! reference, so they speak to users and use the fields' YAML names.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

mod access;
mod address;
pub mod crd;
mod definitions;
mod hex;
pub mod manifest;
mod membership;
pub mod memory;
mod merge_patch;
pub mod names;
mod password;
mod resources;
mod retention;
mod schema_check;
mod size;
mod status;
mod stored;
mod subscription;
mod tracing;
mod users;
mod validate;
mod workload;
mod yaml;

pub use self::tracing::{Tracing, TracingProtocol};
pub use access::{NetworkPolicy, PasswordFormat, SecretKeyRef, Tls, UserSpec, VhostRights};
pub use address::{
    AddressSpec, Backoff, DeadLetters, KeyFrom, LastValue, Limits, MissingKey, MulticastAddress,
    Storage, WhenDeleted, WhenFull,
};
pub use definitions::{ExchangeSpec, PolicySpec, ROOT_VHOST};
pub use hex::Hex;
pub use manifest::{Manifest, ManifestError};
pub use membership::{Member, Membership, View};
pub use merge_patch::merge_patch;
pub use password::Credential;
pub use retention::Retention;
pub use size::{ByteSize, SizeError};
pub use status::{AddressStatus, DefinitionsStatus, Draining, SubscriptionStatus, condition};
pub use stored::Stored;
pub use subscription::{Arguments, Binding, DurableSubscription, SubscriptionSpec};
pub use users::{User, Users, UsersError};
pub use validate::SpecError;
pub use workload::{Pods, Service, ServiceType};
pub use yaml::to_yaml;
