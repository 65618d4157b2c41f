//! libFuzzer over the target that `FUZZ_TARGET` names. `fuzz/run.sh` builds and runs it.
#![no_main]

use std::{env, sync::LazyLock};

use topicmesh_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == wanted);
    found
        .unwrap_or_else(|| panic!("set FUZZ_TARGET to one of {:?}", TARGETS.map(|(name, _)| name)))
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
