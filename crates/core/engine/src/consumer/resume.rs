//! Going on with a new home, or with the old one after a break, so that the client sees no change.

use topicmesh_proto::peer::{Answer, Attach};

use super::{Consumer, State, settle::pieces};

impl Consumer {
    /// The home is out of reach, and may send to others what has not been taken. Single messages
    /// can be flagged for that. A whole group must wait for a home to say whose it is.
    pub fn orphaned(&mut self) {
        let singles = self.inbox.iter_mut().filter(|parcel| parcel.lease == 0);
        singles.for_each(|parcel| parcel.redelivered = true);
        self.leases.values_mut().for_each(|lease| lease.is_unverified = true);
    }

    /// Starts afresh with a home, which sends again whatever was not taken, but for the rest of a
    /// whole group.
    pub fn attach(&mut self, id: u64) -> Attach {
        self.leases.retain(|_, lease| lease.is_begun);
        self.leases.values_mut().for_each(|lease| lease.is_unverified = true);
        // Groups are taken one after the other, so only the latest can have pieces left.
        let midway = self.leases.keys().next_back().copied();
        self.drop_parcels(|parcel| Some(parcel.lease) != midway);
        self.promised = 0;
        // With a TTL of 0, a message that finds the home without this credit is dropped.
        let credit = if matches!(self.state, State::Attaching(_)) { self.take_credit() } else { 0 };
        Attach {
            credit,
            consumer: id,
            exclusive: self.options.exclusive,
            priority: self.options.priority,
            rank: self.rank,
            selector: self.options.selector.clone(),
            browses: self.options.browses,
            shown: self.shown.to_proto(),
            holding: self.held.spans().map(Into::into).collect(),
            groups: self.leases.values().map(|lease| pieces(&lease.pieces)).collect(),
            open_groups: self.open_groups.to_proto(),
        }
    }

    /// Takes the answer to an attach, and gives whether that has cost it a group that it had begun.
    pub fn attached(&mut self, answer: &Answer) -> bool {
        self.rank = answer.rank;
        if answer.groups_kept {
            self.leases.values_mut().for_each(|lease| lease.is_unverified = false);
            return false;
        }
        // The home is not told, since it may have given them to another consumer on this shard.
        let lost = self.leases.extract_if(.., |_, lease| lease.is_unverified && lease.is_begun);
        let lost: Vec<_> = lost.map(|(id, _)| id).collect();
        self.drop_parcels(|parcel| lost.contains(&parcel.lease));
        self.is_interrupted |= !lost.is_empty();
        !lost.is_empty()
    }
}
