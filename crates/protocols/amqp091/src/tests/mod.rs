//! Seeded property tests of the codec. `amq-protocol`, which shares no code with it, is the oracle.

mod framing;
mod generate;
mod methods;
mod properties;

use amq_protocol::frame::{AMQPFrame, gen_frame};
use fastrand::Rng;

/// Runs `check` once for each seed. The last seed that a failed test printed is the one at fault.
fn for_seeds(count: u64, mut check: impl FnMut(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).expect("the oracle writes what we generate").write
}
