//! Routing again what has already been applied: to load a queue, or for a binding that came late.

use std::{collections::BTreeMap, mem, sync::Arc};

use topicmesh_log::{Batch, Log, Lookup};
use topicmesh_proto::{records::control::Kind, v1::Member};

use super::{
    asks::Parked,
    loading::{Company, Hearing, Loading},
    reroute::Rerouter,
};
use crate::{
    Message, Position, QueueId,
    position::{PositionSet, Vector},
    queue::{Queue, Resumed},
    record::{decode_control, flags},
    router::{EdgeId, Node},
    shard::{
        Shard,
        cluster::barrier::{Gather, Gathered, Spread},
    },
    tables::{Tables, dead_letters::selected},
};

/// Records in one turn.
const BUDGET: usize = 32_768;

#[derive(Default)]
pub(crate) struct Replays {
    gathering: Vec<Gathering>,
    loads: Vec<Load>,
    rescans: Vec<Rescan>,
    /// What was applied when an unbind last came after messages whose writer knew of it.
    overtaken: Vector,
    /// Until then, new homes wait for peers whose sessions this shard has ended.
    pub meeting_ms: u64,
}

/// Queues whose earlier home's records are being collected from the peers.
#[derive(Default)]
struct Gathering {
    /// Of the record that marks the new home's time. A peer that has applied it has also said what
    /// its consumers hold, which must not go to others.
    news: Option<Spread>,
    /// Begins after that, so that it brings the commits for what they no longer hold.
    gather: Option<Gather>,
    queues: Vec<QueueId>,
}

/// Brings queues from their checkpoints up to what is applied. They are not live meanwhile.
#[derive(Default)]
struct Load {
    frontier: Arc<Vector>,
    has_begun: bool,
    cursor: Vector,
    queues: BTreeMap<QueueId, Loading>,
}

/// Gives live queues what a binding would have brought them, had it arrived before its messages.
struct Rescan {
    edge: EdgeId,
    /// `None` for a binding to an exchange, which may lead to any queue.
    queue: Option<QueueId>,
    cursor: Vector,
    /// What was applied before the binding.
    end: Vector,
}

impl Replays {
    pub fn is_idle(&self) -> bool {
        self.loads.is_empty() && self.rescans.is_empty()
    }

    pub fn is_rescanning(&self) -> bool {
        !self.rescans.is_empty()
    }

    pub fn may_add_to(&self, id: QueueId) -> bool {
        self.rescans.iter().any(|rescan| rescan.queue.is_none_or(|queue| queue == id))
    }

    pub fn remove(&mut self, id: QueueId) {
        self.gathering.iter_mut().for_each(|waiting| waiting.queues.retain(|&queue| queue != id));
        self.loads.retain_mut(|load| load.queues.remove(&id).is_none() || !load.queues.is_empty());
    }

    pub fn stop_loading(&mut self) {
        self.gathering.clear();
        self.loads.clear();
    }
}

impl Shard {
    pub(crate) fn gather_for(&mut self, id: QueueId) {
        match self.replays.gathering.last_mut().filter(|last| last.news.is_none()) {
            Some(last) => last.queues.push(id),
            None => {
                self.replays.gathering.push(Gathering { queues: vec![id], ..Gathering::default() });
                self.has_work = true;
            }
        }
    }

    fn company(&self) -> Company {
        let absent = self.other_members().filter(|&member| self.peers.of(member).is_none());
        let of = |member: Member| match self.absences.has_handed_over(member.ordinal) {
            true => Company::SomeLeft,
            false => Company::SomeMissing,
        };
        absent.map(of).max().unwrap_or(Company::All)
    }

    fn advance_gatherings(&mut self) {
        if self.now.steady_ms < self.replays.meeting_ms && self.company() != Company::All {
            return;
        }
        for mut waiting in mem::take(&mut self.replays.gathering) {
            let news = *waiting.news.get_or_insert_with(|| self.announce_home());
            if waiting.gather.is_none() && self.peers.has_spread(news, self.now) {
                waiting.gather = Some(self.peers.gather(self.now));
            }
            let poll =
                |gather: &mut Gather| gather.poll(&self.peers, &self.tables.applied, self.now);
            match waiting.gather.as_mut().map_or(Gathered::NotYet, poll) {
                gathered if !gathered.is_over() => self.replays.gathering.push(waiting),
                gathered => {
                    let hearing = Hearing {
                        company: self.company(),
                        is_quorate: gathered == Gathered::All && self.is_quorate(),
                        announcement: Position { offset: news.end.offset - 1, ..news.end },
                    };
                    self.load(waiting.queues, hearing);
                }
            }
        }
    }

    /// Whether the shards in reach include one of any that a checkpoint may be stored on.
    fn is_quorate(&self) -> bool {
        let in_reach = 1 + self.other_members().filter_map(|member| self.peers.of(member)).count();
        in_reach + self.checkpoint_copies() > self.size()
    }

    fn announce_home(&mut self) -> Spread {
        let seen = self.seen();
        self.write(flags::SIGNIFICANT | flags::AWAITED | flags::WITNESSED, [seen]);
        Spread::new(self.next_position(), self.now)
    }

    pub(crate) fn unbound(&mut self, record: Position) {
        if self.tables.writers.has_witness(record) {
            self.replays.overtaken.clone_from(&self.tables.applied);
        }
    }

    pub(crate) fn bound(&mut self, edge: EdgeId) {
        let Some((bind, Some(start))) =
            self.tables.router.edge(edge).map(|edge| (&edge.bind, &edge.start))
        else {
            return;
        };
        let queue = (bind.to_queue != 0).then_some(QueueId(bind.to_queue));
        for load in &mut self.replays.loads {
            if queue.is_none_or(|queue| load.queues.contains_key(&queue)) {
                load.cursor.lower_to(start);
            }
        }
        let matters =
            queue.map_or(!self.homes.live.is_empty(), |queue| self.homes.live.contains_key(&queue));
        if matters && edge.origin != self.origin {
            let (cursor, end) = (Vector::clone(start), self.tables.applied.clone());
            self.replays.rescans.push(Rescan { edge, queue, cursor, end });
        }
        if bind.last_values
            && bind.renews.is_none()
            && let Some(queue) = queue.and_then(|queue| self.homes.touch(queue))
        {
            queue.begin_fill(edge, &self.tables);
        }
    }

    fn load(&mut self, queues: Vec<QueueId>, hearing: Hearing) {
        let (tables, loads) = (&self.tables, &mut self.replays.loads);
        for entry in queues.into_iter().filter_map(|id| tables.queues.get(id)) {
            let (frontier, loading) = Loading::of(entry, tables, hearing);
            // A takeover brings its queues a few at a time, and each load reads all the traffic.
            let is_shared = |load: &Load| !load.has_begun && load.frontier == frontier;
            let index = loads.iter().position(is_shared).unwrap_or_else(|| {
                loads.push(Load { frontier, ..Load::default() });
                loads.len() - 1
            });
            loads[index].queues.insert(entry.id, loading);
        }
        loads.iter_mut().filter(|load| !load.has_begun).for_each(|load| load.rewind(tables));
    }

    /// Gives whether there is more that could be done at once.
    pub(crate) fn replay(&mut self) -> bool {
        self.advance_gatherings();
        let mut budget = BUDGET;
        let mut router = Rerouter::new(&self.tables, &*self.dialect);
        self.replays.rescans.retain_mut(|Rescan { edge, cursor, end, .. }| {
            !scan(&mut self.log, cursor, end, &mut budget, |batch, index, position| {
                let Some(message) = Message::decode(batch.record(index)) else { return };
                for gain in router.gains(&message, position, Some(end), Some(*edge)) {
                    let Some(queue) = self.homes.touch(gain.queue) else { continue };
                    if gain.may_repeat && self.replays.overtaken.contains(position) {
                        queue.flag(position.span());
                    }
                    queue.arrive(position.span(), batch.header(), &self.tables.writers);
                }
            })
        });
        let is_done = |load: &mut Load| load.advance(&mut self.log, &mut router, &mut budget);
        for load in self.replays.loads.extract_if(.., is_done).collect::<Vec<_>>() {
            self.finish_load(load);
        }
        budget == 0
    }

    fn finish_load(&mut self, load: Load) {
        let tables = &self.tables;
        for (id, mut loading) in load.queues {
            let (settlements, was_filling) =
                (mem::take(&mut loading.settlements), loading.was_filling);
            let mut queue =
                Queue::new(tables.queues.get(id).expect("deletion ends a load"), self.now);
            let clock = tables.clock.max(self.now.wall_us);
            let announcement = loading.announcement;
            let resumed = Resumed { clock, at_ms: self.now.steady_ms, announcement };
            queue.resume(loading.finish(&tables.applied), resumed, tables);
            settlements.iter().for_each(|(&record, positions)| queue.settled_by(record, positions));
            for (edge, bind) in tables.router.bound_into(Node::Queue(id)) {
                let first = bind.renews.map_or(edge, Into::into);
                if bind.last_values && (was_filling || !load.frontier.contains(first)) {
                    queue.begin_fill(edge, tables);
                }
            }
            self.homes.insert(id, queue);
        }
        self.homes.asks.make_contiguous().sort_by_key(Parked::order_at_new_home);
        self.homes.progress_ms = 0;
    }
}

impl Load {
    /// Goes back to the frontier, or to the start of a binding that its writer did not know.
    fn rewind(&mut self, tables: &Tables) {
        // With no checkpoint, nothing before the queue's own bindings matters.
        let has_checkpoint = !self.frontier.0.is_empty();
        self.cursor =
            if has_checkpoint { Vector::clone(&self.frontier) } else { tables.applied.clone() };
        for (edge, bind, start) in tables.router.young() {
            let matters = self.queues.contains_key(&QueueId(bind.to_queue))
                || has_checkpoint && bind.to_queue == 0;
            if matters && !self.frontier.contains(edge) {
                self.cursor.lower_to(start);
            }
        }
    }

    fn advance(&mut self, log: &mut Log, router: &mut Rerouter<'_>, budget: &mut usize) -> bool {
        self.has_begun |= *budget > 0;
        let writers = &router.tables.writers;
        scan(log, &mut self.cursor, &router.tables.applied, budget, |batch, index, position| {
            if let Some(message) = Message::decode(batch.record(index)) {
                let routed = Some(&*self.frontier).filter(|frontier| frontier.contains(position));
                for gain in router.gains(&message, position, routed, None) {
                    let Some(loading) = self.queues.get_mut(&gain.queue) else { continue };
                    loading.gain(position, &gain, routed.is_some(), writers);
                }
            } else if let Some((queue, positions)) = settlement(batch.record(index)) {
                self.queues
                    .entry(queue)
                    .and_modify(|loading| _ = loading.settlements.insert(position, positions));
            }
        })
    }
}

fn settlement(record: &[u8]) -> Option<(QueueId, PositionSet)> {
    match decode_control(record).ok()? {
        Kind::Settled(selection) => selected(&selection).ok(),
        Kind::AddDeadLetters(added) => selected(&added.messages?).ok(),
        _ => None,
    }
}

/// Visits the records from `cursor` to `end`, and gives whether it got there.
fn scan(
    log: &mut Log,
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
