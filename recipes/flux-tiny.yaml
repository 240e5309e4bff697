# A Flux of 693 thousand parameters that learns generated samples in seconds:
#   lockstep prepare flux --synthetic 1024 -o data/flux-tiny
#   lockstep train recipes/flux-tiny.yaml
task: flux

model:
  config:
    num_layers: 1
    num_single_layers: 2
    num_attention_heads: 4
    attention_head_dim: 24
    axes_dims_rope: [8, 8, 8]
    joint_attention_dim: 32
    pooled_projection_dim: 16

flux:
  text_tokens: 8
  latent_size: [8, 8]

data:
  train: data/flux-tiny/train
  eval: data/flux-tiny/val

train:
  steps: 100
  global_batch: 16
  micro_batch: 8

optimizer:
  lr: 3.0e-3

schedule:
  warmup_steps: 5

eval:
  every: 50
