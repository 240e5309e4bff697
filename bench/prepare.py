"""Writes a workload's initial weights and token rows: python -m bench.prepare FOLDER ROWS LENGTH.

The model's config is read from standard input. This is a process of its own because Linux counts a
parent's memory in the peak RSS of its children, so the parent must never load PyTorch.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

from bench.workloads import Files


def fill_routing_tables(model: torch.nn.Module) -> None:
    """transformers leaves a hashed router's table at zero, which would send every token to one expert."""
    for name, table in model.state_dict().items():
        if name.endswith("tid2eid"):
            tokens, chosen = table.shape
            table.copy_(torch.rand(tokens, model.config.n_routed_experts).argsort(dim=1)[:, :chosen])


def main() -> None:
    files = Files(Path(sys.argv[1]))
    shape = (int(sys.argv[2]), int(sys.argv[3]))
    config = transformers.AutoConfig.for_model(**json.load(sys.stdin))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    fill_routing_tables(model)
    model.save_pretrained(files.model)
    rows = torch.randint(config.vocab_size, shape).tolist()
    files.rows.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))


if __name__ == "__main__":
    main()
