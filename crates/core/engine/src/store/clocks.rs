//! When messages were published, by this shard's clock.
//!
//! A batch has the time of the shard that wrote it, whose clock may be slow. Counted from there, a TTL
//! would end early. So each shard notes how old a batch seemed when it arrived. That is never less
//! than the writer's clock is behind, so a message lives a little long, and never short.

use std::collections::BTreeMap;

use topicmesh_log::Header;
use topicmesh_proto::records::SavedLag;

use crate::{Now, Position};

/// Added to a new lag, so that the next batch, if a little slower, needs none of its own.
const HEADROOM_MS: i64 = 20;
/// How much too large a lag may be, before a smaller one takes its place.
const SLACK_MS: i64 = 100;
const MAX_LAGS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    /// What to add to an origin's times, from each of these positions on.
    lags: BTreeMap<Position, i64>,
    /// How far the slowest peer's clock is behind, for batches that this shard did not see arrive.
    pub slowest_peer_ms: i64,
}

impl Clocks {
    /// For a batch that has come straight from its writer.
    pub fn note(&mut self, header: &Header, now: Now) {
        let age_ms = now.wall_ms().wrapping_sub(header.time_ms) as i64;
        let fits = |lag_ms: i64| (age_ms..=age_ms.saturating_add(SLACK_MS)).contains(&lag_ms);
        if !self.lag_ms(header).is_some_and(fits) {
            let headroom_ms = if age_ms == 0 { 0 } else { HEADROOM_MS };
            self.lags.insert(first(header), age_ms.saturating_add(headroom_ms));
            self.bound();
        }
    }

    /// In Unix milliseconds.
    pub fn published_ms(&self, header: &Header) -> u64 {
        header.time_ms.saturating_add_signed(self.lag_ms(header).unwrap_or(self.slowest_peer_ms))
    }

    fn lag_ms(&self, header: &Header) -> Option<i64> {
        let (from, &lag_ms) = self.lags.range(..=first(header)).next_back()?;
        (from.origin == header.origin).then_some(lag_ms)
    }

    /// Joins the two neighbours that differ least, but for an origin's current lag. With no such
    /// pair, it forgets the oldest origin.
    fn bound(&mut self) {
        if self.lags.len() <= MAX_LAGS {
            return;
        }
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

    pub fn restore(saved: &[SavedLag]) -> Self {
        let lags = saved.iter().filter_map(|saved| Some((saved.from?.into(), saved.lag_ms)));
        Self { lags: lags.collect(), slowest_peer_ms: 0 }
    }
}

fn first(header: &Header) -> Position {
    Position { origin: header.origin, offset: header.first }
}
