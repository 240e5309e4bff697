output: run
model:
  config:
    model_type: llama
    vocab_size: 16
    hidden_size: 8
    intermediate_size: 8
    num_hidden_layers: 1
    num_attention_heads: 2
    initializer_range: 0.2
data: {train: prepared, seq_length: 8}
train: {steps: 4, global_batch: 2}
optimizer: {type: muon, lr: 3e-2, eps: 1e-3}
parallel: {shard: -1}
checkpoint: {every: 2}
