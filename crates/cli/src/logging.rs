//! Logs go to standard error, one line an event.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use clap::ValueEnum;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// The forwarder reports lapin's errors itself, once and with the peer's name.
const QUIET_LIBRARIES: &str = "lapin=off";

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// error, warn, info, debug or trace; or by module, as in info,topicmesh_broker=debug
    #[arg(long, env = "TOPICMESH_LOG_LEVEL", global = true, default_value = "info")]
    log_level: String,
    /// How each line is written
    #[arg(long, env = "TOPICMESH_LOG_FORMAT", global = true, default_value = "text")]
    log_format: Format,
    /// Names this process in each line, for when several share an output
    #[arg(long, env = "TOPICMESH_LOG_NAME", global = true, hide = true)]
    log_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub fn install(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(format!("error,{QUIET_LIBRARIES},{}", self.log_level))
            .context("--log-level is not a level or a list of module=level")?;
        let (format, name) = (self.log_format, self.log_name.clone());
        let builder = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .log_internal_errors(false)
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .with_writer(move || Line { format, name: name.clone() });
        match format {
            Format::Text => builder.with_target(false).init(),
            Format::Json => builder.json().flatten_event(true).init(),
        }
        // The filter takes any other word for a module's name, and so would log only errors.
        let is_word = self.log_level.bytes().all(|byte| byte.is_ascii_alphabetic());
        if is_word && self.log_level.parse::<LevelFilter>().is_err() {
            let word = &self.log_level;
            tracing::error!(
                "--log-level {word} is no level; use error, warn, info, debug or trace"
            );
        }
        Ok(())
    }

    /// The environment that makes a child log as we do, under its own name.
    pub fn for_child(&self, name: &str) -> [(&'static str, String); 3] {
        let format = if self.log_format == Format::Json { "json" } else { "text" };
        [
            ("TOPICMESH_LOG_LEVEL", self.log_level.clone()),
            ("TOPICMESH_LOG_FORMAT", format.to_owned()),
            ("TOPICMESH_LOG_NAME", name.to_owned()),
        ]
    }

    /// Says why the process is ending: plainly to a person, and as an event to a log collector.
    pub fn report(&self, error: &anyhow::Error) {
        let collected = self.log_format == Format::Json || self.log_name.is_some();
        if collected && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            // With standard error closed there is nobody left to tell.
            let _ = writeln!(io::stderr(), "error: {error:#}");
        }
    }
}

/// Adds the process's name to a line, and writes it in one piece so that lines never mix.
struct Line {
    format: Format,
    name: Option<String>,
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (prefix, rest) = match (&self.name, self.format, line) {
            (Some(name), Format::Json, [b'{', rest @ ..]) => {
                (format!("{{\"process\":{},", serde_json::json!(name)), rest)
            }
            (Some(name), _, _) => (format!("{name:<11} | "), line),
            (None, _, _) => (String::new(), line),
        };
        io::stderr().write_all(&[prefix.as_bytes(), rest].concat())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
