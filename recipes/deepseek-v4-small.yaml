# The blocks and the optimizer of deepseek-v4-1t.yaml, small enough for a laptop, on bytes:
#   lockstep train recipes/deepseek-v4-small.yaml data.train=plays.txt --ranks 4
model:
  config:
    model_type: deepseek_v4_mla
    vocab_size: 256
    hidden_size: 64
    num_hidden_layers: 4
    num_attention_heads: 4
    q_lora_rank: 32
    kv_lora_rank: 32
    qk_nope_head_dim: 16
    qk_rope_head_dim: 8
    v_head_dim: 16
    n_routed_experts: 8
    num_experts_per_tok: 2
    moe_intermediate_size: 32
    num_hash_layers: 1
    swiglu_limit: 10
    hc_mult: 4
    num_nextn_predict_layers: 1
data:
  tokenizer: bytes
  seq_length: 128
  eval: 0.05
train:
  steps: 100
  global_batch: 8
  micro_batch: 2
optimizer:
  type: muon
  lr: 5e-3
  qk_clip: 100
schedule:
  type: wsd
  warmup_ratio: 0.05
moe:
  balance_loss: 6e-4
  bias_update_rate: 2e-3
parallel:
  pipeline: 2
  expert: 2
  shard: -1
  overlap_b_f: true
