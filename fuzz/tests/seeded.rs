//! A quick, seeded pass over the targets that have no property tests in their own crates.

use std::{env, fs, path::Path};

use fastrand::Rng;
use topicmesh_fuzz::{TARGETS, Target, sound_snapshot};

fn target(wanted: &str) -> Target {
    TARGETS.iter().find(|(name, _)| *name == wanted).unwrap().1
}

#[test]
fn the_log_keeps_what_was_synced_through_any_crashes_and_reports_any_damage() {
    for seed in 0..1500 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        // Half of the scripts do no damage, and then nothing may be missing.
        let verbs = if seed % 2 == 0 { 30 } else { 32 };
        let script: Vec<_> = (0..100).flat_map(|_| [random.u8(..verbs), random.u8(..)]).collect();
        target("recovery")(&script);
    }
}

#[test]
fn a_snapshot_that_makes_no_sense_is_refused_or_survived() {
    for seed in 0..6 {
        let (sound, mut random) = (sound_snapshot(seed), Rng::with_seed(seed));
        if let Some(corpus) = env::var_os("SNAPSHOT_CORPUS") {
            fs::write(Path::new(&corpus).join(format!("sound-{seed}")), &sound).unwrap();
        }
        for _ in 0..200 {
            let mut changed = sound.clone();
            changed[random.usize(..sound.len())] = random.u8(..);
            target("snapshot")(&changed);
        }
    }
}
