#!/usr/bin/env bash
# Checks the given files, or all that git tracks or would add. `./run lint` calls this from the root,
# inside the environment. Every linter runs, whether or not an earlier one fails.
set -euo pipefail

jobs=${LOCKSTEP_JOBS:-$(nproc)}
cpp=() tidied=() python=() typed=() shell=() failed=()

sort_by_language() {
  local file=$1
  case $file in
    *.cpp) cpp+=("$file") tidied+=("$file") ;;
    *.h) cpp+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
    *.sh | run | .ci/run) shell+=("$file") ;;
  esac
}

collect_all() {
  local file
  git rev-parse --git-dir >/dev/null
  while IFS= read -r -d '' file; do
    if [ -f "$file" ]; then sort_by_language "$file"; fi
  done < <(git ls-files -z --cached --others --exclude-standard)
}

collect_given() {
  local file
  for file in "$@"; do
    if [ ! -f "$file" ]; then
      echo "lint: '$file' is not a file; give paths from the project's root" >&2
      exit 2
    fi
    file=$(realpath --relative-to=. -- "$file")
    sort_by_language "$file"
    # A full run sees each header through the sources that include it.
    if [[ $file == *.h ]]; then tidied+=("$file"); fi
  done
}

# The build compiles most sources in batches. clang-tidy has a fixed cost of seconds for each unit
# that it reads, so it gets the same batches.
# shellcheck disable=SC2317,SC2329  # `tidy` calls it.
units_of() {
  local file batch batches=()
  while IFS= read -r batch; do
    batches+=("$batch")
  done < <(sed -n 's|^ *"file": "\(.*/Unity/.*\)",\?$|\1|p' build/compile_commands.json)
  for file in "$@"; do
    grep -lF "/$file\"" /dev/null "${batches[@]}" || echo "$file"
  done
}

# shellcheck disable=SC2317,SC2329  # `check` calls it.
tidy() {
  # clang-tidy reads the precompiled headers, which saves it about ten seconds a file.
  cmake --build build --parallel "$jobs" --target lockstep_{plain,torch,testing}_headers \
    >build/lint.log 2>&1 || {
    cat build/lint.log
    return 1
  }
  units_of "$@" | sort -u | xargs -d '\n' -n 1 -P "$jobs" clang-tidy -p build --quiet
}

# check NAME FILE_COUNT COMMAND…
check() {
  local name=$1 count=$2 started=$SECONDS
  shift 2
  if [ "$count" -eq 0 ]; then return; fi
  "$@" || failed+=("$name")
  echo "lint: $name read $count files in $((SECONDS - started)) s" >&2
}

if [ $# -eq 0 ]; then collect_all; else collect_given "$@"; fi

check clang-format ${#cpp[@]} clang-format --dry-run --Werror "${cpp[@]}"
check layers ${#cpp[@]} python scripts/check_layers.py "${cpp[@]}"
check shellcheck ${#shell[@]} shellcheck "${shell[@]}"
check ruff-format ${#python[@]} ruff format --quiet --diff "${python[@]}"
check ruff ${#python[@]} ruff check --quiet "${python[@]}"
check mypy ${#typed[@]} mypy --no-error-summary "${typed[@]}"
check clang-tidy ${#tidied[@]} tidy "${tidied[@]}"

if [ ${#failed[@]} -gt 0 ]; then
  echo "lint: failed: ${failed[*]}" >&2
  exit 1
fi
