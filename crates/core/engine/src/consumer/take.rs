//! Handing the client what is next in its consumer's inbox.

use super::{Consumer, Parcel, Settles};
use crate::{
    Claim, Run, Stored,
    delivery::Settlement,
    position::Span,
    record::flags,
    store::{Fetched, Reader},
};

#[derive(Clone, Copy)]
pub(crate) struct RunLimits {
    pub max_messages: u64,
    /// A run has at least one message, even if it is larger than this.
    pub max_bytes: usize,
    /// A message that is larger than this waits.
    pub largest_bytes: usize,
}

impl RunLimits {
    pub const ONE: Self =
        Self { max_messages: 1, max_bytes: usize::MAX, largest_bytes: usize::MAX };
}

pub(crate) enum Taken {
    Run(Run),
    Nothing,
    /// What comes next has not reached this shard yet.
    Stalled,
    /// What comes next is larger than the limit.
    TooLarge,
    /// What comes next is being read from the disk.
    Reading,
    /// The rest of a whole group is gone.
    Interrupted,
}

impl Consumer {
    pub fn take(&mut self, log: &mut Reader, limits: RunLimits, settles: &mut Settles) -> Taken {
        let RunLimits { max_messages, max_bytes, largest_bytes } = limits;
        let (mut index, mut stalled) = (0, Vec::new());
        while let Some(&parcel) = self.inbox.get(index).filter(|_| !self.is_interrupted) {
            let lease = self.leases.get(&parcel.lease);
            let is_midway = lease.is_some_and(|lease| lease.is_begun);
            let room = max_messages.min(self.room(parcel.lease));
            if room == 0
                || (parcel.is_ordered || parcel.is_suspect) && index > 0
                || lease.is_some_and(|lease| lease.is_unverified)
            {
                break;
            }
            if self.too_large.is_some_and(|(at, size_bytes)| {
                at == parcel.span.first() && size_bytes > largest_bytes
            }) {
                return Taken::TooLarge;
            }
            let is_stalled = stalled.contains(&parcel.span.origin);
            match if is_stalled { Fetched::Later } else { log.fetch(parcel.span.first()) } {
                Fetched::Later => {
                    stalled.extend((!is_stalled).then_some(parcel.span.origin));
                    // Nothing that is here can have been published after what has yet to come. That
                    // does not hold for what was here, and is being repaired.
                    let is_damaged = parcel.span.start < log.end(parcel.span.origin);
                    index = if parcel.is_ordered || is_damaged { break } else { index + 1 };
                }
                Fetched::Reading => return Taken::Reading,
                _ if !is_midway && !self.warm_pieces(parcel.lease, log) => return Taken::Reading,
                // A group is acked as one, so this one was, under another home.
                _ if !is_midway && self.has_collected_piece(parcel.lease, log) => {
                    self.end_lease(parcel.lease, Settlement::ACK, settles);
                }
                Fetched::Gone(_) if parcel.lease != 0 => {
                    self.end_lease(parcel.lease, Settlement::ACK, settles);
                    if is_midway {
                        self.is_interrupted = true;
                        return Taken::Interrupted;
                    }
                }
                Fetched::Gone(gone) => {
                    let claim = self.claim(index, gone.len());
                    self.received -= claim.len();
                    self.settle(claim, Settlement::ACK, settles);
                }
                Fetched::Here(stored)
                    if stored.batch.record(stored.index).len() > largest_bytes =>
                {
                    self.too_large =
                        Some((stored.position(), stored.batch.record(stored.index).len()));
                    return Taken::TooLarge;
                }
                Fetched::Here(stored) => {
                    let most = if parcel.is_suspect { 1 } else { parcel.span.len().min(room) };
                    let claim = self.claim(index, fitting(&stored, most, max_bytes));
                    return Taken::Run(self.hand_over(parcel, claim, stored, settles));
                }
            }
        }
        if stalled.is_empty() { Taken::Nothing } else { Taken::Stalled }
    }

    fn hand_over(
        &mut self,
        parcel: Parcel,
        claim: Claim,
        stored: Stored,
        settles: &mut Settles,
    ) -> Run {
        if claim.lease == 0
            && !self.options.browses
            && stored.batch.header().flags & flags::GROUPS != 0
        {
            let messages = stored.messages(claim.span());
            for (position, piece) in messages.filter_map(|(at, it)| Some((at, it.piece?))) {
                self.open_groups.note(&piece, position, parcel.group_goes_on, parcel.group_sent);
            }
        }
        if self.options.browses {
            self.note_shown(claim.span());
        }
        if self.options.no_ack {
            self.settle(claim, Settlement::ACK, settles);
        } else if claim.lease == 0 && !self.options.browses {
            self.held.insert(claim.span());
        }
        let Parcel { redelivered, returns, kept, is_suspect, .. } = parcel;
        let records = stored.index..stored.index + claim.len() as usize;
        Run { batch: stored.batch, records, claim, redelivered, returns, kept, is_suspect }
    }

    /// Forgetting costs only that a browser may see a message twice, after a change of home.
    fn note_shown(&mut self, span: Span) {
        const MOST_BYTES: u64 = 64 << 10;
        if self.shown.memory_bytes() > MOST_BYTES {
            self.shown = Default::default();
        }
        self.shown.insert(span);
    }

    /// The pieces of a group that lie where this shard has collected something.
    fn doubtful_pieces(&self, lease: u64, log: &Reader) -> Vec<Span> {
        let pieces = self.leases.get(&lease).into_iter().flat_map(|lease| &lease.pieces);
        pieces
            .map(|&span| Span { end: span.end.min(log.collected_end(span.origin)), ..span })
            .filter(|span| span.len() > 0)
            .collect()
    }

    fn warm_pieces(&self, lease: u64, log: &mut Reader) -> bool {
        lease == 0 || log.warm(self.doubtful_pieces(lease, log))
    }

    fn has_collected_piece(&self, lease: u64, log: &mut Reader) -> bool {
        lease != 0
            && log.blocking(|log| {
                let mut pieces =
                    self.doubtful_pieces(lease, log).into_iter().flat_map(Span::positions);
                pieces.any(|piece| matches!(log.fetch(piece), Fetched::Gone(_)))
            })
    }

    /// A whole group comes from the home at once, so prefetch is kept here.
    fn room(&self, lease: u64) -> u64 {
        let staged = self.leases.get(&lease).map_or(0, |lease| lease.staged.len());
        match self.options.prefetch {
            0 => u64::MAX,
            prefetch => (u64::from(prefetch) + staged).saturating_sub(self.unsettled),
        }
    }

    fn claim(&mut self, index: usize, count: u64) -> Claim {
        let parcel = &mut self.inbox[index];
        let Span { origin, start, end } = parcel.span.take(count);
        let claim = Claim { origin, start, end, lease: parcel.lease };
        parcel.span.start = end;
        if parcel.span.len() == 0 {
            self.inbox.remove(index);
        }
        if let Some(lease) = self.leases.get_mut(&claim.lease) {
            lease.is_begun = true;
        }
        self.inbox_len -= claim.len();
        self.unsettled += claim.len();
        claim
    }
}

/// How many messages from `stored` on make a run: at least one.
fn fitting(stored: &Stored, max_messages: u64, max_bytes: usize) -> u64 {
    let count = stored.reach().len().min(max_messages);
    if stored.batch.bytes().len() <= max_bytes {
        return count;
    }
    let mut size_bytes = 0;
    let fits = |index: &usize| {
        size_bytes += stored.batch.record(*index).len();
        size_bytes <= max_bytes
    };
    (stored.index..stored.index + count as usize).take_while(fits).count().max(1) as u64
}
