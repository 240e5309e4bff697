# MLPerf Training's flux1 benchmark, closed division: 11.9 billion parameters, 512 samples a step.
#   lockstep check recipes/flux-mlperf.yaml --ranks 16 --memory 80GB
# `lockstep prepare flux` makes the data; see docs/flux-data.md. The submitter's name, the platform
# and the log's path come from MLPerf's environment variables; see docs/mlperf-runs.md.
task: flux
precision: bf16

# With no `model`, it is the benchmark's, on the benchmark's fresh weights.

data:
  train: data/flux/train
  eval: data/flux/val

flux:
  eval_timesteps: dataset

train:
  steps: 16000  # Past the slowest reference run. A run that reaches the target ends there.
  global_batch: 512
  micro_batch: 8

optimizer:
  lr: 2.0e-4
  betas: [0.9, 0.95]
  eps: 1.0e-8
  weight_decay: 0.1

schedule:
  warmup_steps: 1600

parallel:
  shard: -1

checkpoint:
  every: 0  # A save would be on the clock, and a timed run cannot resume.

eval:
  every_samples: 262144
  target_loss: 0.586

mlperf:
  enabled: true
  linear_precision: bfloat16
  attention_precision: bfloat16
  communication_precision: bfloat16
  warmup_steps: 2
