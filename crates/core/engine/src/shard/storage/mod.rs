//! The log: writing and applying it, giving disk back, and mending it from the peers.

pub(super) mod apply;
pub(super) mod collect;
pub(super) mod give_way;
pub(super) mod rebuild;
pub(super) mod repair;
pub(super) mod space;
pub(super) mod write;
