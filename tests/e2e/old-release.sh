#!/usr/bin/env bash
# old-release.sh DIR: builds release 0.1 from this repository's history, for the upgrade tests.
# It leaves DIR/topicmesh and DIR/chart, and does nothing if they are there.
set -euo pipefail

commit=11fb511
mkdir -p "$1"
dir=$(realpath "$1")
[[ -x $dir/topicmesh && -d $dir/chart ]] && exit

cd "$(dirname "$0")/../.."
if ! git cat-file -e "$commit^{commit}"; then
  echo "Release 0.1 is commit $commit, which this clone lacks. Run: git fetch --unshallow" >&2
  exit 1
fi
work=$(mktemp -d "$dir/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
git archive "$commit" | tar -x -C "$work"
cd "$work"
CARGO_TARGET_DIR=target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
  cargo build --quiet --locked --package topicmesh
rm -rf "$dir/chart"
mv charts/topicmesh "$dir/chart"
strip -o "$dir/topicmesh" target/debug/topicmesh
