#!/usr/bin/env bash
# run.sh CMD...: runs CMD with a Kubernetes cluster that has topicmesh's image.
#
# That is a new tests/testcluster with TOPICMESH_BIN as its image, which ends with CMD. Or it is
# the context that E2E_CONTEXT names, where E2E_IMAGE must be. The current context is never used.
# E2E_OLD_RELEASE names what old-release.sh has built, which the upgrade tests need.
set -euo pipefail

testcluster=$(dirname "$0")/../testcluster/testcluster

if [[ -n ${E2E_CONTEXT:-} ]]; then
  : "${E2E_IMAGE:?name an image that the cluster has or can pull, as REPOSITORY:TAG}"
  exec "$@"
fi

: "${TOPICMESH_BIN:?name the topicmesh binary}"
if ((EUID != 0)); then
  echo "The test cluster needs root. Or name a cluster of your own:" \
    "make e2e E2E_CONTEXT=kind-kind E2E_IMAGE=topicmesh:dev" >&2
  exit 1
fi

# Not /tmp by default, which is often memory: the volumes and the images go here.
work=$(mktemp -d "${TMPDIR:-/var/tmp}/topicmesh-e2e.XXXXXX")
export TESTCLUSTER_DIR=$work/cluster
trap '"$testcluster" down && rm -rf "$work"' EXIT
"$testcluster" up
strip -o "$work/topicmesh" "$TOPICMESH_BIN"
"$testcluster" load-image topicmesh:e2e "$work/topicmesh"
if [[ -n ${E2E_OLD_RELEASE:-} ]]; then
  "$testcluster" load-image topicmesh:0.1 "$E2E_OLD_RELEASE/topicmesh"
fi
E2E_CONTEXT=testcluster E2E_IMAGE=topicmesh:e2e E2E_OWN_CLUSTER=1 "$testcluster" exec "$@"
