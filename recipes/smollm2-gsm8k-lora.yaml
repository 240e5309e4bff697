# Teaches SmolLM2 to answer GSM8K's word problems, by training adapters on its projections:
#   lockstep train recipes/smollm2-gsm8k-lora.yaml data.train=gsm8k_train.jsonl
# The file has a `question` and an `answer` on each line. The export is a PEFT adapter folder.
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
lora:
  rank: 16
  alpha: 32
data:
  eval: 0.02
  columns: {prompt: question, completion: answer}
  seq_length: 512
train:
  steps: 100
  global_batch: 2
optimizer:
  lr: 5e-4
  weight_decay: 0
schedule:
  type: cosine
  warmup_ratio: 0.1
  end_lr: 5e-5
