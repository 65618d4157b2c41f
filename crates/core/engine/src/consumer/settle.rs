//! How a consumer lets go of messages: one by one, by leaving in good order, or by crashing.

use topicmesh_proto::peer::{self, Pieces, Settle};

use super::{Consumer, Parcel, State};
use crate::{
    Claim, Outcome,
    delivery::Settlement,
    position::{PositionSet, Span},
};

/// What the home has yet to be told.
#[derive(Debug, Default)]
pub(crate) struct Settles {
    pub list: Vec<Settle>,
    pub forgiven: Vec<peer::Span>,
    /// The whole groups that `list` returns or rejects, in case it goes to a new home.
    pub groups: Vec<Pieces>,
}

impl Settles {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.forgiven.is_empty()
    }

    pub fn push(&mut self, span: Span, how: Settlement) {
        if let Some(last) = self.list.last_mut().filter(|last| Settlement::of(last) == how)
            && let Some(last) =
                last.span.as_mut().filter(|last| Span::from(**last).past() == span.first())
        {
            last.end = span.end;
        } else {
            self.list.push(how.to_proto(span));
        }
    }
}

pub(super) fn pieces(spans: &[Span]) -> Pieces {
    Pieces { spans: spans.iter().map(|&span| span.into()).collect() }
}

impl Consumer {
    pub fn stage(&mut self, claim: Claim) {
        if let Some(lease) = self.leases.get_mut(&claim.lease) {
            lease.staged.insert(claim.span());
        }
    }

    #[inline]
    pub fn settle(&mut self, claim: Claim, mut how: Settlement, settles: &mut Settles) {
        match how {
            // Libraries return what arrives after a cancel, which no application has seen.
            Settlement::Outcome(Outcome::Requeue | Outcome::Release) => match self.state {
                State::Cancelled => how = Settlement::GivenBack,
                State::Getter => {}
                _ => self.note_return(claim),
            },
            Settlement::Outcome(_) => self.later_returns = None,
            _ => {}
        }
        self.unsettled = self.unsettled.saturating_sub(claim.len());
        if claim.lease == 0 {
            self.held.remove(claim.span());
            settles.push(claim.span(), how);
            if how == Settlement::ACK {
                self.open_groups.acked(claim.span());
            }
        } else if let Some(lease) = self.leases.get_mut(&claim.lease) {
            lease.staged.remove(claim.span());
            lease.unacked = lease.unacked.saturating_sub(claim.len());
            if how != Settlement::ACK || lease.unacked == 0 {
                self.end_lease(claim.lease, how, settles);
            }
        }
    }

    /// Libraries also return all that they have prefetched just before they cancel. If that turns
    /// out to be so, only the first of these returns can have been the application's own.
    fn note_return(&mut self, claim: Claim) {
        let is_first = self.later_returns.is_none();
        let later = self.later_returns.get_or_insert_default();
        match self.leases.get(&claim.lease) {
            Some(_) if is_first => {}
            Some(lease) => lease.pieces.iter().for_each(|&span| _ = later.insert(span)),
            None if claim.lease != 0 => {}
            None => _ = later.insert(claim.slice(is_first.into()..claim.len()).span()),
        }
    }

    pub(super) fn end_lease(&mut self, id: u64, how: Settlement, settles: &mut Settles) {
        let Some(lease) = self.leases.remove(&id) else { return };
        lease.pieces.iter().for_each(|&span| settles.push(span, how));
        if !matches!(how, Settlement::ACK | Settlement::Unsent) {
            settles.groups.push(pieces(&lease.pieces));
        }
        if lease.unacked > 0 {
            self.drop_parcels(|parcel| parcel.lease == id);
        }
    }

    /// Stops in good order. Gives back what was not taken, and a group that was taken in part.
    pub fn cancel(&mut self, settles: &mut Settles) {
        let forgiven = self.later_returns.take().unwrap_or_default();
        settles.forgiven.extend(forgiven.spans().map(peer::Span::from));
        self.state = State::Cancelled;
        while let Some(&Parcel { span, lease, .. }) = self.inbox.front() {
            match self.leases.get(&lease).map(|lease| lease.is_begun) {
                Some(true) => self.end_lease(lease, Settlement::GivenBack, settles),
                Some(false) => self.end_lease(lease, Settlement::Unsent, settles),
                None => {
                    self.inbox.pop_front();
                    self.inbox_len -= span.len();
                    settles.push(span, Settlement::Unsent);
                }
            }
        }
    }

    /// Leaves in good order, which counts against no message.
    pub fn release(mut self, settles: &mut Settles) {
        self.cancel(settles);
        self.give_up_all(|_| Settlement::GivenBack, settles);
    }

    /// For a client that is gone without a word. That counts against the `suspect`, or against a
    /// message that the client held alone.
    pub fn abandon(mut self, suspect: Option<Claim>, is_alone: bool, settles: &mut Settles) {
        let blame = Settlement::Outcome(Outcome::Requeue);
        match suspect {
            Some(claim @ Claim { lease: 0, .. }) => {
                self.held.remove(claim.span());
                settles.push(claim.span(), blame);
            }
            Some(Claim { lease, .. }) => self.end_lease(lease, blame, settles),
            None => {}
        }
        let how = if is_alone { blame } else { Settlement::Suspected };
        self.give_up_all(|was_taken| if was_taken { how } else { Settlement::Unsent }, settles);
    }

    fn give_up_all(mut self, how: impl Fn(bool) -> Settlement, settles: &mut Settles) {
        let untaken = self.inbox.drain(..).filter(|parcel| parcel.lease == 0);
        let untaken: PositionSet = untaken.map(|parcel| parcel.span).collect();
        untaken.spans().for_each(|span| settles.push(span, how(false)));
        self.held.spans().for_each(|span| settles.push(span, how(true)));
        while let Some((&id, lease)) = self.leases.first_key_value() {
            self.end_lease(id, how(lease.is_begun), settles);
        }
    }
}
