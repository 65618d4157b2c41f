//! Counts, sizes and times as people read them.

use jiff::Timestamp;

/// As in `1 message` and `2 messages`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}

/// As kubectl writes ages.
pub fn duration(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{minutes}m"),
        7200..172_800 => format!("{hours}h"),
        _ => format!("{days}d"),
    }
}

pub fn age(time: Timestamp) -> String {
    duration(Timestamp::now().duration_since(time).as_secs().max(0).unsigned_abs())
}

/// As in "shards 0, 2".
pub fn shards(ordinals: &[u32]) -> String {
    let list: Vec<_> = ordinals.iter().map(u32::to_string).collect();
    match list.as_slice() {
        [] => "no shard".into(),
        [only] => format!("shard {only}"),
        _ => format!("shards {}", list.join(", ")),
    }
}
