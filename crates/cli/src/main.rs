//! The one binary: the verbs that people use, and the components that they run.

mod admin;
mod bench;
mod command_line;
mod import;
mod logging;
mod process;
mod run;
mod up;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::process::{block_on, raise_open_file_limit};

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
    #[command(after_help = up::EXAMPLES)]
    Up(up::Args),
    /// Check a manifest, and print its resources with their defaults filled in
    #[command(after_help = validate::EXAMPLES)]
    Validate(validate::Args),
    /// Turn RabbitMQ's exported definitions into manifests
    #[command(after_help = import::EXAMPLES)]
    Import(import::Args),
    #[command(flatten)]
    Admin(Box<admin::Verb>),
    /// Measure any AMQP broker, and check that it loses nothing
    #[command(after_help = bench::EXAMPLES)]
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
    let command = Cli::command().mut_subcommands(command_line::share_examples);
    let matches = command.get_matches_from(command_line::arguments());
    let Cli { verb, logging } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    raise_open_file_limit();
    let result = logging.install().and_then(|()| match verb {
        Verb::Up(args) => block_on(up::run(args, &logging)),
        Verb::Validate(args) => validate::run(&args),
        Verb::Import(args) => import::run(&args),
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
