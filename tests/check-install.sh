#!/usr/bin/env bash
# Installs the last commit as a user would, and runs an address with it outside the checkout.
set -euo pipefail

build=${1:?usage: tests/check-install.sh BUILD_DIR}
checkout=$(git rev-parse --show-toplevel)
commit=$(git rev-parse HEAD)
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
cd "$work"

cargo install --locked --git "file://$checkout" --rev "$commit" --root . --target-dir "$build" topicmesh

cat >prices.yaml <<END
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata: {name: prices}
spec: {shards: 3}
END
bin/topicmesh up prices.yaml --data-dir data --port 0 &
for _ in {1..600}; do
  [[ -f data/cluster.json ]] && break
  sleep 0.1
done
grep -o 'amqp://[^"]*' data/cluster.json |
  xargs bin/topicmesh bench --exchange prices --publishers 3 --subscriptions 3 --messages 10000
