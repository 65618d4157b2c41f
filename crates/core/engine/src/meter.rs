//! Counts of what happens to messages, and their rates over the last seconds.

use std::array;

use crate::Now;

const WINDOW_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally<T = u64> {
    pub published: T,
    pub delivered: T,
    pub acked: T,
    pub redelivered: T,
}

/// For each second.
pub type Rates = Tally<f64>;

/// Counts in windows of time. A rate takes in the open window, and as much of the last as makes up
/// one whole.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    /// The number of the open window.
    window: u64,
    /// The totals as they were last noted.
    noted: [u64; 4],
    open: [u32; 4],
    last: [u32; 4],
}

impl Meter {
    /// Takes what the totals have gained since the last time to have happened now.
    #[inline]
    pub fn note(&mut self, Tally { published, delivered, acked, redelivered }: Tally, now: Now) {
        let window = now.steady_ms / WINDOW_MS;
        if window != self.window {
            self.last = if window == self.window + 1 { self.open } else { [0; 4] };
            (self.window, self.open) = (window, [0; 4]);
        }
        let totals = [published, delivered, acked, redelivered];
        self.open =
            array::from_fn(|i| self.open[i].saturating_add((totals[i] - self.noted[i]) as u32));
        self.noted = totals;
    }

    pub fn rates(mut self, totals: Tally, now: Now) -> Rates {
        self.note(totals, now);
        let share = 1.0 - (now.steady_ms % WINDOW_MS) as f64 / WINDOW_MS as f64;
        let count = |i: usize| f64::from(self.open[i]) + share * f64::from(self.last[i]);
        let [published, delivered, acked, redelivered] =
            array::from_fn(|i| count(i) * 1000.0 / WINDOW_MS as f64);
        Tally { published, delivered, acked, redelivered }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_reads_steady_and_falls_to_nothing_when_it_stops() {
        let (mut meter, mut totals) = (Meter::default(), Tally::default());
        let at = |steady_ms| Now { steady_ms, wall_us: 0 };
        for now_ms in (0..20_000).step_by(10) {
            totals.published += 1;
            meter.note(totals, at(now_ms));
            let rate = meter.rates(totals, at(now_ms)).published;
            assert!(now_ms < WINDOW_MS || (rate - 100.0).abs() < 1.0, "{rate} at {now_ms}");
        }
        assert_eq!(meter.rates(totals, at(22_500)).published, 50.0);
        assert_eq!(meter.rates(totals, at(30_000)), Rates::default());
    }
}
