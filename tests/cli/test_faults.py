"""Runs of real processes that meet signals, deaths, stalls, a full disk and a broken network."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest

from support.networks import TWO_HOSTS, run_isolated
from support.runs import LOCKSTEP, exported, files_in, lockstep, process_of_rank, read_metrics
from support.slurm import wait_until

NOISY = ["model.config.attention_dropout=0.1", "train={global_batch: 2}"]
ENDLESS = "train.steps=1000000"
PROFILED = "profile={enabled: true, first_step: 1, last_step: 1000, operators: false}"


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Bit-identity holds for equal thread counts."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@contextlib.contextmanager
def training(*arguments, **options):
    """A run that gets at most a page of messages, or some sixty steps, ahead of whoever reads them."""
    command = [LOCKSTEP, "train", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0, pipesize=4096, **options) as run:
        try:
            yield run
        finally:
            run.kill()


def read_until(run, words):
    seen = ""
    for line in run.stderr:
        seen += line.decode()
        if words in seen:
            return seen
    raise AssertionError(f"the run ended without saying {words!r}:\n{seen}")


def last_words(run, status):
    errors = run.communicate(timeout=120)[1].decode()
    assert run.returncode == status, errors
    return errors


def is_running(process):
    try:
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_as_unbroken(recipe, *arguments):
    run, unbroken = recipe.parent / "run", recipe.parent / "unbroken"
    lockstep("train", recipe, *arguments, f"output={unbroken}")
    assert exported(run) == exported(unbroken)
    assert [line["loss"] for line in read_metrics(run)] == [line["loss"] for line in read_metrics(unbroken)]


def assert_saved_and_stopped(run, output, number):
    errors = last_words(run, 128 + number)
    step = read_metrics(output)[-1]["step"]
    assert re.search(rf"stopped by signal {number} .* after step {step} .*/step-{step}\n$", errors)
    assert (output / f"checkpoints/step-{step}/manifest.json").exists()
    assert not (output / "export").exists()
    return errors


def test_each_signal_saves_at_the_next_step_and_loses_nothing(recipe, tmp_path):
    output = tmp_path / "run"
    command = [*NOISY, "parallel.shard=2", "--ranks", 2]

    # A stop saves all that resuming needs, whatever the recipe says of saving.
    with training(recipe, ENDLESS, "checkpoint={every: 0, save_optimizer: false}", *command) as run:
        read_until(run, "step 2/")
        run.send_signal(signal.SIGTERM)
        assert_saved_and_stopped(run, output, signal.SIGTERM)

    with training(recipe, ENDLESS, "checkpoint={every: 1, async: true}", *command, "--restarts", 1) as run:
        read_until(run, "tokens/s")
        os.kill(process_of_rank(run, 1), signal.SIGUSR1)
        assert_saved_and_stopped(run, output, signal.SIGUSR1)

    keyboard, terminal = pty.openpty()
    at_terminal = {
        "stdin": terminal,
        "start_new_session": True,
        "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    }
    with training(recipe, ENDLESS, *command, **at_terminal) as run:
        read_until(run, "tokens/s")
        os.write(keyboard, b"\x03")
        assert assert_saved_and_stopped(run, output, signal.SIGINT).count("Ctrl-C again") == 1
    os.close(keyboard)
    os.close(terminal)

    steps = f"train.steps={len(read_metrics(output)) + 2}"
    lockstep("train", recipe, steps, *command)
    assert_as_unbroken(recipe, steps, *command)


def test_a_lone_rank_saves_too_even_while_it_is_profiled(recipe, tmp_path):
    with training(recipe, ENDLESS, PROFILED) as run:
        read_until(run, "step 2/")
        run.send_signal(signal.SIGUSR1)
        assert_saved_and_stopped(run, tmp_path / "run", signal.SIGUSR1)
    assert "update" in (tmp_path / "run/profile/rank_0/trace.json").read_text()


def test_the_same_signal_again_kills(recipe):
    with training(recipe, ENDLESS, "--ranks", 2) as run:
        read_until(run, "step 2/")
        os.kill(process_of_rank(run, 1), signal.SIGSTOP)
        run.send_signal(signal.SIGTERM)
        time.sleep(1.5)  # Any sooner, it would pass for an echo of the first.
        run.send_signal(signal.SIGTERM)
        assert last_words(run, 128 + signal.SIGTERM).endswith("stopped by signal 15 (Terminated)\n")


def test_restarts_resume_by_themselves(recipe):
    command = [*NOISY, "train.steps=90", "checkpoint.every=10", "--ranks", 2]
    with training(recipe, *command, "--restarts", 2) as run:
        read_until(run, "step 11/")
        os.kill(process_of_rank(run, 1), signal.SIGKILL)
        assert "rank 1 was killed by signal 9 (Killed)\nlockstep: restart 1 of" in read_until(
            run, "resuming from"
        )
        last_words(run, 0)
    assert_as_unbroken(recipe, *command)


def test_restarts_run_out(recipe):
    errors = lockstep("train", recipe, "optimizer.lr=1e30", PROFILED, "--restarts", 1, status=1).stderr
    assert errors.count("rank 0 exited with status 1") == 2
    assert errors.count("stopped before the update. The first tensor that is not finite is") == 2


def test_a_stalled_rank_is_named_and_does_not_outlive_its_launcher(recipe):
    with training(recipe, ENDLESS, "parallel.timeout_seconds=4", "--ranks", 2) as run:
        read_until(run, "step 2/")
        stalled = process_of_rank(run, 1)
        os.kill(stalled, signal.SIGSTOP)
        errors = read_until(run, "rank 1 stalled: it did not answer within 4 s")
        assert re.search("lockstep: all_reduce '.+' of group '.+' cannot finish because rank 1", errors)
        run.kill()
    wait_until(lambda: not is_running(stalled), lambda: "the rank lives on", seconds=30)


# Runs a rank on each host, as torchrun would, and prints their exit statuses. Rank 1's files are
# limited to FAR_KIB, and the cable is cut once the file CUT_AT exists.
TWO_RANKS = (
    TWO_HOSTS
    + r"""
export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 LOCAL_RANK=0 MASTER_ADDR=10.9.0.1 MASTER_PORT=29500
RANK=0 "$@" 2>"$LOGS/near.log" &
ranks=($!)
(ulimit -f "${FAR_KIB:-unlimited}" && on_far env RANK=1 "$@") 2>"$LOGS/far.log" &
ranks+=($!)
if [ -n "${CUT_AT:-}" ]; then
  until [ -e "$CUT_AT" ]; do kill -0 "${ranks[0]}"; sleep 0.01; done
  ip link set cable down
fi
for rank in "${ranks[@]}"; do
  wait "$rank" && echo 0 || echo $?
done
"""
)


def train_on_two_hosts(recipe, *arguments, status, **variables):
    """Returns what the near rank and the far one said."""
    command = [LOCKSTEP, "train", recipe, *arguments]
    statuses = run_isolated(TWO_RANKS, command, {"LOGS": recipe.parent, **variables}).stdout.split()
    logs = [(recipe.parent / f"{host}.log").read_text() for host in ("near", "far")]
    assert statuses == [str(status)] * 2, logs
    return logs


def test_a_cut_link_stops_both_hosts_and_the_run_goes_on_once_it_is_mended(recipe, tmp_path):
    command = [*NOISY, "parallel.shard=2", "checkpoint={every: 5, keep: 1000}"]
    saved = tmp_path / "run/checkpoints/step-5"
    near, far = train_on_two_hosts(
        recipe, *command, ENDLESS, "parallel.timeout_seconds=4", status=1, CUT_AT=saved
    )
    assert "cannot finish because rank 1 stalled: it did not answer within 4 s" in near
    assert "cannot finish because rank 0 no longer answers" in far

    command.append(f"train.steps={len(read_metrics(tmp_path / 'run')) + 2}")
    near, _ = train_on_two_hosts(recipe, *command, status=0)
    assert "resuming from" in near
    assert_as_unbroken(recipe, *command, "--ranks", 2)


def test_a_failed_write_stops_every_rank_with_its_cause_and_harms_nothing_older(recipe, tmp_path):
    lockstep("train", recipe)
    older = [tmp_path / "run/checkpoints/step-5", tmp_path / "run/export"]
    before = list(map(files_in, older))
    saving = "checkpoint={every: 1, keep: 1, async: true}"
    for errors in train_on_two_hosts(recipe, ENDLESS, saving, "parallel.shard=2", status=1, FAR_KIB="8"):
        assert re.search("cannot write .*step-6.partial/rank-00001.*: File too large", errors)
    assert list(map(files_in, older)) == before
