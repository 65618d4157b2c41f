//! Choosing among messages that have failed.

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use jiff::{Span, Timestamp, Zoned, civil::DateTime, tz::TimeZone};
use topicmesh_admin::REASONS;

/// The ids of the arguments of [`Filters`].
pub const FILTERS: [&str; 4] = ["reason", "since", "until", "search"];

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Filters {
    /// Only those that failed for this reason
    #[arg(long, value_parser = PossibleValuesParser::new(REASONS))]
    pub reason: Option<String>,
    /// Only those from this time on, as in 2h, 3d or 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Only those up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
    /// Only those with this in their routing key, properties, body or detail
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
}

/// A moment, or how long ago it was. A date or time without an offset is in UTC.
fn time(text: &str) -> anyhow::Result<Timestamp> {
    let ago = || Zoned::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let civil = || text.parse::<DateTime>().ok()?.to_zoned(TimeZone::UTC).ok();
    let parsed = text.parse().ok().or_else(|| Some(ago().or_else(civil)?.timestamp()));
    parsed.context("expected an age such as 90s, 2h or 3d, or a time such as 2026-01-31T09:00:00Z")
}
