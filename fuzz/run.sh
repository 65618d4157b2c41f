#!/usr/bin/env bash
# Runs one fuzz target. The corpus, and any input that fails, are kept in target/fuzz/.
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1:?usage: fuzz/run.sh frames|frames10|selector|recovery|snapshot [SECONDS]}
dir=$PWD/target/fuzz
host=$(rustc --print host-tuple)
mkdir -p "$dir/corpus/$target"

if [[ $target == snapshot && ! -e $dir/corpus/snapshot/sound-0 ]]; then
  SNAPSHOT_CORPUS=$dir/corpus/snapshot cargo test --workspace --locked --test seeded snapshot
fi

# There is no unsafe code to sanitize, so coverage is all that is needed, and stable Rust has that.
flags="-Cpasses=sancov-module -Copt-level=2"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags cargo build --locked --package topicmesh-fuzz --features libfuzzer \
  --target "$host" --target-dir "$dir"

FUZZ_TARGET=$target "$dir/$host/debug/fuzz" "$dir/corpus/$target" \
  -artifact_prefix="$dir/$target-" -max_total_time="${2:-600}" -timeout=20 -len_control=0 \
  -print_final_stats=1
