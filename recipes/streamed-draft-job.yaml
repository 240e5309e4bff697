# Trains a DFlash draft from streamed hidden states, and tries it. docs/launch.md has the keys.
#
#   lockstep launch recipes/streamed-draft-job.yaml data.inputs=chats.jsonl
#   lockstep launch recipes/streamed-draft-job.yaml data.inputs=chats.jsonl --slurm --nodes 3 --time 2:00:00
#
# A draft learns best from the target's own answers, which `lockstep generate --prompts` writes.
version: 1
output: runs/streamed-draft
tasks:
  # Tokenised as the recipe that reads it would: by the target's tokenizer and chat template.
  data:
    run: prepare text
    inputs: answers.jsonl
    output: <output>/data

  training:
    run: train
    replicas: 2
    recipe:
      task: dflash
      output: <output>/draft
      model: {from: HuggingFaceTB/SmolLM2-135M-Instruct}
      data: {train: <output>/data, seq_length: 384}
      draft:
        states: stream
        layers: 2
        block_size: 4
        anchors: 48
        mask_token: 3  # <repo_name>, which no conversation uses
      train: {steps: 1000, global_batch: 2}
      optimizer: {lr: 1e-3}
      schedule: {type: wsd, warmup_steps: 30}
      checkpoint: {every: 100}

  # The model is the target of the task that makes the draft.
  trial:
    run: generate
    draft: <output>/draft/export
