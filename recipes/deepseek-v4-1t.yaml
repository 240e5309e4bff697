# Pre-trains a DeepSeek-V4-style model with latent attention on 1,024 ranks:
# 1.07 trillion parameters, of which 38 billion are active for a token.
# DATA is the prefix of a .bin/.idx corpus of about a trillion tokens.

precision: bf16

model:
  config:
    model_type: deepseek_v4_mla
    vocab_size: 131072
    hidden_size: 7168
    num_hidden_layers: 61
    num_nextn_predict_layers: 1  # A multi-token prediction layer, which is number 61.
    tie_word_embeddings: false
    rms_norm_eps: 1.0e-6
    initializer_range: 0.02
    hidden_dropout: 0.0

    # Multi-head latent attention.
    num_attention_heads: 128
    q_lora_rank: 1536
    kv_lora_rank: 512
    qk_nope_head_dim: 128
    qk_rope_head_dim: 64
    v_head_dim: 128
    qk_layernorm: true
    attention_dropout: 0.0
    attention_scale_factor: 1.0
    max_position_embeddings: 4096
    rope_parameters:  # These values multiply attention logits by 1.59.
      rope_type: yarn
      rope_theta: 10000.0
      factor: 40.0
      original_max_position_embeddings: 4096
      beta_fast: 32.0
      beta_slow: 1.0
      mscale: 0.707
      mscale_all_dim: 0.707

    # Every layer has experts. The first three choose them by token id.
    first_k_dense_replace: 0
    intermediate_size: 18432  # Of dense layers, if you add any.
    num_hash_layers: 3
    n_routed_experts: 384
    num_experts_per_tok: 8
    moe_intermediate_size: 2048
    n_shared_experts: 1
    shared_intermediate_size: 2048
    n_group: 1
    topk_group: 1
    scoring_func: sigmoid
    use_routing_bias: true
    norm_topk_prob: true
    routed_scaling_factor: 2.5
    swiglu_limit: 10.0

    # Hyper-connections: four residual streams, averaged at the end.
    hc_mult: 4
    hc_sinkhorn_iters: 20
    hc_eps: 1.0e-6
    hc_norm_eps: 1.0e-6
    hc_head: false

data:
  train: ${DATA:data/corpus_text_document}
  seq_length: 4096
  megatron:
    seed: 1234
    samples: 256_000_000  # steps × global_batch, so that the order is never replayed.

train:
  steps: 250_000  # Of 4,194,304 tokens each.
  global_batch: 1024
  micro_batch: 1
  clip_norm: 1.0
  loss_chunks: 4
  # Most layers of each chunk are recomputed whole; the others recompute their activations.
  recompute: selective
  recompute_layers:
    [0-2, 3-5, 7-9, 11-13, 15-17, 19-21, 23-25, 27-28, 31-32, 35-36, 38-40, 42-44, 46-47, 50-51, 54-55]
  recompute_modules:
    mlp.experts.activation: 0-61
    mlp.shared.activation: 0-61

optimizer:
  type: muon
  lr: 1.0e-4
  betas: [0.9, 0.95]
  eps: 1.0e-8
  weight_decay: 0.1
  qk_clip: 100.0
  muon:
    momentum: 0.95
    nesterov: true
    matched_rms: 0.2
    schedule:  # Eight fast iterations, then two that settle the singular values at 1.
      - {coefficients: [3.4445, -4.775, 2.0315], steps: 8}
      - {coefficients: [2.0, -1.5, 0.5], steps: 2}
    adamw: [embedding.weight, head.weight]
    gather_gb: 1
    newton_schulz_gb: 1
    update_gb: 4

schedule: {type: wsd, warmup_steps: 2000, decay_steps: 25_000, end_lr: 1.0e-5}

moe: {balance_loss: 0.0006, balance_scope: sequence, bias_update_rate: 0.002}
mtp: {loss_weight: 0.3}

# At 1,024 ranks this leaves 32 for data parallelism, so a step has 32 micro-batches.
parallel:
  tensor: 4
  pipeline: 8
  chunks: 2
  expert: 64
  shard: -1
  accumulation: whole
  overlap_p2p: true
  overlap_b_f: true
  stages:  # The first also holds the embedding; the last, the head and the prediction layer.
    - 0-2,31-34
    - 3-6,35-37
    - 7-10,38-41
    - 11-14,42-45
    - 15-18,46-49
    - 19-22,50-53
    - 23-26,54-58
    - 27-30,59-60

checkpoint: {every: 500, keep: 3, async: true}
