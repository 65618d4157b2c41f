//! A whole address in one thread: the production engine and log, on a fake clock, network, disk
//! and subscription service. One seed decides everything, so a failure can be played again.
//!
//! A run has three acts. Clients work while faults strike; then all is healed, and every promise
//! must come true in bounded time; then the address must go quiet and give its disk back.

mod acts;
mod calls;
mod checks;
mod clients;
mod disk;
mod faults;
mod forwarder;
mod network;
mod node;
mod owner;
mod plan;
mod registry;
mod script;
mod tally;
mod trace;
mod world;

use std::{
    cell::Cell,
    fmt,
    ops::Range,
    panic,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

pub use checks::{Promise, Violation};
pub use disk::{FakeDisk, Losses, Misses};
pub use plan::{Bug, Fault, Plan};
pub use registry::FakeRegistry;
pub use script::Script;
pub use tally::Tally;
pub use world::World;

/// What came of many runs.
#[derive(Debug, Default)]
pub struct Outcome {
    pub tally: Tally,
    pub failures: Vec<(u64, Violation)>,
}

/// Runs each seed's plan, on all cores, and stops early after `max_failures`.
pub fn run_seeds(
    seeds: Range<u64>,
    max_failures: usize,
    plan: impl Fn(u64) -> Plan + Sync,
) -> Outcome {
    let (next, outcome) = (AtomicU64::new(seeds.start), Mutex::new(Outcome::default()));
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
        {
            let plan = plan(seed);
            SEED.set(Some(seed));
            let result = panic::catch_unwind(|| World::new(plan).run()).unwrap_or_else(|_| {
                Err(Promise::Progress.broken("a panic, which is printed above"))
            });
            let mut outcome = outcome.lock().expect("nothing panics under the lock");
            match result {
                Ok(tally) => outcome.tally.add(&tally),
                Err(violation) => {
                    announce_failure(&violation);
                    outcome.failures.push((seed, violation));
                }
            }
            if outcome.failures.len() >= max_failures {
                return;
            }
        }
    };
    thread::scope(|scope| {
        (1..thread::available_parallelism().map_or(1, usize::from))
            .for_each(|_| _ = scope.spawn(work));
        work();
    });
    outcome.into_inner().expect("nothing panics under the lock")
}

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Says which seed this thread was running, and how to play it again.
pub fn announce_failure(what: &dyn fmt::Display) {
    if let Some(seed) = SEED.get() {
        eprintln!("seed {seed}: {what}; see it with `make simulate SEEDS=1 FIRST={seed}`");
    }
}
