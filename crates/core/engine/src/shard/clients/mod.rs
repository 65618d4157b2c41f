//! What clients ask of the shard: publishes, and the requests that take time.

pub(super) mod admin;
pub(super) mod bindings;
pub(super) mod commit;
pub(super) mod consuming;
pub(super) mod dead_letters;
pub(super) mod deletes;
pub(super) mod exchanges;
pub(super) mod publish;
pub(super) mod queues;
pub(super) mod renewals;
pub(super) mod requests;
pub(super) mod unused_exchanges;
pub(super) mod verdicts;
