//! Putting retained messages into a queue, ahead of the live ones.
//!
//! A replay only finds positions, as fast as the disk gives them, and they are then a backlog like
//! any other. So it keeps the log for no longer than that takes, however slow the consumers are.

use topicmesh_proto::records::{self, ReplayProgress};

use super::{
    Context, Queue,
    pass::{Found, Pass},
};
use crate::{
    Flaw, Position, Stored,
    position::PositionSet,
    record::preface,
    router::Node,
    store::Reader,
    tables::{Tables, replays::Replay},
};

/// For how long a forecast counts, before it is answered with what it has.
const FORECAST_MS: u64 = 20_000;

#[derive(Debug, Default)]
pub(super) struct Replays {
    pass: Option<Box<Pass>>,
    /// Messages that would overtake some which the pass has yet to find.
    pub gated: PositionSet,
    /// The tables have these until the next checkpoint.
    finished: Vec<Position>,
    forecast: Option<Box<Forecast>>,
    /// The change of topology that made the queue's newest binding with a replay, or 0.
    history_until: u64,
}

#[derive(Debug)]
struct Forecast {
    ask: (u32, u64),
    pass: Pass,
    messages: u64,
    until_ms: u64,
}

impl Replays {
    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether the message is from the past that a binding has asked for, where nothing is left out
    /// for what came after it.
    #[inline]
    pub fn is_history(&self, stored: &Stored) -> bool {
        self.history_until > 0 && preface(&stored.batch).topology < self.history_until
    }

    /// What the next checkpoint is to say of them. `saved` are those that the tables have.
    pub fn progress(&mut self, saved: &[Replay]) -> Vec<ReplayProgress> {
        self.finished.retain(|&id| saved.iter().any(|replay| replay.id == id));
        let progress = |Replay { id, cursor, .. }: &Replay| {
            if self.finished.contains(id) {
                return Some(ReplayProgress { id: Some((*id).into()), cursor: None });
            }
            let pass =
                self.pass.as_ref().filter(|it| it.replays().iter().any(|it| it.id == *id))?;
            let cursor = Some(records::Vector { ends: cursor.lacks(pass.cursor()).to_proto() });
            let cursor = cursor.filter(|news| !news.ends.is_empty())?;
            Some(ReplayProgress { id: Some((*id).into()), cursor: Some(cursor) })
        };
        saved.iter().filter_map(progress).collect()
    }

    /// Gives the messages that have waited for them.
    pub fn end(&mut self) -> PositionSet {
        let pass = self.pass.take().unwrap_or_default();
        self.finished.extend(pass.replays().iter().map(|replay| replay.id));
        std::mem::take(&mut self.gated)
    }
}

impl Queue {
    /// Takes up the replays that the tables have for it.
    pub fn follow_replays(&mut self, tables: &Tables, log: &Reader) {
        let Replays { pass, finished, history_until, .. } = &mut self.replays;
        let edges = tables.router.edges_into(Node::Queue(self.id), None).map(|(_, edge)| edge);
        let replaying = edges.filter(|edge| edge.bind.replay_since_ms.is_some());
        *history_until = replaying.map(|edge| edge.since).fold(*history_until, u64::max);
        for replay in tables.replays.of(self.id).iter().filter(|it| !finished.contains(&it.id)) {
            let pass = pass.get_or_insert_default();
            if pass.replays().iter().all(|known| known.id != replay.id) {
                pass.add(replay.clone(), &self.rules, &tables.applied, log);
                self.newest_sent = Default::default();
                // What waits already is newer than some of what is to come.
                self.is_disordered = true;
            }
        }
    }

    /// Keeps back the unsorted messages that the pass has not got to, and lets the others go on.
    pub(super) fn gate(&mut self) {
        let Replays { pass: Some(pass), gated, .. } = &mut self.replays else { return };
        gated.add_all(&self.unsorted.take());
        let passed = gated.within(pass.cursor());
        gated.remove_all(&passed);
        self.unsorted.add_all(&passed);
    }

    pub(super) fn replay(&mut self, cx: &mut Context<'_>) {
        while cx.budget > 0
            && let Some(pass) = &mut self.replays.pass
        {
            match pass.step(self.id, &self.rules, cx) {
                Some(found)
                    if cx.config.has(Flaw::SkipReplayed) && found.published_ms % 16 == 0 => {}
                Some(found) => self.add_replayed(found, cx),
                None if pass.is_over() => self.unsorted.add_all(&self.replays.end()),
                None => return,
            }
            cx.is_cut_short = true;
        }
    }

    fn add_replayed(&mut self, found: Found, cx: &mut Context<'_>) {
        let Found { prompt, delayed, is_rewind, flags, published_ms } = found;
        if prompt.is_empty() && delayed.is_empty() {
            return;
        }
        let mut new: PositionSet = prompt.into_iter().collect();
        new.add_all(&delayed);
        new = new.without(&self.pending);
        cx.counters.replayed += new.len();
        self.flags |= flags;
        self.pending.add_all(&new);
        let is_recent = |window_ms| cx.now.wall_ms() < published_ms.saturating_add(window_ms);
        if is_rewind {
            self.redelivered.add_all(&new);
        } else if self.rules.deduplication_ms.is_some_and(is_recent) {
            // A retry of one may still come.
            self.unchecked.add_all(&new);
            return self.unsorted.add_all(&new);
        }
        self.schedule.add_unread(&new.common(&delayed));
        self.unsorted.add_all(&new.without(&delayed));
    }

    /// How many messages a rewind would bring, and whether there was time to count them all. `None`
    /// until that is known. One `ask` is served at a time.
    pub fn forecast(
        &mut self,
        ask: (u32, u64),
        terms: &records::Replay,
        cx: &mut Context<'_>,
    ) -> Option<(u64, bool)> {
        let now_ms = cx.now.steady_ms;
        self.replays.forecast.take_if(|other| other.ask != ask && other.until_ms <= now_ms);
        let forecast = self.replays.forecast.get_or_insert_with(|| {
            let mut pass = Pass::default();
            let cursor = cx.tables.retained.as_ref().unwrap_or(&cx.tables.applied).clone();
            let replay = Replay { id: Position::default(), terms: terms.clone(), cursor };
            pass.add(replay, &self.rules, &cx.tables.applied, cx.log);
            Box::new(Forecast { ask, pass, messages: 0, until_ms: now_ms + FORECAST_MS })
        });
        while forecast.ask == ask
            && cx.budget > 0
            && let Some(found) = forecast.pass.step(self.id, &self.rules, cx)
        {
            let spans = found.prompt.into_iter().chain(found.delayed.spans());
            forecast.messages += spans.map(|it| it.len() - self.pending.count(it)).sum::<u64>();
        }
        let is_done = |it: &mut Box<Forecast>| it.pass.is_over() || it.until_ms <= now_ms;
        let done = self.replays.forecast.take_if(|it| it.ask == ask && is_done(it))?;
        Some((done.messages, done.pass.is_over()))
    }
}
