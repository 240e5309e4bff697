"""Checks that each folder of src/ includes only folders on lower rows. Arguments: C++ files."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROWS_FROM_THE_BOTTOM = [
    ["base"],
    ["recipe"],
    ["plan", "mlperf"],
    ["ops", "comm", "formats", "dialects"],
    ["parallel"],
    ["weights", "optim", "data", "stream"],
    ["models"],
    ["engine", "infer"],
    ["tasks"],
    ["check", "convert"],
    ["launch"],
    ["cli"],
]
ROW_OF = {folder: row for row, folders in enumerate(ROWS_FROM_THE_BOTTOM) for folder in folders}
WITHOUT_LIBTORCH = {"base", "recipe", "plan", "mlperf"}
LIBTORCH = {"ATen", "c10", "torch"}
INCLUDED_FOLDER = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/')


def objection(folder: str, included: str) -> str | None:
    if included == "..":
        return "include by the path from src/"
    if included in LIBTORCH and folder in WITHOUT_LIBTORCH:
        return f"{folder} must not use LibTorch"
    if included != folder and ROW_OF.get(included, -1) >= ROW_OF[folder]:
        return f"{folder} includes {included}, which is not on a lower row"
    return None


def faults(path: Path) -> Iterator[str]:
    if path.parts[0] != "src":
        return
    folder = path.parts[1]
    if folder not in ROW_OF:
        yield f"{path}: {folder} has no row; give it one in scripts/check_layers.py"
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        include = INCLUDED_FOLDER.match(line)
        if include and (reason := objection(folder, include[1])):
            yield f"{path}:{number}: {reason}"


if __name__ == "__main__":
    found = [fault for argument in sys.argv[1:] for fault in faults(Path(argument))]
    sys.exit("\n".join(found) or None)
