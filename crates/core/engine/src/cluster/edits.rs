//! Asking the leader for changes of topology, which only it writes.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use topicmesh_proto::peer::{Edit, EditReply, edit, peer_message::Kind};

use super::{Cluster, Way};
use crate::outbox::Outbox;

/// The edits that are under way, by id.
#[derive(Default)]
pub(super) struct Edits {
    open: BTreeMap<u64, Open>,
    last: u64,
    /// All of them went this way.
    leader: Option<Way>,
}

struct Open {
    ticket: Ticket,
    reply: Option<EditReply>,
}

/// Tells what came of an edit, once this shard's tables show it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ticket(Arc<OnceLock<Edited>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edited {
    /// It is in force from this change of topology on.
    Done(u64),
    /// The tables were no longer as the asker had seen them, or the leader could not write.
    Refused,
    /// The leader went out of reach, and may or may not have made it.
    Unknown,
}

impl Ticket {
    pub fn outcome(&self) -> Option<Edited> {
        self.0.get().copied()
    }
}

impl Edits {
    pub fn last(&self) -> u64 {
        self.last
    }

    /// Whether this edit and all before it have an outcome.
    pub fn are_over(&self, id: u64) -> bool {
        self.open.first_key_value().is_none_or(|(&first, _)| id < first)
    }
}

impl Cluster {
    /// `None` while the leader is out of reach.
    pub fn edit(&mut self, kind: edit::Kind, outbox: &mut Outbox) -> Option<Ticket> {
        self.follow_leader();
        let (leader, id, ticket) = (self.edits.leader?, outbox.next_id(), Ticket::default());
        outbox.send(leader.ordinal, Kind::Edit(Edit { id, kind: Some(kind) }));
        self.edits.open.insert(id, Open { ticket: ticket.clone(), reply: None });
        self.edits.last = id;
        Some(ticket)
    }

    pub fn hear_edit_reply(&mut self, reply: EditReply) {
        self.edits.open.entry(reply.id).and_modify(|open| open.reply = Some(reply));
    }

    /// Ends the edits that tables with this `topology` show.
    pub fn end_edits(&mut self, topology: u64) {
        while let Some(entry) = self.edits.open.first_entry()
            && let Some(reply) = entry.get().reply.filter(|reply| reply.topology <= topology)
        {
            let outcome = if reply.done { Edited::Done(reply.topology) } else { Edited::Refused };
            entry.remove().ticket.0.get_or_init(|| outcome);
        }
        self.follow_leader();
    }

    /// Has the peers told of their probes from before which no edit is under way.
    pub(super) fn flush_probes(&mut self) {
        for peer in self.peers.all.values_mut() {
            while peer.flushed < peer.status.probe {
                let latest = (peer.status.probe, self.edits.last);
                let (probe, last_edit) = *peer.flushing.get_or_insert(latest);
                if !self.edits.are_over(last_edit) {
                    break;
                }
                (peer.flushed, peer.flushing, peer.status_due_ms) = (probe, None, 0);
            }
        }
    }

    fn follow_leader(&mut self) {
        let membership = self.membership();
        let leader = membership.all().find(|member| member.ordinal == membership.view().leader);
        let way = leader.filter(|_| membership.is_member()).and_then(|it| self.way_to(it));
        if std::mem::replace(&mut self.edits.leader, way) != way {
            for open in std::mem::take(&mut self.edits.open).into_values() {
                open.ticket.0.get_or_init(|| Edited::Unknown);
            }
        }
    }
}
