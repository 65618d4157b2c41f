//! The question before anything is destroyed.

use std::io::{self, Write};

use anyhow::{bail, ensure};

use super::output::{Format, Outcome, safe};

#[derive(clap::Args)]
pub struct Caution {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

impl Caution {
    /// Makes the change if the user agrees, and reports it. `change` gives the real count.
    pub async fn apply(
        &self,
        planned: Outcome<'_>,
        format: Format,
        change: impl Future<Output = anyhow::Result<u64>>,
    ) -> anyhow::Result<()> {
        let is_agreed = self.agrees(&planned.question())?;
        planned.carry_out(!is_agreed, format, change).await
    }

    /// Gives false for a dry run, and an error if the user says no.
    pub fn agrees(&self, question: &str) -> anyhow::Result<bool> {
        if !self.dry_run && !self.yes {
            ask(question)?;
        }
        Ok(!self.dry_run)
    }
}

fn ask(question: &str) -> anyhow::Result<()> {
    write!(io::stderr(), "{} This cannot be undone. [y/N] ", safe::line(question))?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        writeln!(io::stderr())?;
        bail!("nothing was changed, since there was no answer; pass --yes to go ahead without one");
    }
    let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agreed, "nothing was changed");
    Ok(())
}
