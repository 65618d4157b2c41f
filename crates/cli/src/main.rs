//! The one binary: the verbs that people use, and the components that they run.

mod admin;
mod bench;
mod command_line;
mod logging;
mod run;
mod up;
mod validate;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Publish/subscribe for Kubernetes, over AMQP.
#[derive(Parser)]
#[command(name = "topicmesh", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Verb {
    /// Run an address on this machine, without Kubernetes
    Up(up::Args),
    /// Check a manifest, and print its resources with their defaults filled in
    Validate(validate::Args),
    #[command(flatten)]
    Admin(Box<admin::Verb>),
    /// Measure any AMQP broker, and check that it loses nothing
    Bench(bench::Args),
    /// Copy an exchange's messages from any AMQP 0-9-1 broker to others
    Forward(topicmesh_forwarder::bridge::Args),
    /// Run one component, as a pod does
    Run(Box<run::Args>),
    /// Print a script that completes these commands in a shell
    #[command(after_help = command_line::COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Cli { verb, logging } = Cli::parse_from(command_line::arguments());
    raise_open_file_limit();
    let result = logging.install().and_then(|()| match verb {
        Verb::Up(args) => block_on(up::run(args, &logging)),
        Verb::Validate(args) => validate::run(&args),
        Verb::Admin(verb) => block_on(admin::run(*verb)),
        Verb::Completions { shell } => command_line::print_completions(shell, Cli::command()),
        Verb::Bench(args) => bench::run(args),
        Verb::Forward(args) => block_on(topicmesh_forwarder::bridge::run(args)),
        Verb::Run(args) => run::run(*args),
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging.report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Runs on the calling thread alone: nothing here gains from work stealing, and each idle worker
/// thread would cost memory in every pod.
fn block_on(task: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Prints to standard output, which unlike `print!` a reader such as `head` may close.
fn print(text: &str) -> io::Result<()> {
    match io::Write::write_all(&mut io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// The usual soft limit of 1,024 is too few connections.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the limit shows where it is hit, as "too many open files".
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
