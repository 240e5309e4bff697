#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS [TARGET…]]. `./run fuzz` calls this from the root. What the fuzzer learns is
# kept in build-sanitize/fuzz, and so is any input that breaks a parser.
set -euo pipefail

seconds=${1:-60}
targets=("${@:2}")
if [ ${#targets[@]} -eq 0 ]; then mapfile -t targets < <(ls tests/fuzz/inputs); fi

status=0
for target in "${targets[@]}"; do
  folder=build-sanitize/fuzz/$target
  mkdir -p "$folder/corpus"
  if LOCKSTEP_FUZZ=$target build-sanitize/tests/lockstep_fuzz -max_total_time="$seconds" -timeout=10 \
    -artifact_prefix="$folder/" "$folder/corpus" "tests/fuzz/inputs/$target" 2>"$folder/log"; then
    echo "$target: $(tail -n 1 "$folder/log")"
  else
    echo "$target: a fault; see $folder/log"
    status=1
  fi
done
exit $status
