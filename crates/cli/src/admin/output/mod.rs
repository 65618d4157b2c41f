//! Printing results: for people on a terminal, or as JSON or YAML for programs.
//!
//! Results go to standard output. Remarks, questions and progress go to standard error.

mod listing;
pub mod message;
mod outcome;
mod progress;
pub mod safe;
pub mod units;

use std::io::{self, Write};

pub use listing::{Listing, Row, table};
pub use outcome::Outcome;
pub use progress::Progress;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints one result. `text` must have made safe whatever it took from the value.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        write(match self {
            Self::Text => text(),
            Self::Json => safe::json(&serde_json::to_string_pretty(value)?) + "\n",
            Self::Yaml => topicmesh_resources::to_yaml(value),
        })
    }
}

pub fn write(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref())?;
    out.flush()
}

pub fn note(text: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "{}", safe::line(text));
}

/// One line of a description, as in `kubectl describe`.
pub fn field(name: &str, value: &str) -> String {
    format!("{:<14}{}", format!("{name}:"), safe::value(value)).trim_end().to_owned() + "\n"
}

/// A heading and its lines, or nothing if there are none.
pub fn section(name: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines: String =
        lines.into_iter().map(|line| format!("  {}\n", safe::line(&line))).collect();
    if lines.is_empty() { lines } else { format!("{name}:\n{lines}") }
}
