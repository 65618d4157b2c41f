//! The home's part in a `queue.delete` with `if-empty` or `if-unused`: a count that can be trusted,
//! since it is taken after a roll call.

use topicmesh_proto::peer::{Answer, Ask, Count, ask};

use super::residents::Residents;
use crate::{
    QueueId,
    base::Base,
    cluster::{Asker, Need, Roll, Ticket},
    subscriptions::Listing,
    topology::queues::rows_against_deletion,
};

/// A shard that will delete a queue if its home's count allows it.
pub(super) struct Deleter {
    asker: Asker,
    id: u64,
    queue: QueueId,
    need: Need,
}

/// Those that wait for a roll call here.
#[derive(Default)]
pub(super) struct Deleters(Vec<(Ticket, Deleter)>);

impl Deleter {
    pub fn of(from: u32, ask: &Ask, base: &Base) -> Option<Self> {
        let need = match ask.kind {
            Some(ask::Kind::Count(Count { if_empty: true, .. })) => Need::EveryCopy,
            Some(ask::Kind::Count(Count { if_unused: true, .. })) => Need::Majority,
            _ => return None,
        };
        Some(Self {
            asker: base.cluster.peers().asker(from),
            id: ask.id,
            queue: QueueId(ask.queue),
            need,
        })
    }

    /// Without counts it is refused, and asks again.
    fn answer(&self, counts: Option<Answer>, base: &mut Base) {
        let answer =
            Answer { id: self.id, refused: counts.is_none(), ..counts.unwrap_or_default() };
        base.cluster.peers().answer(self.asker, answer, &mut base.outbox);
    }
}

impl Deleters {
    pub fn hear(&mut self, deleter: Deleter, residents: &Residents, base: &mut Base) {
        match residents.get(deleter.queue).and_then(|_| base.cluster.call_roll(deleter.need)) {
            Some(ticket) => self.0.push((ticket, deleter)),
            None => deleter.answer(None, base),
        }
    }

    pub fn end_roll_call(
        &mut self,
        roll: &Roll,
        residents: &mut Residents,
        listing: &Listing,
        base: &mut Base,
    ) {
        for (_, deleter) in self.0.extract_if(.., |(ticket, _)| roll.is_for(*ticket)) {
            let is_sure = roll.attendance.as_ref().is_some_and(|attendance| {
                attendance.meets(deleter.need)
                    && !listing.is_claimed_by_absent(deleter.queue, attendance, base)
            });
            let counts = is_sure.then(|| final_counts(deleter.queue, residents, base)).flatten();
            deleter.answer(counts, base);
        }
    }
}

/// `None` while the queue has work to do, or messages that are on their way to be dead letters.
fn final_counts(id: QueueId, residents: &mut Residents, base: &mut Base) -> Option<Answer> {
    residents.touch(id)?;
    let is_up_to_date = residents.catch_up(id, base);
    residents.get(id).filter(|queue| is_up_to_date && !queue.has_dying()).map(|queue| Answer {
        messages: queue.waiting(),
        consumers: queue.consumers(),
        dead_letters: rows_against_deletion(id, base),
        ..Answer::default()
    })
}
