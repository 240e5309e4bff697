"""Seeded changes to a log's records, some harmless and some not."""

import copy
import json

from mlperf.official import MARKER

NAN = float("nan")
VALUES = [None, True, False, 0, 1, -1, 1.0, 0.5, 0.586, 0.5861, 2.000001, 262144, 262144.0, 2**70, NAN]
VALUES += [
    float("inf"),
    "",
    "1",
    "open",
    "closed",
    "adamw",
    "flux1",
    "bf16",
    "bfloat16",
    "mxfp6",
    [],
    [1],
    {},
]
METADATA = ["samples_count", "status", "epoch_count", "epoch_num", "first_epoch_num"]
PRECISIONS = [f"lowest_numerical_precision_in_{part}" for part in ("linear", "attn", "comm")]
DEGREES = [f"{kind}_parallelism" for kind in ("tensor", "pipeline", "context", "expert")]
DISCLOSURES = dict.fromkeys(PRECISIONS, "bfloat16") | dict.fromkeys(DEGREES, 1)
DISCLOSURES |= {"micro_batch_size": 64, "config_filename": "flux.yaml"}
NEW_KEYS = [*DISCLOSURES, "epoch_start", "epoch_stop", "eval_start", "averaged_validation_loss", "other", 7]


def new_record(key, value, time_ms=0):
    return {"time_ms": time_ms, "key": key, "value": value, "metadata": {"samples_count": 1}}


def drop(records, at, random):
    del records[at]


def drop_key(records, at, random):
    key = records[at]["key"]
    records[:] = [record for record in records if record["key"] != key]


def repeat(records, at, random):
    records.insert(random.choice([at, len(records)]), copy.deepcopy(records[at]))


def repeat_with_other_value(records, at, random):
    records.insert(at + random.randrange(2), records[at] | {"value": random.choice(VALUES)})


def move(records, at, random):
    records.insert(random.randrange(len(records)), records.pop(at))


def change_value(records, at, random):
    records[at]["value"] = random.choice(VALUES)


def change_metadata(records, at, random):
    kept = records[at]["metadata"] if isinstance(records[at]["metadata"], dict) else {}
    added = kept | {random.choice(METADATA): random.choice(VALUES)}
    records[at]["metadata"] = random.choice([added, added, {}, None, "samples_count", ["status"]])


def shift_time(records, at, random):
    shift = random.choice([-1, 1]) * random.choice([1, 25, 29, 31, 239, 241]) * 60_000
    for record in records[at:]:
        record["time_ms"] += shift


def add_key(records, at, random):
    records.insert(at, new_record(random.choice(NEW_KEYS), random.choice(VALUES)))


def open_division(records, at, random):
    for record in records:
        if record["key"] == "submission_division":
            record["value"] = "open"
    if random.random() < 0.7:
        records.insert(at, new_record("averaged_validation_loss", random.choice([0.5, 0.586, 0.6])))


def garbled(record, random):
    """The record as a line that its writer did not leave as it should."""
    text = json.dumps(record)
    without_a_field = dict(random.sample(list(record.items()), len(record) - 1))
    return random.choice(
        [
            f" 12: \xe9poque {MARKER}{text}\xa0\r",
            f"{MARKER}{text[:20]}{MARKER}{text}",
            f"50%\r{MARKER}{text}\rdone",
            f"{MARKER}{text} ok",
            MARKER + text[: random.randrange(len(text))],
            MARKER.strip() + text,
            MARKER + json.dumps(without_a_field),
            MARKER + json.dumps(record | {"time_ms": random.choice([str(record["time_ms"]), "soon", None])}),
            MARKER + json.dumps(record | {"note": ["\ud800", NAN, "NaN", 10**400]}),
            MARKER + json.dumps([record]),
        ]
    )


CHANGES = [drop, drop_key, repeat, repeat_with_other_value, move, change_metadata, shift_time, add_key]
CHANGES += [change_value, change_value, open_division]


def choose_record(records, random):
    """Every key is as likely as any other, and a key's last record likelier than the rest."""
    key = random.choice(list(dict.fromkeys(record["key"] for record in records)))
    places = [at for at, record in enumerate(records) if record["key"] == key]
    return random.choice([places[-1], random.choice(places)])


def mutated(original, random):
    """Half of the results also have the keys that later rulesets require."""
    records = copy.deepcopy(original)
    if random.random() < 0.5:
        records[1:1] = [new_record(key, value) for key, value in DISCLOSURES.items()]
    for _ in range(random.choice([0, 1, 1, 1, 2, 3])):
        random.choice(CHANGES)(records, choose_record(records, random), random)
    if records == original or random.random() < 0.2:
        at = choose_record(records, random)
        records[at] = garbled(records[at], random)
    return records
