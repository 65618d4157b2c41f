//! Writing down how far this shard's queues have got, and sending what has waited for that.

use super::residents::Residents;
use crate::{Flaw, QueueId, base::Base};

const INTERVAL_MS: u64 = 100;

/// Writes the checkpoints that are due, and gives the queues for which that was the last.
pub(super) fn write(residents: &mut Residents, base: &mut Base) -> Vec<QueueId> {
    let is_due = base.cluster.is_serving()
        && !residents.outgoing.is_backed_up()
        && (base.now.steady_ms >= residents.checkpoint_ms || residents.outgoing.wants_checkpoint());
    if !is_due && residents.departing().is_empty() {
        return Vec::new();
    }
    assert!(base.store.is_handed_on(), "a frontier would pass messages that their queue lacks");
    residents.checkpoint_ms = base.now.steady_ms + INTERVAL_MS;
    let departing: Vec<_> = residents.departing().iter().copied().collect();
    let staying = residents.take_changed().into_iter().map(|id| (id, false));
    let (mut checkpoints, mut lookaheads) = (Vec::new(), Vec::new());
    for (id, is_last) in staying.chain(departing.iter().map(|&id| (id, true))) {
        let queue = residents.get_mut(id).expect("only a live queue changes or departs");
        if base.config.checks_invariants {
            queue.check_places();
        }
        let lookahead = queue.lookahead(is_last);
        checkpoints.extend(queue.checkpoint(
            base.store.origin(),
            base.tables(),
            &lookahead,
            is_last,
        ));
        lookaheads.push((id, lookahead));
    }
    if base.config.has(Flaw::LoseCheckpoint) && base.now.steady_ms.is_multiple_of(4) {
        checkpoints.clear();
    }
    base.store.write_progress(checkpoints, base.cluster.in_force().settled);

    // What the new checkpoints look ahead to may go out once they are committed.
    let (end, mut awaited) = (base.store.next_position().offset, Vec::new());
    for (id, lookahead) in lookaheads {
        let is_awaited = lookahead.is_open();
        let queue = residents.get_mut(id).expect("looked up above");
        queue.checkpoint_written(lookahead, is_awaited.then_some(end));
        residents.outgoing.checkpoint_written(id, end);
        awaited.extend(is_awaited.then_some(id));
    }
    residents.outgoing.await_commit(end, awaited);
    departing
}

/// Tells the queues which of their checkpoints are committed, and sends what has waited for those.
pub(super) fn release(residents: &mut Residents, base: &mut Base) {
    if residents.outgoing.is_idle() {
        return;
    }
    let committed = base.cluster.progress(&base.store).committed();
    while let Some(queues) = residents.outgoing.next_committed(committed) {
        for id in queues {
            if let Some(queue) = residents.get_mut(id) {
                queue.checkpoints_stored(committed);
            }
        }
    }
    residents.outgoing.release(committed, &mut base.outbox);
}
