//! Taking in other shards' batches, each after all that its writer had applied.
//!
//! A shard's forwarder pushes its origin to the other members. What no forwarder is bringing, such as
//! the tail of a shard that has died, is pulled from a peer that has it.

mod line;
mod pull;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use topicmesh_log::{Batch, Origin};
use topicmesh_proto::peer::Fetched;

use self::{line::Line, pull::Pulls};
use crate::{
    Config, Flaw, PackError, Position,
    base::Base,
    cluster::{Cluster, WINDOW_BYTES},
};

#[derive(Default)]
pub(crate) struct Intake {
    pushed: BTreeMap<Origin, Line>,
    pulls: Pulls,
}

/// Stands for a pack that a shard has taken, and may not have stored yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PackTicket(Position);

impl PackTicket {
    pub(crate) fn is_stored(self, base: &Base) -> bool {
        self.0.offset <= base.store.log().synced_end(self.0.origin)
    }
}

impl Intake {
    /// Takes a pack's batches. Those before an error stay.
    pub fn push(&mut self, mut pack: Bytes, base: &Base) -> Result<PackTicket, PackError> {
        let mut ticket = PackTicket::default();
        if base.store.is_copying() {
            return Err(PackError::Rebuilding);
        }
        while !pack.is_empty() {
            let batch = Batch::take(&mut pack)?;
            let (origin, offset) = (batch.header().origin, batch.header().end);
            if gate(origin, &base.cluster, &base.config) == Gate::Fenced {
                return Err(PackError::Fenced);
            }
            let line = self.pushed.entry(origin).or_default();
            if line.size_bytes() > 2 * WINDOW_BYTES {
                return Err(PackError::TooMany);
            }
            line.push(Arc::new(batch));
            ticket = PackTicket(Position { origin, offset });
        }
        Ok(ticket)
    }

    /// Gives whether it was the answer to a pull.
    pub fn hear_fetched(&mut self, fetched: &Fetched, base: &Base) -> bool {
        self.pulls.hear(fetched, base)
    }

    /// Appends the batches that need wait no longer, and gives whether there were any.
    pub fn admit(&mut self, base: &mut Base) -> bool {
        let Base { store, cluster, config, .. } = base;
        self.pushed.retain(|&origin, _| gate(origin, cluster, config) != Gate::Fenced);
        self.pulls.forget_if_stale(cluster);
        let mut count = 0;
        while !store.is_copying() {
            let pushed = self
                .pushed
                .iter_mut()
                .filter(|(origin, _)| gate(**origin, cluster, config) == Gate::Open);
            let pushed = pushed.map(|(_, line)| line);
            match pushed.chain(self.pulls.lines_mut()).map(|line| line.admit(store)).sum() {
                0 => break,
                admitted @ 1_usize.. => count += admitted,
            }
        }
        count > 0
    }

    /// Asks a peer for what this shard lacks, and is not about to be sent. `is_tick` is for the
    /// turns in which timeouts are looked at.
    pub fn pull(&mut self, is_tick: bool, base: &mut Base) {
        self.pulls.advance(&self.pushed, is_tick, base);
    }
}

/// What becomes of the forwarded batches of an origin.
#[derive(PartialEq, Eq)]
enum Gate {
    Open,
    /// They wait until it is known whether the origin goes on in the next view.
    Shut,
    Fenced,
}

fn gate(origin: Origin, cluster: &Cluster, config: &Config) -> Gate {
    let (membership, is_sealed) = (cluster.membership(), cluster.stances().is_sealed());
    let Some(writer) = cluster.peers().writer_of(origin) else { return Gate::Fenced };
    if is_sealed && !config.has(Flaw::SkipSeal) {
        Gate::Shut
    } else if config.has(Flaw::AcceptStaleOrigin) {
        Gate::Open
    } else if !(membership.is_member() && membership.contains(writer.member)) {
        Gate::Fenced
    } else if writer.views.contains(&membership.view().id) {
        Gate::Open
    } else {
        // Its shard may have restarted for this view, which would have closed the origin.
        Gate::Shut
    }
}
