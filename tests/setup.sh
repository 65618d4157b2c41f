#!/usr/bin/env bash
# Installs one thing that the tests need into a directory, without root. Does nothing if it is there.
set -euo pipefail

usage="usage: tests/setup.sh python|rabbitmq|rabbitmq-3|actionlint DIR"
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

# conda_forge PACKAGE PROGRAM..., where the programs are paths that the package puts in the directory.
conda_forge() {
  local package=$1 installer
  shift
  (cd "$dir" && ls "$@") &>/dev/null && return
  for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
      # The installer's own cache may be where only root can write.
      CONDA_PKGS_DIRS=$(dirname "$dir")/conda-cache \
        "$installer" create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge \
        "$package"
      return
    fi
  done
  echo "This needs $package from conda-forge. Install micromamba, mamba or conda," \
    "or make $dir an environment that has it." >&2
  exit 1
}

shopt -s nullglob
rabbitmq=(lib/rabbitmq/sbin/rabbitmq-server bin/erl)
case $what in
python) python ;;
rabbitmq) conda_forge rabbitmq-server=4.2 "${rabbitmq[@]}" ;;
rabbitmq-3) conda_forge rabbitmq-server=3.13 "${rabbitmq[@]}" ;;
actionlint) conda_forge actionlint=1.7.12 bin/actionlint ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
