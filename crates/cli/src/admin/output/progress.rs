//! Shows that long work is going on.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::note;

/// Off a terminal, where no bar is drawn, a line is printed this often.
const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

/// A bar, which goes when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn of(total: usize, doing: &'static str) -> Self {
        Self::new(ProgressBar::new(total as u64), "{msg} {wide_bar} {pos}/{len} ({eta})", doing)
    }

    pub fn of_bytes(total: u64, doing: &'static str) -> Self {
        Self::new(ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} ({eta})", doing)
    }

    /// For work whose end is not known.
    pub fn counting(doing: &'static str) -> Self {
        Self::new(ProgressBar::no_length(), "{spinner} {msg} {pos}", doing)
    }

    /// For work that has no steps to count.
    pub fn waiting(doing: &'static str) -> Self {
        let progress = Self::new(ProgressBar::no_length(), "{spinner} {msg} ({elapsed})", doing);
        progress.bar.enable_steady_tick(Duration::from_millis(100));
        progress
    }

    pub fn advance(&mut self, steps: usize) {
        self.bar.inc(steps as u64);
        if self.bar.is_hidden() && self.last_line.elapsed() >= PLAIN_INTERVAL {
            self.last_line = Instant::now();
            let total = self.bar.length().map(|total| format!(" of {total}")).unwrap_or_default();
            note(&format!("{} {}{total}", self.bar.message(), self.bar.position()));
        }
    }

    fn new(bar: ProgressBar, template: &str, doing: &'static str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are fixed");
        let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
        Self { bar, last_line: Instant::now() }
    }
}
