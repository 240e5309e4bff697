#!/usr/bin/env bash
# Packs the built program, its recipes and its manual. `./run package` calls this from the root.
set -euo pipefail

# What the program loads or starts. The package asks for the very builds that it was linked against.
needed=(fmt jinja2 libarchive libarrow libcurl libhwy libparquet libstdcxx libtorch openssl python
  transformers ucx xxhash yaml-cpp zlib)

pin_of() {
  local record
  for record in "$LOCKSTEP_ENV/conda-meta/$1"-*.json; do
    record=$(basename "$record" .json)
    if [[ $record =~ ^$1-([^-]+)-([^-]+)$ ]]; then
      echo "$1=${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
      return
    fi
  done
  echo "package: the environment has no $1" >&2
  return 1
}

version=$(build/lockstep --version | sed -n '1s/^lockstep //p')
name=lockstep-$version-linux-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

cmake --install build --component runtime --strip --prefix "$stage/$name" >/dev/null
install -m 755 scripts/package_setup.sh "$stage/$name/setup"
mkdir -p "$stage/$name/lib/lockstep"
for package in "${needed[@]}"; do pin_of "$package"; done >"$stage/$name/lib/lockstep/packages.txt"

tar --create --gzip --owner 0 --group 0 --file "build/$name.tar.gz" --directory "$stage" "$name"
echo "$PWD/build/$name.tar.gz"
