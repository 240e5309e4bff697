"""Megatron's sample order in NumPy, as a reference for corpus_test.cpp.

Writes seeded corpora into the folder that it is given, and cases.json: settings and the rows they give.
"""

import json
import math
import struct
import sys
from pathlib import Path

import numpy as np

CASES = 120
VOCABULARY = 100
TYPE_CODES = {"uint8": 1, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def write_corpus(prefix, sequences, dtype):
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, TYPE_CODES[dtype], len(lengths), len(lengths) + 1)
    starts = np.arange(len(lengths) + 1, dtype="<i8")
    Path(f"{prefix}.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + starts.tobytes())
    np.concatenate(sequences).astype(dtype).tofile(f"{prefix}.bin")


def windows(sequences, case, wanted):
    length = case["seq_length"]
    sequences = sequences[: round(case["split"][0] / sum(case["split"]) * len(sequences))]
    tokens = sum(map(len, sequences))
    epochs = 1
    while wanted is not None and epochs * tokens < wanted * length + 1:
        epochs += 1
    before_last = ((epochs - 1) * tokens - 1) // length
    separate = epochs > 1 and wanted - before_last < int(0.8 * ((tokens - 1) // length))
    generator = np.random.RandomState(case["seed"])

    def shuffled(items, boundary):
        for part in [items[:boundary], items[boundary:]] if separate else [items]:
            generator.shuffle(part)
        return items

    order = shuffled(np.tile(np.arange(len(sequences)), epochs), (epochs - 1) * len(sequences))
    stream = np.concatenate([sequences[index] for index in order])
    numbers = shuffled(np.arange((len(stream) - 1) // length), before_last)
    return [stream[number * length : (number + 1) * length + 1] for number in numbers]


def blend(sources, weights, size, exhaustive=False):
    weights = np.array(weights) / np.sum(weights)
    taken = np.zeros(len(sources), int)
    items = []
    for item in range(size):
        behind = weights * max(item, 1) - taken
        if exhaustive:
            behind[taken == [len(source) for source in sources]] = -np.inf
        chosen = int(np.argmax(behind))
        items.append(sources[chosen][taken[chosen] % len(sources[chosen])])
        taken[chosen] += 1
    return items


def ordered_windows(corpora, case):
    samples = case["samples"]
    if case["weights"]:
        weights = np.array(case["weights"]) / np.sum(case["weights"])
        asked = [math.ceil(samples * weight * 1.005) for weight in weights]
        sources = [windows(corpus, case, count) for corpus, count in zip(corpora, asked, strict=True)]
        return blend(sources, weights, sum(asked))
    if len(corpora) == 1:
        return windows(corpora[0], case, samples)
    sources = [windows(corpus, case, None) for corpus in corpora]
    sizes = [len(source) for source in sources]
    return blend(sources, sizes, min(samples or sum(sizes), sum(sizes)), exhaustive=samples is None)


def row_of(window, case):
    ids, labels = window[:-1], window[1:]
    index = np.arange(len(ids))
    is_eod = ids == case["eod"]
    starts = np.maximum.accumulate(np.where(np.roll(is_eod, 1), index, 0))
    masked = (labels == case["pad"]) | (is_eod & case["mask_eod_loss"])
    return {
        "ids": np.where(ids == case["pad"], 0, ids).tolist(),
        "labels": np.where(masked, -100, labels).tolist(),
        "positions": (index - starts * case["reset_positions"]).tolist(),
        "document_starts": (starts * case["reset_attention"]).tolist(),
    }


def draw_case(random, corpora):
    count = int(random.integers(1, 4))
    is_weighted = random.random() < 0.5
    return {
        "paths": random.choice(list(corpora), count, replace=False).tolist(),
        "weights": (random.integers(1, 10, count) / 10).tolist() if is_weighted else [],
        "samples": int(random.integers(1, 300)) if is_weighted or random.random() < 0.6 else None,
        "seq_length": int(random.integers(2, 17)),
        "seed": int(random.integers(0, 2**32)),
        "split": [[1, 0, 0], [8, 1, 1], [1, 1, 0], [3, 0, 1]][random.integers(4)],
        "eod": 1,
        "pad": int(random.choice([-1, 1, 2])),
        **{name: random.random() < 0.5 for name in ["mask_eod_loss", "reset_positions", "reset_attention"]},
    }


def main(folder):
    random = np.random.default_rng(0)
    corpora = {}
    for number, dtype in enumerate(TYPE_CODES):
        lengths = random.integers(0, 24, 13 + 6 * number)
        sequences = [np.append(random.integers(2, VOCABULARY, length), 1)[1:] for length in lengths]
        corpora[str(folder / dtype)] = sequences
        write_corpus(folder / dtype, sequences, dtype)
    cases = [draw_case(random, corpora) for _ in range(CASES)]
    for case in cases:
        chosen = [corpora[path] for path in case["paths"]]
        case["rows"] = [row_of(window, case) for window in ordered_windows(chosen, case)]
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
