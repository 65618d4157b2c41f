//! What a message gains by being routed again, with bindings that were not known the first time.

use crate::{
    Dialect, Message, Position, QueueId,
    position::Vector,
    router::{EdgeId, Query, Routes},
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
    /// in `routed` were known. With `late`, that edge is all that has been learnt since: those
    /// after it get a turn of their own, and count on this one.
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
