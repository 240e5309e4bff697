"""Running the programs that the build leaves, and reading what they write."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ("build-sanitize" if os.environ.get("LOCKSTEP_PRESET") == "sanitize" else "build")
LOCKSTEP = BUILD / "lockstep"
PROBE = BUILD / "tests" / "lockstep_probe"


def as_overrides(settings):
    """{"train.steps": 5} as ["train.steps=5"]."""
    return [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in settings.items()]


def run_program(program, *arguments, status=0, **options):
    """Runs it to its end, and fails unless it exits with `status`. Options are subprocess.run's."""
    command = [str(word) for word in (program, *arguments)]
    options.setdefault("timeout", 600)
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, f"{command} exited with {result.returncode}:\n{result.stderr}"
    return result


def lockstep(*arguments, **options):
    return run_program(LOCKSTEP, *arguments, **options)


def write_recipe(path, settings):
    """Writes a native recipe from dotted keys. Unless they say otherwise, its output lies beside it."""
    tree = {"output": path.parent / "run"}
    for key, value in settings.items():
        *sections, name = key.split(".")
        section = tree
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    path.write_text(json.dumps(tree, indent=2, default=os.fspath))
    return path


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_metrics(output, having="loss"):
    """The lines of a run's metrics.jsonl that have this field: steps, or with "eval_loss" evaluations."""
    lines = (output / "metrics.jsonl").read_text().splitlines()
    return [line for line in map(json.loads, lines) if having in line]


def exported(output):
    return (output / "export/model.safetensors").read_bytes()


def files_in(folder):
    """The content of every file under the folder, by its relative path."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(launcher, folder, pattern):
    while not any(folder.glob(pattern)):
        assert launcher.poll() is None, "the run ended first"
        time.sleep(0.001)


def process_of_rank(launcher, rank):
    """The id of a process that `--ranks` started."""
    for child in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split():
        if f"LOCKSTEP_RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
            return int(child)
    raise AssertionError(f"no rank {rank}")
