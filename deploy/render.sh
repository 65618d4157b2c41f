#!/usr/bin/env bash
# Prints deploy/topicmesh.yaml: the chart with its default values, but for the CRDs. Needs helm.
set -euo pipefail

cat <<END
# Written by \`make generate\` from charts/topicmesh. Put your image in place of the default.
apiVersion: v1
kind: Namespace
metadata:
  name: topicmesh-system
END
helm template topicmesh "$(dirname "$0")/../charts/topicmesh" --namespace topicmesh-system \
  --kube-version 1.34.0 --show-only templates/operator.yaml --show-only templates/registry.yaml \
  --show-only templates/roles.yaml |
  grep -v '^# Source: '
