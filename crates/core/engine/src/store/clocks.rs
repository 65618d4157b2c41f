//! When messages were published, by this shard's clock.
//!
//! A batch has the time of the shard that wrote it, whose clock may be slow. Counted from there, a TTL
//! would end early. So each shard notes how old a batch seemed when it arrived. That is never less
//! than the writer's clock is behind, so a message lives a little long, and never short.

use std::collections::BTreeMap;

use topicmesh_log::{Header, Origin};
use topicmesh_proto::records::SavedLag;

use crate::{Now, Position, position::Vector};

/// Added to a new lag, so that the next batch, if a little slower, needs none of its own.
const HEADROOM_MS: i64 = 20;
/// How much too large a lag may be, before a smaller one takes its place.
const SLACK_MS: i64 = 40;
const MAX_LAGS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    /// What to add to an origin's times, from each of these positions on.
    lags: BTreeMap<Position, i64>,
    /// The lags tell nothing of later batches, since a clock may have been set meanwhile.
    seen: Vector,
    /// From where on this process has seen each origin's batches arrive.
    watched: BTreeMap<Origin, u64>,
    /// The batches before those were here by this time, whatever lag is guessed for them.
    caught_up_ms: u64,
    /// How far the slowest peer's clock is behind, for batches that this shard did not see arrive.
    pub slowest_peer_ms: i64,
}

impl Clocks {
    /// For a batch that has come straight from its writer.
    pub fn note(&mut self, header: &Header, now: Now) {
        let unseen = Position { origin: header.origin, offset: self.seen.end(header.origin) };
        let is_too_small = |lag_ms| lag_ms < self.slowest_peer_ms;
        if unseen.offset < header.first && self.lag_ms(unseen).is_some_and(is_too_small) {
            self.lags.insert(unseen, self.slowest_peer_ms);
        }
        let watched = self.watched.entry(header.origin).or_insert(header.first);
        if unseen.offset < header.first {
            *watched = header.first;
        }
        self.seen.raise(header.origin, header.end);
        let age_ms = now.wall_ms().wrapping_sub(header.time_ms) as i64;
        let fits = |lag_ms: i64| (age_ms..=age_ms.saturating_add(SLACK_MS)).contains(&lag_ms);
        if !self.lag_ms(first(header)).is_some_and(fits) {
            let headroom_ms = match self.lag_ms(first(header)) {
                // So that no batch seems older than the one before, and overtakes it in a delay.
                Some(lag_ms) if lag_ms > age_ms => SLACK_MS,
                _ if age_ms == 0 => 0,
                _ => HEADROOM_MS,
            };
            self.lags.insert(first(header), age_ms.saturating_add(headroom_ms));
        }
        while self.lags.len() > MAX_LAGS {
            self.shrink();
        }
    }

    /// For a batch that this shard has had to catch up on.
    pub fn note_late(&mut self, now: Now) {
        self.caught_up_ms = now.wall_ms();
    }

    /// In Unix milliseconds.
    pub fn published_ms(&self, header: &Header) -> u64 {
        let lag_ms = self.lag_ms(first(header)).unwrap_or(self.slowest_peer_ms);
        let is_seen = self.seen.contains(first(header));
        let lag_ms = if is_seen { lag_ms } else { lag_ms.max(self.slowest_peer_ms) };
        let time_ms = header.time_ms.saturating_add_signed(lag_ms);
        match self.watched.get(&header.origin) {
            Some(&from) if is_seen && from <= header.first => time_ms,
            _ => time_ms.min(self.caught_up_ms),
        }
    }

    fn lag_ms(&self, at: Position) -> Option<i64> {
        let (from, &lag_ms) = self.lags.range(..=at).next_back()?;
        (from.origin == at.origin).then_some(lag_ms)
    }

    /// Joins the two neighbours that differ least, but for an origin's current lag. With no such
    /// pair, it forgets the oldest origin.
    fn shrink(&mut self) {
        let pairs = self.lags.iter().zip(self.lags.iter().skip(1));
        let closest = (pairs.zip(self.lags.keys().skip(2)))
            .filter(|(((earlier, _), _), next)| earlier.origin == next.origin)
            .map(|(((&earlier, &one), (&later, &other)), _)| (earlier, later, one, other))
            .min_by_key(|&(_, _, one, other)| one.abs_diff(other));
        match closest {
            Some((earlier, later, one, other)) => {
                self.lags.insert(earlier, one.max(other));
                self.lags.remove(&later);
            }
            None => _ = self.lags.pop_first(),
        }
    }

    pub fn save(&self) -> Vec<SavedLag> {
        let save = |(&from, &lag_ms): (&Position, _)| SavedLag { from: Some(from.into()), lag_ms };
        self.lags.iter().map(save).collect()
    }

    /// `seen` is what the shard had applied when it saved them.
    pub fn restore(saved: &[SavedLag], seen: Vector, now: Now) -> Self {
        let lags = saved.iter().filter_map(|saved| Some((saved.from?.into(), saved.lag_ms)));
        Self { lags: lags.collect(), seen, caught_up_ms: now.wall_ms(), ..Self::default() }
    }
}

fn first(header: &Header) -> Position {
    Position { origin: header.origin, offset: header.first }
}
