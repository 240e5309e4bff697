# Continues training SmolLM2 on your own text, in a few minutes on a laptop:
#   lockstep train recipes/smollm2-finetune.yaml data.train=plays.txt --ranks 2
# For questions and answers, name the columns:
#   data.train=gsm8k.jsonl data.columns='{prompt: question, completion: answer}'
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  eval: 0.02
  seq_length: 512
train:
  steps: 50
  global_batch: 2
optimizer:
  lr: 1e-4
  weight_decay: 0.01
schedule:
  type: cosine
  warmup_ratio: 0.1
  end_lr: 1e-5
