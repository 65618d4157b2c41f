#!/usr/bin/env bash
# Runs client libraries' own test suites, from their packages, against RabbitMQ and topicmesh.
set -euo pipefail

dir=$(realpath -m "${1:?usage: run.sh DIR [SUITE...]}")
here=$(realpath "$(dirname "$0")")
shift

if [[ ! -e $dir/installed ]]; then
  python3 -m venv "$dir/venv"
  cd "$dir"
  libraries=(aio-pika==10.2.1 aiormq==7.2.4 amqp==5.4.2 kombu==5.7.0)
  venv/bin/pip install --quiet "${libraries[@]}" aiomisc-pytest pytest-timeout shortuuid
  # Only the source packages have the tests.
  venv/bin/pip download --quiet --no-deps --no-binary aio-pika,aiormq,amqp,kombu "${libraries[@]}"
  npm pack --silent amqplib@0.10.5
  for archive in *gz; do
    mkdir -p "${archive%-*}"
    tar --extract --strip-components=1 --file "$archive" --directory "${archive%-*}"
  done
  (cd amqplib && npm install --silent --ignore-scripts --no-audit --no-fund)
  touch installed
fi

# The suites assume the usual ports, and call some where they expect nothing. So they get a
# network of their own, with nothing but loopback.
export PYTHONPATH=$here:$here/..:$here/../..
exec unshare --net --map-root-user sh -c 'ip link set lo up && exec "$@"' sh \
  "$dir/venv/bin/python" "$here/compare.py" "$dir" "$@"
