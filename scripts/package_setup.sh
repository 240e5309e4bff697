#!/usr/bin/env bash
# Fetches LibTorch and the other libraries that bin/lockstep needs, from conda-forge, into this folder.
# Run it once after unpacking, and again if you move the folder.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
installer=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "setup: found no micromamba, mamba or conda; install one and put it on PATH" >&2
  exit 1
}

rm -rf "$root/lib/lockstep/env"
"$installer" create --yes --quiet --override-channels --channel conda-forge \
  --prefix "$root/lib/lockstep/env" --file "$root/lib/lockstep/packages.txt" >&2
"$root/bin/lockstep" --version
