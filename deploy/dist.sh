#!/usr/bin/env bash
# Packs a binary and the chart as a release has them. IMAGE, if set, becomes the chart's repository.
set -euo pipefail

binary=${1:?usage: deploy/dist.sh BINARY DIR}
out=${2:?usage: deploy/dist.sh BINARY DIR}
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=$("$binary" --version | cut -d ' ' -f 2)
if ! grep -qFx "appVersion: $version" "$checkout/charts/topicmesh/Chart.yaml"; then
  echo "the binary is $version, and the chart is not; give them one version" >&2
  exit 1
fi
platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed 's/x86_64/amd64/; s/aarch64/arm64/')

mkdir -p "$out"
cp "$binary" "$work/topicmesh"
cp -R "$checkout/LICENSE" "$checkout/README.md" "$checkout/deploy/examples" "$work"
tar -czf "$out/topicmesh-v$version-$platform.tar.gz" -C "$work" topicmesh LICENSE README.md examples

cp -RL "$checkout/charts/topicmesh" "$work/chart"
sed "s|^  repository: .*|  repository: ${IMAGE:-topicmesh}|" \
  "$checkout/charts/topicmesh/values.yaml" >"$work/chart/values.yaml"
helm package "$work/chart" --destination "$out"
