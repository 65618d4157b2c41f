//! `simulate COUNT [FIRST]` runs that many seeds. With a count of 1 it tells what happens.

use std::{env, process::ExitCode};

use topicmesh_sim::{Plan, run_seeds};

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
    let outcome = run_seeds(first..first + count, 20, |seed| Plan {
        is_traced: count == 1,
        ..Plan::from_seed(seed)
    });
    println!("{}", outcome.tally);
    for (seed, violation) in &outcome.failures {
        println!("seed {seed}: {violation}; see it with `make simulate SEEDS=1 FIRST={seed}`");
    }
    if outcome.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
