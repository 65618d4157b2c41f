#!/usr/bin/env bash
# Installs one thing that the tests need into a directory, without root. Does nothing if it is there.
set -euo pipefail

usage="usage: tests/setup.sh python|rabbitmq DIR"
what=${1:?$usage}
dir=${2:?$usage}
tests=$(dirname "$0")

python() {
  local lists=("$tests"/requirements.txt "$tests"/*/requirements.txt)
  cat "${lists[@]}" | cmp -s - "$dir/installed.txt" && return
  python3 -m venv "$dir"
  "$dir/bin/pip" install --quiet --disable-pip-version-check "${lists[@]/#/--requirement=}"
  cat "${lists[@]}" >"$dir/installed.txt"
}

rabbitmq() {
  [[ -x $dir/lib/rabbitmq/sbin/rabbitmq-server && -x $dir/bin/erl ]] && return
  local installer
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      "$installer" create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge \
        rabbitmq-server=4.2
      return
    fi
  done
  echo "The tests compare with RabbitMQ from conda-forge. Install micromamba, mamba or conda," \
    "or set RABBITMQ_HOME to an environment that has rabbitmq-server." >&2
  exit 1
}

shopt -s nullglob
case $what in
python) python ;;
rabbitmq) rabbitmq ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
