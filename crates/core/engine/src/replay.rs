//! Where a replay starts, as people and clients say it.

use jiff::{Span, SpanRelativeTo, Timestamp, Unit, civil::DateTime, tz::Offset};

use topicmesh_proto::v1;

use crate::{Refusal, RefusalKind, Value, value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayFrom {
    First,
    /// In Unix milliseconds.
    TimeMs(u64),
    AgeMs(u64),
}

impl ReplayFrom {
    /// The binding's argument.
    pub const ARGUMENT: &str = "x-replay-from";

    /// The error completes a sentence that has named the field.
    pub fn read(value: &Value) -> Result<Self, String> {
        let found = match value {
            Value::Text(text) => Self::parse(text.trim()),
            Value::Integer(number) => Self::unix(*number),
            // How AMQP 0-9-1 encodes a timestamp.
            Value::Opaque(field) => (field.strip_prefix(b"T"))
                .and_then(|number| Self::unix(i64::from_be_bytes(number.try_into().ok()?))),
            _ => None,
        };
        found.ok_or_else(|| {
            format!(
                "it is {value}, but must be 'first', a timestamp, a time such as \
                 '2026-01-31T09:00:00Z', or an age such as '2h'"
            )
        })
    }

    /// As [`read`](Self::read), for a binding's argument.
    pub(crate) fn read_argument(value: &v1::Value) -> Result<Self, Refusal> {
        Self::read(&value::from_proto(value)).map_err(|why| Self::refusal(&why))
    }

    pub(crate) fn refusal(why: &str) -> Refusal {
        RefusalKind::PreconditionFailed
            .because(format!("invalid arg '{}' for a binding: {why}", Self::ARGUMENT))
    }

    /// A date or a time without an offset is in UTC.
    fn parse(text: &str) -> Option<Self> {
        let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = |time: Timestamp| Self::TimeMs(time.as_millisecond().max(0) as u64);
        let age = || {
            let unit = (Unit::Millisecond, SpanRelativeTo::days_are_24_hours());
            Some(Self::AgeMs(text.parse::<Span>().ok()?.abs().total(unit).ok()? as u64))
        };
        match text {
            "first" => Some(Self::First),
            _ if let Some(time) = text.parse().ok().and_then(Self::unix) => Some(time),
            _ => text.parse().ok().or_else(civil).map(time).or_else(age),
        }
    }

    /// From 2001 on, seconds and milliseconds cannot be taken for each other, or for an offset.
    fn unix(number: i64) -> Option<Self> {
        match number {
            1_000_000_000..10_000_000_000 => Some(Self::TimeMs(number as u64 * 1000)),
            1_000_000_000_000..10_000_000_000_000 => Some(Self::TimeMs(number as u64)),
            _ => None,
        }
    }

    /// In Unix milliseconds.
    pub fn since_ms(self, now_ms: u64) -> u64 {
        match self {
            Self::First => 0,
            Self::TimeMs(time_ms) => time_ms,
            Self::AgeMs(age_ms) => now_ms.saturating_sub(age_ms),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Result<ReplayFrom, String> {
        ReplayFrom::read(&Value::Text(text.into()))
    }

    #[test]
    fn every_way_to_say_one_time_gives_it() {
        let time = Ok(ReplayFrom::TimeMs(1_769_850_000_000));
        for said in ["2026-01-31T09:00:00Z", "2026-01-31T10:00:00+01:00", " 2026-01-31 09:00 "] {
            assert_eq!(text(said), time, "{said}");
        }
        for number in [1_769_850_000_i64, 1_769_850_000_000] {
            assert_eq!(ReplayFrom::read(&Value::Integer(number)), time);
            let field = [b"T", &number.to_be_bytes()[..]].concat();
            assert_eq!(ReplayFrom::read(&Value::Opaque(field.into())), time);
        }
    }

    #[test]
    fn an_age_may_have_days() {
        assert_eq!(text("1d 2h"), Ok(ReplayFrom::AgeMs(26 * 3_600_000)));
        assert_eq!(text("500ms"), Ok(ReplayFrom::AgeMs(500)));
    }

    #[test]
    fn what_is_no_time_is_refused() {
        assert!(["", "last", "5", "2026-13-01", "1 month"].iter().all(|said| text(said).is_err()));
        assert!(ReplayFrom::read(&Value::Integer(5000)).is_err());
    }
}
