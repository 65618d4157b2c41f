//! What the operator and the subscription service report.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Membership, View};

/// What the address is now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddressStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`: the address is as its spec says, with every shard in the view. `Available`: enough
    /// of the view's members are ready to confirm messages. `Mirrored`: no queue lacks its
    /// DurableSubscription. `DefinitionsApplied`, if the spec lists any virtual hosts, exchanges or
    /// policies: they are in force. `Stalled`, only while the address needs somebody's attention.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Where clients in the cluster connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// How many shards have a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<u32>,
    /// How many shards are in sync and serve clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_shards: Option<u32>,
    /// The `copies` in force, which is the active view's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<u32>,
    /// `spec.copies`, or its default. It comes into force once the view has that many members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_copies: Option<u32>,
    /// Whether `tls.allowPlaintext: true` counts as absent, because it may be only the default that
    /// an earlier CRD stored. It counts as true once `kubectl apply` has set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_plaintext_ignored: Option<bool>,
    /// The size of the smallest volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_size: Option<crate::ByteSize>,
    /// The label selector of the shards' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// How many shards should be members now. Scaling down lowers it by one at a time.
    #[serde(rename = "seats", skip_serializing_if = "Option::is_none")]
    pub target_members: Option<u32>,
    /// Present while an address that began without volumes waits for its first view.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub founding: bool,
    /// The shards that make up the address, as they agreed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// What a leaving shard last said that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining: Option<Draining>,
    /// By pod, why a shard cannot go on by itself, and the remedy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub halted: BTreeMap<String, String>,
    /// Which queues have no DurableSubscription, and why. They work all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmirrored: Option<String>,
    /// What the shards have made of the spec's virtual hosts, exchanges and policies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definitions: Option<DefinitionsStatus>,
    /// Present while the subscription service refuses shards of a release from before views.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub old_release: bool,
}

impl AddressStatus {
    /// The view in force.
    pub fn view(&self) -> Option<&View> {
        self.membership.as_ref()?.active.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Draining {
    /// The shard's number.
    pub ordinal: u32,
    /// What has yet to happen before it can leave.
    pub waiting_for: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DefinitionsStatus {
    /// The generation of the spec that they have followed.
    pub generation: i64,
    /// What of it is not in force, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// What the subscription is now. The figures are some seconds old.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`: the queue has a home, and the spec's arguments and bindings are in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The pod that dispatches for the queue. Consumers may connect to any pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    /// Messages that have not been acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<u64>,
    /// Consumers on all shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// The queue's dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<u64>,
}

/// A condition that keeps its transition time from `before` while its truth is unchanged, so that
/// an unchanged status compares equal and is not written again.
pub fn condition(
    before: &[Condition],
    kind: &str,
    holds: bool,
    (reason, message): (&str, &str),
    generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let same = before.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        observed_generation: generation,
        last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}
