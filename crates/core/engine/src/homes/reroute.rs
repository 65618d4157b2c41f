//! Routing again what has already been applied, and what a message gains by bindings that were not
//! known the first time.

use topicmesh_log::{Batch, Lookup};

use crate::{
    Dialect, Message, Position, QueueId,
    position::Vector,
    router::{EdgeId, Query, Routes},
    store::Reader,
    tables::Tables,
};

pub(super) struct Rerouter<'a> {
    pub tables: &'a Tables,
    dialect: &'a dyn Dialect,
    now: Routes,
    before: Routes,
    unended: Routes,
}

pub(super) struct Gain {
    pub queue: QueueId,
    /// The queue may have had it through a binding whose end it heard of late.
    pub may_repeat: bool,
}

impl<'a> Rerouter<'a> {
    pub fn new(tables: &'a Tables, dialect: &'a dyn Dialect) -> Self {
        Self {
            tables,
            dialect,
            now: Routes::default(),
            before: Routes::default(),
            unended: Routes::default(),
        }
    }

    /// The queues that a message reaches, less those that it surely reached when only the records
    /// in `routed` were known. With `late`, only that binding is added. Each later one has its own
    /// rescan.
    pub fn gains(
        &mut self,
        message: &Message<'_>,
        position: Position,
        routed: Option<&Vector>,
        late: Option<EdgeId>,
    ) -> impl Iterator<Item = Gain> {
        let Self { tables, dialect, now, before, unended } = self;
        let route = |uses: &dyn Fn(EdgeId) -> bool, unbinds: Option<&Vector>, routes: &mut _| {
            let query = Query { uses, unbinds, ..Query::new(message, position) };
            tables.router.route(&query, &tables.writers, *dialect, routes);
        };
        let was_known = |edge| routed.is_some_and(|routed| routed.contains(edge));
        match late {
            _ if !tables.is_latest(message, position) => now.queues.clear(),
            Some(late) => route(&|edge| edge == late || was_known(edge), routed, now),
            None => route(&|_| true, None, now),
        }
        unended.queues.clear();
        if routed.is_some() && !now.queues.is_empty() {
            route(&was_known, routed, before);
            now.queues.retain(|queue| before.queues.binary_search(queue).is_err());
            if !now.queues.is_empty() {
                route(&was_known, Some(&Vector::default()), unended);
            }
        }
        let gain =
            |&queue| Gain { queue, may_repeat: unended.queues.binary_search(&queue).is_ok() };
        now.queues.iter().map(gain)
    }
}

/// Visits the records from `cursor` to `end`, and gives whether it got there.
pub(super) fn scan(
    log: &mut Reader,
    cursor: &mut Vector,
    end: &Vector,
    budget: &mut usize,
    mut visit: impl FnMut(&Batch, usize, Position),
) -> bool {
    for (&origin, &end) in &end.0 {
        while cursor.end(origin) < end {
            if *budget == 0 {
                return false;
            }
            match log.read(origin, cursor.end(origin)) {
                Lookup::Found(batch) => {
                    let records = batch.seek(cursor.end(origin))..batch.seek(end);
                    *budget = budget.saturating_sub(records.len() + batch.bytes().len() / 1024 + 1);
                    records.for_each(|index| {
                        visit(&batch, index, Position { origin, offset: batch.offset(index) })
                    });
                    cursor.raise(origin, end.min(batch.header().end));
                }
                Lookup::Missing(range) if range.start < end => return false,
                Lookup::Missing(_) | Lookup::End => cursor.raise(origin, end),
            }
        }
    }
    true
}
