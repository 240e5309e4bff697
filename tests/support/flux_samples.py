"""Flux samples as other tools store them: pyarrow's streams, and tarfile's shards."""

import hashlib
import io
import json
import struct
import tarfile

import numpy as np
import pyarrow as pa

SHAPES = {"t5_encodings": (8, 32), "clip_encodings": (16,), "mean": (16, 8, 8), "logvar": (16, 8, 8)}
FIELDS = dict(zip(SHAPES, ("t5.bytes", "clip.bytes", "mean.bytes", "logvar.bytes"), strict=True))


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def bfloat16_bits(values):
    return (values.astype("<f4").view("<u4") >> 16).astype("<u2")


def make_rows(count, first=0, shapes=SHAPES):
    """Rows of an Arrow file. Their timesteps are not their index mod 8."""
    rows = []
    for number in range(first, first + count):
        draw = np.random.default_rng(number)
        cells = {name: npy(bfloat16_bits(draw.normal(size=shape))) for name, shape in shapes.items()}
        rows.append({"__key__": f"image{number}", **cells, "timestep": number // 3 % 8})
    return rows


def write_arrow(path, rows, rows_in_a_batch=5):
    types = {"__key__": pa.string(), "timestep": pa.int32()}
    schema = pa.schema([(name, types.get(name, pa.binary())) for name in rows[0]])
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(pa.Table.from_pylist(rows, schema), max_chunksize=rows_in_a_batch)
    return path


def write_arrow_folder(folder, sizes):
    """As `save_to_disk` leaves it. Returns each file's rows."""
    files = [make_rows(size, first=sum(sizes[:number])) for number, size in enumerate(sizes)]
    for number, rows in enumerate(files):
        write_arrow(folder / f"data-{number:05}-of-{len(sizes):05}.arrow", rows)
    for name in ("a_dataset_info.json", "state.json"):
        (folder / name).write_text("{}")
    return files


def write_empty_encodings(folder):
    folder.mkdir(parents=True)
    (folder / "t5_empty.npy").write_bytes(npy(np.full((1, 8, 32), 0.5, np.float16)))
    (folder / "clip_empty.npy").write_bytes(npy(np.full((1, 16), 0.25, np.float32)))


def write_manifest(folder, base):
    """FOLDER.uri and FOLDER.md5 beside the folder, whose lines are not in the order of the names."""
    files = sorted(folder.iterdir(), reverse=True)
    lines = [f"{hashlib.md5(file.read_bytes()).hexdigest()}  {file.name}\r\n" for file in files]
    folder.with_suffix(".md5").write_text("".join(lines))
    folder.with_suffix(".uri").write_text(f"{base}\n")
    return folder.with_suffix(".uri")


def members_of(row):
    sidecar = {"key": row["__key__"]} | ({"timestep": row["timestep"]} if "timestep" in row else {})
    members = {f"{row['__key__']}.{field}": row[column] for column, field in FIELDS.items()}
    return members | {f"{row['__key__']}.json": json.dumps(sidecar, separators=(",", ":")).encode()}


def write_tarfile_shard(path, rows):
    """As the webdataset package does: a fractional time gives every member a PAX header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for row in rows:
            for name, content in members_of(row).items():
                member = tarfile.TarInfo(name)
                member.size, member.mtime = len(content), 1.5
                tar.addfile(member, io.BytesIO(content))
    return path


def read_shard(path):
    with tarfile.open(path) as tar:
        return [(member.name, tar.extractfile(member).read()) for member in tar]


def energon_index(path):
    with tarfile.open(path) as tar:
        offsets = [member.offset for member in tar if member.name.endswith(".t5.bytes")]
        return struct.pack(f"<{len(offsets) + 1}Q", *offsets, tar.offset)
