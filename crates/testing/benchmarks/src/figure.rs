//! One measured value.

pub struct Figure {
    /// Names the row.
    pub label: String,
    pub value: f64,
    pub unit: Unit,
    /// More columns, by heading, which are shown for topicmesh only.
    pub details: Vec<(&'static str, String)>,
    /// The messages a second at which it was measured, if it is a point of the plot.
    pub load: Option<f64>,
}

impl Figure {
    pub fn new(label: impl Into<String>, value: f64, unit: Unit) -> Self {
        Self { label: label.into(), value, unit, details: Vec::new(), load: None }
    }

    pub fn time(label: impl Into<String>, time: std::time::Duration) -> Self {
        Self::new(label, time.as_secs_f64() * 1e3, Unit::Milliseconds)
    }

    pub fn size(label: impl Into<String>, bytes: u64) -> Self {
        Self::new(label, bytes as f64, Unit::Bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    PerSecond,
    Milliseconds,
    Bytes,
    Cores,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        const MIB: f64 = (1 << 20) as f64;
        match self {
            Self::PerSecond => format!("{}/s", rounded(value)),
            Self::Milliseconds if value < 1e3 => format!("{} ms", rounded(value)),
            Self::Milliseconds => format!("{} s", rounded(value / 1e3)),
            Self::Cores => format!("{} cores", rounded(value)),
            Self::Bytes if value < MIB => format!("{} B", grouped(value as u64)),
            Self::Bytes => format!("{} MiB", rounded(value / MIB)),
        }
    }

    /// How many times better `ours` is.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::PerSecond { ours / theirs } else { theirs / ours }
    }
}

/// The middle one, or the higher of the two.
pub fn median<T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> f64) -> T {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    items.swap_remove(items.len() / 2)
}

/// Three digits, which is more than a second run would repeat.
pub fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let step = 10f64.powf(value.log10().floor() - 2.0);
            grouped(((value / step).round() * step) as u64)
        }
    }
}

pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
