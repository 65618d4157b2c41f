//! What a change will do, or did.

use serde::Serialize;

use super::{Format, safe, units};

/// Reads as "Purge 3 messages of orders".
pub struct Outcome<'a> {
    /// The imperative and the past tense, both with a capital.
    pub verb: [&'a str; 2],
    pub count: u64,
    pub noun: &'a str,
    /// The rest of the sentence.
    pub rest: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    count: u64,
    dry_run: bool,
}

impl Outcome<'_> {
    pub fn question(&self) -> String {
        format!("{}?", self.sentence(self.verb[0]))
    }

    /// Makes the change, which gives the real count, unless this is a dry run. Then reports.
    pub async fn carry_out(
        mut self,
        dry_run: bool,
        format: Format,
        change: impl Future<Output = anyhow::Result<u64>>,
    ) -> anyhow::Result<()> {
        let verb = if dry_run {
            format!("Would {}", self.verb[0].to_lowercase())
        } else {
            self.count = change.await?;
            self.verb[1].to_owned()
        };
        let report = Report { count: self.count, dry_run };
        Ok(format.print(&report, || safe::line(&self.sentence(&verb)) + ".\n")?)
    }

    fn sentence(&self, verb: &str) -> String {
        format!("{verb} {} {}", units::count(self.count, self.noun), self.rest)
    }
}
