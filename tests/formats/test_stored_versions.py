"""What users stored in each format's first version still opens whole. Never write these files again."""

import json
import shutil

import pytest

from support.runs import ROOT, lockstep, read_metrics

STORED = ROOT / "tests/formats/version-1"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_checkpoint_resumes_on_its_prepared_data_as_the_unbroken_run_went_on(ranks, tmp_path):
    """Two ranks saved step 2, with Muon's and AdamW's state. The metrics are those of all four steps."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    assert json.loads((tmp_path / "step-2/manifest.json").read_text())["version"] == 1
    lockstep("train", "recipe.yaml", "checkpoint.resume_from=step-2", "--ranks", ranks, cwd=tmp_path)
    for resumed, unbroken in zip(read_metrics(tmp_path / "run"), read_metrics(STORED)[2:], strict=True):
        for field in ("step", "loss", "grad_norm", "total_tokens"):
            assert resumed[field] == pytest.approx(unbroken[field], abs=1e-4)
