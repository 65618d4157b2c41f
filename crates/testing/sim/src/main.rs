//! `simulate COUNT [FIRST]` runs that many seeds. With a count of 1 it tells what happens,
//! and with `RUST_LOG=trace` also each record that a shard applies and all that the clients see.

use std::{env, panic, process::ExitCode};

use topicmesh_sim::{Plan, announce_failure, run_seeds};
use tracing_subscriber::EnvFilter;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> =
        env::args().skip(1).map(|argument| argument.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count]) => (count, 0),
        Ok(&[count, first]) => (count, first),
        _ => {
            eprintln!("usage: simulate COUNT [FIRST_SEED]");
            return ExitCode::from(2);
        }
    };
    if count == 1 {
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
        log.without_time().with_target(false).with_ansi(false).init();
    }
    // A release build ends at a panic, so the run cannot report it.
    panic::set_hook(Box::new(|panic| announce_failure(panic)));
    let outcome = run_seeds(first..first + count, 20, |seed| Plan {
        is_traced: count == 1,
        ..Plan::from_seed(seed)
    });
    println!("{}", outcome.tally);
    println!("failures: {}", outcome.failures.len());
    if outcome.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
