//! How much an address keeps of the messages that no queue needs any more.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ByteSize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// How far back a replay can go, in days, hours, minutes and seconds, as in `24h` or `7d12h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub max_age: Option<String>,
    /// The most that retained messages take of each shard's disk; at least 1Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size: Option<ByteSize>,
}

impl Retention {
    /// `u64::MAX` if there is no `maxAge`, and `None` if that cannot be read or is 0.
    pub fn max_age_ms(&self) -> Option<u64> {
        let Some(mut rest) = self.max_age.as_deref() else { return Some(u64::MAX) };
        let mut seconds = 0;
        for (unit, unit_seconds) in [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)] {
            if let Some((digits, after)) = rest.split_once(unit) {
                let is_plain = digits.len() <= 9 && !digits.starts_with('+');
                seconds += digits.parse::<u64>().ok().filter(|_| is_plain)? * unit_seconds;
                rest = after;
            }
        }
        (rest.is_empty() && seconds > 0).then_some(seconds * 1000)
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_size.map_or(u64::MAX, ByteSize::bytes)
    }
}
