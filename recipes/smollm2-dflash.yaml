# Trains a DFlash draft for SmolLM2, on its own answers to GSM8K's questions. docs/drafts.md has the
# commands that make the answers, and that measure the draft.
task: dflash
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: answers.jsonl
  eval: 0.02
  seq_length: 384
draft:
  layers: 2
  block_size: 4
  anchors: 64
  mask_token: 3  # <repo_name>, which no conversation uses
  states: offline
  dump: runs/smollm2-states
  distill: false
train:
  steps: 300
  global_batch: 4
  micro_batch: 4
optimizer:
  type: muon
  lr: 4e-3
schedule:
  type: wsd
  warmup_steps: 10
  decay_steps: 150
eval:
  every: 50
