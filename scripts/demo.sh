#!/usr/bin/env bash
# Trains a small mixture of experts on the project's own docs. `./run demo` calls this from the root.
set -euo pipefail

output=runs/demo
rm -rf "$output"
mkdir -p "$output"
cat README.md docs/*.md >"$output/docs.txt"

build/lockstep train recipes/deepseek-v4-small.yaml \
  "data.train=$output/docs.txt" "output=$output" device=cpu --ranks 4 "$@"

echo "The results are in $PWD/$output: metrics.jsonl, summary.json, checkpoints/ and export/."
