//! Handing what one part has to tell on to the parts that must know it.

use topicmesh_proto::peer::{Answer, Ask, Deliver, Edit, peer_message::Kind};

use super::Shard;
use crate::{
    Effect, OpenError, Position, ask::AskId, cluster, homes::Awaited, store, tables::Change,
    topology::edits,
};

impl Shard {
    /// Goes on until no part has anything left to tell. Local mail comes last, so that it finds the
    /// queues as the log has left them.
    pub(super) fn hand_on(&mut self) {
        loop {
            if let Some(event) = self.base.store.poll_event(!self.homes.is_empty()) {
                self.follow_store(event);
            } else if let Some(event) = self.base.cluster.poll_event() {
                self.follow_cluster(event);
            } else if let Some(mail) = self.base.outbox.poll_local_mail() {
                let me = self.base.config.ordinal;
                match mail {
                    Kind::Ask(ask) => self.hear_ask(me, ask),
                    Kind::Answer(answer) => self.hear_answer(me, answer),
                    Kind::Deliver(deliver) => self.hear_delivery(me, &deliver),
                    Kind::Edit(edit) => self.hear_edit(me, edit),
                    Kind::EditReply(reply) => self.base.cluster.hear_edit_reply(reply),
                    other => unreachable!("a shard has sent itself {other:?}"),
                }
            } else {
                return self.base.cluster.end_edits(self.base.store.tables().topology);
            }
        }
    }

    pub(super) fn hear_ask(&mut self, from: u32, ask: Ask) {
        // What the consumers of a shard that is out of the view do no longer counts.
        if self.base.cluster.membership().admits(from) {
            self.homes.hear_ask(from, ask, &mut self.base);
        }
    }

    pub(super) fn hear_edit(&mut self, from: u32, edit: Edit) {
        edits::hear(from, edit, &mut self.base);
        self.requests.wake();
    }

    pub(super) fn hear_delivery(&mut self, from: u32, deliver: &Deliver) {
        self.consumers.hear_delivery(from, deliver, &mut self.base.outbox);
    }

    pub(super) fn hear_answer(&mut self, from: u32, answer: Answer) {
        let outbox = &mut self.base.outbox;
        match AskId::from_proto(answer.id) {
            Some(AskId::Attach(id)) => {
                self.consumers.hear_attached(id, from, &answer, outbox);
                self.requests.wake();
            }
            Some(AskId::Verdict(number)) => {
                self.publishers.hear_verdict(number, answer.refused, outbox)
            }
            Some(AskId::Request(number)) => self.requests.hear_answer(number, answer),
            None => tracing::error!(from, id = answer.id, "a peer has answered what was not asked"),
        }
    }

    #[inline]
    fn follow_store(&mut self, event: store::Event) {
        let base = &mut self.base;
        match event {
            store::Event::Routed { queue, span, header } => {
                self.homes.arrive(queue, span, &header);
            }
            // A queue that was kept only for its dead letters must not go as soon as they are redriven.
            store::Event::Targeted(queue) => self.homes.note_use(queue, true, base.now),
            store::Event::Replaced(values) => self.homes.follow_values(&values, base),
            store::Event::Changed(record, change) => self.follow_change(record, &change),
            store::Event::Awaited(origin) => base.cluster.peers_mut().owe_status_to(origin),
            store::Event::Unknown(record) => {
                base.outbox.push(Effect::Halt { reason: OpenError::Unknown(record).to_string() })
            }
            store::Event::DiskChanged => {
                base.cluster.peers_mut().owe_status();
                self.homes.signal(Awaited::Room);
            }
        }
    }

    fn follow_change(&mut self, record: Position, change: &Change) {
        let base = &mut self.base;
        self.homes.follow(record, change, base);
        self.subscriptions.follow(change);
        match *change {
            Change::Moved(ref queues) => {
                for &queue in queues {
                    let is_here = base.queue(queue).is_some_and(|it| base.cluster.is_home_of(it));
                    base.outbox.count().takeovers += u64::from(is_here);
                    self.consumers.follow_home(queue, &mut base.read_only());
                }
                self.requests.nudge();
            }
            Change::Ruled(ref queues) => {
                for &queue in queues {
                    self.consumers.follow_timeout(queue, base.consumer_timeout_ms(queue), base.now);
                }
            }
            Change::Replay(queue) => self.consumers.follow_replay(queue),
            Change::Deleted(queue) => {
                self.consumers.forget_queue(queue, &mut base.outbox);
                self.requests.forget_queue(queue);
            }
            _ => {}
        }
    }

    fn follow_cluster(&mut self, event: cluster::Event) {
        match event {
            cluster::Event::PeerLost(ordinal) => self.homes.cut_off(ordinal, self.base.now),
            cluster::Event::PeerMissed(ordinal) => self.homes.miss(ordinal, &self.base),
            cluster::Event::ReachChanged => {
                self.consumers.follow_homes(&mut self.base.read_only());
                self.subscriptions.follow_reach();
                self.requests.nudge();
            }
            cluster::Event::Installed => {
                self.base.outbox.count().view_changes += 1;
                if self.base.tables().lineage != self.base.cluster.membership().view().lineage {
                    self.subscriptions.forget_deletions();
                }
                self.subscriptions.hurry();
                self.requests.nudge();
            }
            cluster::Event::Expelled => self.leave_view(),
            cluster::Event::DiskChanged => self.homes.signal(Awaited::Room),
            cluster::Event::CopiesChanged => self.homes.signal(Awaited::Copies),
        }
    }
}
