# Learns a vector for each byte, from the byte two places on:
#   skip_gram train recipe.yaml data.train=plays.txt --ranks 2
task: skip_gram
output: runs/skip-gram
model:
  config: {vocab_size: 256, width: 32, distance: 2}
data:
  tokenizer: bytes
  seq_length: 128
  eval: 0.05
optimizer:
  lr: 2e-2
