//! Taking publishes, refusing them, and making publishers wait.

mod give_way;
mod verdicts;

use self::{give_way::GiveWay, verdicts::Verdicts};
use crate::{
    Blocked, ClientId, Message, Published, Receipt, Refusal, RefusalKind, base::Base,
    consumers::Consumers, outbox::Outbox, tables::Tables, topology::exchanges::no_exchange,
};

/// Shorter congestion is flow control, and not worth telling clients of.
const BLOCKED_AFTER_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Publishers {
    verdicts: Verdicts,
    give_way: GiveWay,
}

impl Publishers {
    /// Adds a message to the open batch. Asks for verdicts go by way of `consumers`, so that they
    /// follow the acks that may make room.
    #[inline]
    pub fn publish(
        &mut self,
        client: ClientId,
        message: &Message<'_>,
        mandatory: bool,
        consumers: &mut Consumers,
        base: &mut Base,
    ) -> Result<Published, Refusal> {
        check(message, base)?;
        let (mut only, delayed);
        let message = if base.tables().exchanges.any_delays() {
            only = Vec::new();
            delayed = base.store.delay_by_header(message, &mut only)?;
            &delayed
        } else {
            message
        };
        count(message, &mut base.outbox);
        let position = base.store.next_position();
        let mut published = Published {
            receipt: Receipt(position.offset),
            unroutable: false,
            awaits_verdict: false,
        };
        if !(mandatory || base.tables().queues.any_refuses()) {
            base.store.publish(message);
            return Ok(published);
        }
        let destinations = base.store.publish_routed(message);
        published.unroutable = mandatory && destinations.queues.is_empty();
        let refusing = destinations.refusing.to_vec();
        published.awaits_verdict = !refusing.is_empty();
        for queue in refusing {
            self.verdicts.ask(queue, position, client, consumers, base);
        }
        Ok(published)
    }

    pub fn hear_verdict(&mut self, number: u64, is_refused: bool, outbox: &mut Outbox) {
        self.verdicts.hear(number, is_refused, outbox);
    }

    /// The clients are gone.
    pub fn forget_all(&mut self) {
        self.verdicts = Verdicts::default();
    }

    pub fn expire_verdicts(&mut self, base: &mut Base) {
        self.verdicts.expire(base);
    }

    /// Drops the dead letters that would soon block publishers, and may give way.
    pub fn bound_dead_letters(&mut self, base: &mut Base) {
        self.give_way.bound(base);
    }

    /// Whether publishers must wait, if only for a moment.
    #[inline]
    pub fn is_congested(&self, base: &Base) -> bool {
        base.store.is_writer_behind()
            || base.store.confirms().waiting_bytes()
                > base.config.unconfirmed_bytes(base.cluster.membership().view().members.len())
            || base.full_disk().is_some()
            || self.give_way.blocks(base)
            || backlogs_fill_memory(base)
    }

    /// Congestion that will last, and that publishers should be told of.
    pub fn blocked(&self, base: &Base) -> Option<Blocked> {
        let stuck_since_ms = base.store.confirms().stuck_since_ms();
        let is_stuck = stuck_since_ms.is_some_and(|ms| base.now.steady_ms > ms + BLOCKED_AFTER_MS);
        match base.full_disk().filter(|_| !base.store.can_yield()) {
            Some(ordinal) => Some(Blocked::Disk { ordinal }),
            None if self.give_way.blocks(base) => Some(Blocked::DeadLetters),
            None if backlogs_fill_memory(base) => Some(Blocked::Memory),
            None => (is_stuck && self.is_congested(base)).then_some(Blocked::Unconfirmed),
        }
    }
}

/// Backlogs get what the tables leave, and at least a quarter as much as those may have, so that
/// consuming always ends the block.
#[inline]
fn backlogs_fill_memory(base: &Base) -> bool {
    let backlog_bytes = base.tables().checkpoints.backlog_bytes();
    backlog_bytes > base.config.table_bytes / 4 && backlog_bytes > base.table_room_bytes()
}

/// Whether the message may be published.
#[inline]
pub(crate) fn check(message: &Message<'_>, base: &Base) -> Result<(), Refusal> {
    base.cluster.check_serving()?;
    let tables = base.tables();
    if !tables.vhosts.contains(message.vhost)
        || tables.exchanges.get(message.vhost, message.exchange).is_none_or(|it| it.internal)
    {
        return Err(refuse_exchange(message, tables));
    }
    let has_room = |key| {
        let own_bytes = base.config.key_bytes.saturating_sub(tables.last_values.memory_bytes());
        tables.last_values.of(message.vhost).fits(key, own_bytes.min(base.table_room_bytes()))
    };
    if message.last_value.is_some_and(|value| !has_room(value.key)) {
        return Err(RefusalKind::PreconditionFailed.because(
            "the last-value cache has no room for another key; remove some, or raise the shards' memory limit",
        ));
    }
    Ok(())
}

#[cold]
fn refuse_exchange(message: &Message<'_>, tables: &Tables) -> Refusal {
    let name = String::from_utf8_lossy(message.exchange);
    match tables.vhosts.get(message.vhost) {
        None => RefusalKind::NotFound.because("the vhost was deleted"),
        Some(vhost) if tables.exchanges.get(vhost.id, message.exchange).is_none() => {
            no_exchange(vhost, &name)
        }
        Some(vhost) => RefusalKind::AccessRefused
            .because(format!("cannot publish to internal exchange '{name}' in {vhost}")),
    }
}

#[inline]
pub(crate) fn count(message: &Message<'_>, outbox: &mut Outbox) {
    let counters = outbox.count();
    counters.published += 1;
    counters.published_bytes += message.body.len() as u64;
}
