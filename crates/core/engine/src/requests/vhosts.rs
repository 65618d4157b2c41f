//! Declaring and deleting virtual hosts.

use topicmesh_proto::{
    peer::edit::Kind,
    records::{VirtualHost, VirtualHostDeleted},
};

use super::attempt::{Attempt, Outcome};
use crate::{Reply, topology::vhosts};

pub(super) fn declare(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    if cx.base.tables().vhosts.named(name).is_some() {
        return Ok(cx.unchanged());
    }
    vhosts::check_new(name, cx.base)?;
    let vhost = VirtualHost { id: cx.base.store.random_id(), name: name.into(), applied: false };
    Ok(cx.edit(Kind::DeclareVirtualHost(vhost), true, Reply::Count(1)))
}

pub(super) fn delete(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    let Some(vhost) = cx.base.tables().vhosts.named(name) else { return Ok(cx.unchanged()) };
    vhosts::check_deletable(vhost, cx.base.tables())?;
    let deleted = VirtualHostDeleted { vhost: vhost.id.0 };
    Ok(cx.edit(Kind::DeleteVirtualHost(deleted), true, Reply::Count(1)))
}
