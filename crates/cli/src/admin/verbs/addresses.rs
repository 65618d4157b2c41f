//! `topicmesh status -A`.

use serde::Serialize;
use topicmesh_resources::MulticastAddress;

use crate::admin::{
    output::{Format, Listing, Row},
    target::Target,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    namespace: String,
    name: String,
    shards: u32,
    ready_shards: u32,
    available: bool,
    reason: String,
    message: String,
}

pub async fn list(target: &Target, format: Format) -> anyhow::Result<()> {
    let mut listing = Listing::new(format);
    for address in target.all_addresses().await? {
        listing.push(&Summary::of(&address))?;
    }
    Ok(listing.finish("The cluster has no address.")?)
}

impl Summary {
    fn of(address: &MulticastAddress) -> Self {
        let status = address.status.clone().unwrap_or_default();
        let condition = |kind| status.conditions.iter().find(|it| it.type_ == kind);
        let ready =
            condition("Ready").filter(|it| it.observed_generation == address.metadata.generation);
        let (reason, message) = ready
            .map_or(("Pending", "the operator has not seen this spec"), |it| {
                (&it.reason, &it.message)
            });
        Self {
            namespace: address.namespace_or_default().into(),
            name: address.name().into(),
            shards: address.spec.shards,
            ready_shards: status.ready_shards.unwrap_or(0),
            available: condition("Available").is_some_and(|it| it.status == "True"),
            reason: reason.into(),
            message: message.into(),
        }
    }
}

impl Row for Summary {
    const COLUMNS: &[&str] = &["NAMESPACE", "NAME", "SHARDS", "AVAILABLE", "STATUS", "MESSAGE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.namespace.clone(),
            self.name.clone(),
            format!("{}/{}", self.ready_shards, self.shards),
            if self.available { "yes" } else { "no" }.into(),
            self.reason.clone(),
            self.message.clone(),
        ]
    }
}
