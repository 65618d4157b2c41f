//! Publishes with confirms. It publishes a message twice only where that has an id, so any other
//! duplicate is the broker's.

use std::collections::VecDeque;

use topicmesh_engine::{Due, LastValueKey, Message, Piece, Receipt};

use super::{Client, Then, Visit};
use crate::{
    Plan, Violation,
    checks::{Ledger, Part, Sent, Topic, body},
};

const WINDOW: usize = 64;

pub(super) struct Publisher {
    pace: f32,
    max_body_bytes: usize,
    topics: Vec<Topic>,
    unconfirmed: VecDeque<(Receipt, u64)>,
    /// Messages with an id, to be sent again.
    retries: VecDeque<u64>,
    /// It must get one more message confirmed after the faults, to show that it can.
    has_said_goodbye: bool,
}

impl Publisher {
    pub fn new(plan: &Plan) -> Self {
        let mut topics =
            vec![Topic::Orders, Topic::Events, Topic::Pieces, Topic::Timed, Topic::Retried];
        topics.extend(plan.config.last_value.map(|_| Topic::Prices));
        Self {
            pace: plan.pace,
            max_body_bytes: plan.max_body_bytes,
            topics,
            unconfirmed: VecDeque::new(),
            retries: VecDeque::new(),
            has_said_goodbye: false,
        }
    }

    fn publish_some(&mut self, count: usize, visit: &mut Visit<'_>) {
        for _ in 0..count {
            let topic = self.topics[visit.random.usize(..self.topics.len())];
            let groups = &mut visit.ledger.groups;
            let piece = (topic == Topic::Pieces).then(|| groups.next_piece(visit.random));
            self.publish(topic, piece, visit);
        }
        // Few, and all of a group at once, since each takes up a consumer until it has ended.
        if visit.whim(10) {
            for piece in visit.ledger.groups.next_group(visit.random) {
                self.publish(Topic::Jobs, Some(piece), visit);
            }
        }
    }

    fn publish(&mut self, topic: Topic, piece: Option<Part>, visit: &mut Visit<'_>) {
        let key =
            (topic == Topic::Prices).then(|| (visit.random.u8(..12), visit.random.u8(..10) > 0));
        let published = visit.ledger.tick();
        let delay_ms = if topic == Topic::Timed && visit.random.u8(..4) > 0 {
            visit.random.u64(..4000)
        } else {
            0
        };
        let id = visit.ledger.publish(Sent {
            channel: visit.id,
            topic,
            piece,
            key,
            is_from_outside: !visit.ledger.views.has(visit.shard.config().ordinal),
            published_ms: visit.now_ms,
            delay_ms,
            opened: visit.opened,
            published,
            confirmed: None,
            unconfirmed_copies: 1,
        });
        self.send(id, visit);
    }

    fn send(&mut self, id: u64, visit: &mut Visit<'_>) {
        let Sent { topic, piece, key, delay_ms, .. } = visit.ledger.sent(id);
        let properties = if topic == Topic::Retried { id.to_string() } else { String::new() };
        let (group, key_name) =
            (piece.map_or(0, |piece| piece.group).to_be_bytes(), [key.map_or(0, |(key, _)| key)]);
        let message = Message {
            exchange: topic.exchange().as_bytes(),
            routing_key: topic.key().as_bytes(),
            priority: visit.random.u8(..3),
            piece: piece.map(|piece| Piece {
                group: &group,
                sequence: Some(piece.sequence),
                size: Some(piece.size),
                last: false,
            }),
            last_value: key.map(|(_, retain)| LastValueKey { key: &key_name, retain }),
            delay: (delay_ms > 0).then(|| Due::AfterMs(delay_ms).into()),
            properties: properties.as_bytes(),
            body: &body(id, visit.random.usize(..self.max_body_bytes)),
            ..Message::default()
        };
        let published =
            visit.shard.publish(visit.id, &message, false).expect("the shard is serving");
        tracing::trace!(id, offset = published.receipt.0, ?topic, ?piece, ?key, "published");
        self.unconfirmed.push_back((published.receipt, id));
    }
}

impl Client for Publisher {
    fn act(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation> {
        let confirmed = visit.shard.confirmed();
        while let Some((_, id)) = self.unconfirmed.pop_front_if(|(receipt, _)| *receipt < confirmed)
        {
            visit.ledger.confirm(id, visit.now_ms)?;
            // As if the confirm had been lost.
            if visit.ledger.sent(id).topic == Topic::Retried && visit.whim(5) {
                self.retries.push_back(id);
            }
        }
        while visit.may_publish()
            && let Some(id) = self.retries.pop_front()
        {
            visit.ledger.retry(id, visit.shard.config().ordinal, visit.now_ms);
            self.send(id, visit);
        }
        let count = match visit.is_ending {
            true => usize::from(!self.has_said_goodbye),
            false => usize::from(visit.random.f32() < self.pace) * visit.random.usize(1..6),
        };
        if count > 0 && !visit.may_publish() {
            visit.ledger.tally.count("blocked publishes", visit.shard.blocked().is_some().into());
        } else if count > 0 && self.unconfirmed.len() < WINDOW {
            self.publish_some(count, visit);
            self.has_said_goodbye = visit.is_ending;
        }
        Ok(if self.unconfirmed.is_empty() && visit.whim(300) { Then::Leave } else { Then::Stay })
    }

    fn reset(&mut self, ledger: &mut Ledger) {
        let unconfirmed = self.unconfirmed.iter().map(|&(_, id)| id);
        self.retries.extend(unconfirmed.filter(|&id| ledger.sent(id).topic == Topic::Retried));
        self.has_said_goodbye &= self.unconfirmed.is_empty();
        self.unconfirmed.clear();
    }

    fn unfinished(&self) -> Option<String> {
        (!self.has_said_goodbye || !self.unconfirmed.is_empty() || !self.retries.is_empty())
            .then(|| "a publisher gets no confirm".into())
    }
}
