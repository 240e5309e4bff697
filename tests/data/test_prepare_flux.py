"""`lockstep prepare flux`, on files that pyarrow wrote and into shards that tarfile reads."""

import http.server
import json
import os
import sys
import threading

import numpy as np
import pytest

from support import flux_samples as samples
from support.runs import LOCKSTEP, ROOT, lockstep, run_program

INGEST_YAML = "primus/primus/configs/data/megatron/diffusion/preprocessing/mlperf_flux1.yaml"
# A child's peak starts at its parent's, so the parent must be small.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def prepare(*arguments, **options):
    return lockstep("prepare", "flux", *arguments, "--retry-seconds", 0.001, "--json", **options)


def splits_of(*arguments):
    return json.loads(prepare(*arguments).stdout)["splits"]


def evaluate(folder, *overrides, **options):
    recipe = ROOT / "recipes" / "flux-tiny.yaml"
    output = folder.parent / "run"
    return lockstep(
        "eval", recipe, f"data.eval={folder}", f"output={output}", *overrides, "--json", **options
    )


def assert_holds(split, files):
    assert sorted(path.name for path in split.glob("*.tar")) == [
        f"shard_{n:06}.tar" for n in range(len(files))
    ]
    for number, rows in enumerate(files):
        shard = split / f"shard_{number:06}.tar"
        assert samples.read_shard(shard) == [item for row in rows for item in samples.members_of(row).items()]
        assert shard.with_suffix(".tar.idx").read_bytes() == samples.energon_index(shard)


class Files(http.server.BaseHTTPRequestHandler):
    """Serves `server.folder`. `server.faults[name]` lists what goes wrong with the next requests."""

    def do_GET(self):
        name = self.path.rsplit("/", 1)[-1]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((name, start))
        fault = (self.server.faults.get(name) or [None]).pop(0)
        if isinstance(fault, int):
            return self.send_error(fault)
        content = (self.server.folder / self.path[1:]).read_bytes()
        start = 0 if fault == "no ranges" else start
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        body = content[start:]
        self.wfile.write({"cut": body[:1000], "garbled": body[::-1]}.get(fault, body))
        return None

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as running:
        running.folder, running.faults, running.requests = tmp_path, {}, []
        running.address = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def publish(server, name):
    samples.write_manifest(server.folder / name, f"{server.address}/{name}")
    return f"{server.address}/{name}.uri"


def test_ingest_keeps_every_cell_and_timestep_and_needs_no_training_split(tmp_path):
    files = samples.write_arrow_folder(tmp_path / "coco", [13, 11])
    report = splits_of(tmp_path / "coco", "-o", tmp_path / "out")
    assert report == {"val": {"samples": 24, "shards": 2, "kept_shards": 0, "by_timestep": [3] * 8}}
    assert_holds(tmp_path / "out/val", files)
    info = json.loads((tmp_path / "out/.nv-meta/.info.json").read_text())
    assert info["shard_counts"] == {"val/shard_000000.tar": 13, "val/shard_000001.tar": 11}


def test_entries_that_are_not_arrow_take_no_slot_and_shift_no_shard(tmp_path):
    files = samples.write_arrow_folder(tmp_path / "cc12m", [2, 3, 4])
    manifest = samples.write_manifest(tmp_path / "cc12m", "cc12m")
    splits_of(manifest, "-o", tmp_path / "out", "--max-files", 2)
    assert_holds(tmp_path / "out/train", files[:2])
    assert splits_of(manifest, "-o", tmp_path / "out")["train"]["kept_shards"] == 2
    assert_holds(tmp_path / "out/train", files)


def test_keys_that_a_reader_would_misread_stay_apart(tmp_path):
    rows = samples.make_rows(6)
    keys = ["../a.b", "twin", "twin", "é" * 90, None, ""]
    samples.write_arrow(
        tmp_path / "val/a.arrow", [row | {"__key__": key} for row, key in zip(rows, keys, strict=True)]
    )
    splits_of(tmp_path / "val", "-o", tmp_path / "out")
    sidecars = samples.read_shard(tmp_path / "out/val/shard_000000.tar")[4::5]
    assert [name.split(".")[0] for name, _ in sidecars] == [
        "___a_b",
        "twin",
        "twin_2",
        "é" * 90,
        "00000004",
        "_5",
    ]
    assert [json.loads(content)["key"] for _, content in sidecars] == [*keys[:4], "00000004", ""]
    assert json.loads(evaluate(tmp_path / "out").stdout)["eval_samples"] == 6


def test_a_download_outlasts_busy_servers_cut_lines_and_wrong_bytes(tmp_path, server):
    files = samples.write_arrow_folder(tmp_path / "coco", [3, 3, 3])
    first, second, third = (f"data-0000{number}-of-00003.arrow" for number in range(3))
    server.faults = {"coco.md5": [503], first: [429, "cut", 500, "cut"], second: ["garbled"]}
    server.faults[third] = ["cut", "no ranges"]
    splits_of(publish(server, "coco"), "-o", tmp_path / "out")
    assert_holds(tmp_path / "out/val", files)
    assert [start for name, start in server.requests if name == first] == [0, 0, 1000, 1000, 2000]
    assert not list((tmp_path / "out").rglob("*.arrow"))


def test_a_failed_ingest_is_not_trained_on_and_the_same_command_finishes_it(tmp_path, server):
    files = samples.write_arrow_folder(tmp_path / "coco", [3, 3])
    command = (publish(server, "coco"), "-o", tmp_path / "out")
    second = "data-00001-of-00002.arrow"
    server.faults = {second: ["cut"] + [500] * 5}
    assert f"{second} in 6 tries" in prepare(*command, status=2).stderr
    assert "has not finished" in evaluate(tmp_path / "out/val", status=2).stderr
    server.requests.clear()
    splits_of(*command)
    assert [request for request in server.requests if "arrow" in request[0]] == [(second, 1000)]
    assert_holds(tmp_path / "out/val", files)


def test_a_half_written_shard_is_made_again_whoever_wrote_it(tmp_path):
    files = samples.write_arrow_folder(tmp_path / "val", [4, 4, 4])
    split = tmp_path / "out/val"
    samples.write_tarfile_shard(split / "shard_000000.tar", files[0][:2])  # Closed early, but well formed.
    (tmp_path / "out/.nv-meta").mkdir()
    (tmp_path / "out/.nv-meta/index.sqlite").touch()
    splits_of(tmp_path / "val", "-o", tmp_path / "out")
    assert_holds(split, files)
    assert not (tmp_path / "out/.nv-meta/index.sqlite").exists()
    after_two_samples = np.fromfile(split / "shard_000001.tar.idx", "<u8")[2]
    os.truncate(split / "shard_000001.tar", after_two_samples)
    assert "shard_000001.tar is half-written" in evaluate(split, status=2).stderr
    assert splits_of(tmp_path / "val", "-o", tmp_path / "out")["val"]["kept_shards"] == 2
    assert_holds(split, files)


def test_other_data_is_never_overwritten(tmp_path):
    files = samples.write_arrow_folder(tmp_path / "val", [2])
    samples.write_arrow_folder(tmp_path / "other", [1, 1])
    splits_of(tmp_path / "val", "-o", tmp_path / "out")
    for source in ([tmp_path / "other", "--split", "val"], ["--synthetic", 8]):
        errors = lockstep("prepare", "flux", *source, "-o", tmp_path / "out", status=2).stderr
        assert "was made from data-00000-of-00001.arrow" in errors
    assert_holds(tmp_path / "out/val", files)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean": None}, "row 1: it has no bytes in `mean`"),
        ({"mean": samples.npy(np.zeros((16, 8, 8), np.float16))}, "row 1: mean holds <f2"),
        ({"mean": samples.npy(np.zeros((4, 8, 8), np.uint16))}, "row 1: mean has the shape [4, 8, 8]"),
        ({"timestep": 8}, "row 1: its timestep is 8"),
        ({}, "it lacks the stream's end"),
    ],
)
def test_a_bad_arrow_file_is_named_and_leaves_no_shard(tmp_path, change, message):
    first, second = samples.make_rows(2)
    file = samples.write_arrow(tmp_path / "val/a.arrow", [first, second | change])
    if not change:
        os.truncate(file, file.stat().st_size - 8)
    errors = prepare(file.parent, "-o", tmp_path / "out", status=2).stderr
    assert f"{file}: " in errors
    assert message in errors
    assert not list((tmp_path / "out").rglob("shard*"))


def test_memory_does_not_grow_with_a_file_or_its_batch(tmp_path):
    def peak_megabytes(rows):
        row = samples.make_rows(1, shapes=samples.SHAPES | {"t5_encodings": (256, 4096)})[0]
        file = samples.write_arrow(tmp_path / f"{rows}/val.arrow", [row] * rows, rows_in_a_batch=rows)
        command = [LOCKSTEP, "prepare", "flux", file, "-o", file.parent]
        return int(run_program(sys.executable, "-S", "-c", PRINT_PEAK, *command).stdout.split()[-1]) / 1000

    assert peak_megabytes(80) < peak_megabytes(16) + 60


def test_primus_ingest_file_runs_with_overrides(tmp_path, server, corpus):
    train = samples.write_arrow_folder(tmp_path / "cc12m", [2, 2, 2])
    val = samples.write_arrow_folder(tmp_path / "coco", [3])
    samples.write_empty_encodings(tmp_path / "empty")
    command = [
        corpus / INGEST_YAML,
        f"datasets.0.manifest_url={publish(server, 'cc12m')}",
        f"datasets.coco.manifest_url={publish(server, 'coco')}",
        f"empty_encodings.manifest_url={publish(server, 'empty')}",
        "pipeline.max_files=2",
        f"output.output_dir={tmp_path / 'out'}",
    ]
    sources = json.loads(prepare(*command, "--dry-run").stdout)["sources"]
    assert [source.startswith(server.address) for source in sources.values()] == [True] * 3
    assert (
        "did you mean 'max_workers'"
        in prepare(*command, "pipeline.max_worker=1", "--dry-run", status=2).stderr
    )
    splits_of(*command)
    assert_holds(tmp_path / "out/train", train[:2])
    assert_holds(tmp_path / "out/val", val)
    for file in (tmp_path / "empty").iterdir():
        assert (tmp_path / "out/empty_encodings" / file.name).read_bytes() == file.read_bytes()


def test_shards_that_primus_wrote_score_the_same_with_or_without_an_index(tmp_path):
    files = samples.write_arrow_folder(tmp_path / "val", [7, 9])
    splits_of(tmp_path / "val", "-o", tmp_path / "own")
    for number, rows in enumerate(files):
        shard = samples.write_tarfile_shard(tmp_path / f"primus/val/shard_{number:06}.tar", rows)
    shard.with_suffix(".tar.idx").write_bytes(samples.energon_index(shard))
    result = json.loads(evaluate(tmp_path / "primus").stdout)
    assert result == json.loads(evaluate(tmp_path / "own").stdout)
    assert result["eval_timestep_counts"] == [3, 3, 3, 3, 3, 1, 0, 0]
