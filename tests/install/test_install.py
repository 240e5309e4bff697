"""An installed Lockstep, a package and the example project, with the checkout out of sight."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.runs import BUILD, ROOT, read_metrics, run_program

pytestmark = pytest.mark.skipif(BUILD.name != "build", reason="only the default build is installed")

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
ENVIRONMENT = Path(os.environ.get("LOCKSTEP_ENV", "/nonexistent"))


@pytest.fixture(scope="module", autouse=True)
def needs_run_script_and_namespaces():
    if not ENVIRONMENT.exists():
        pytest.skip("needs the environment of ./run test")
    if subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine does not allow mount namespaces")


def run_without(hidden, *command, **options):
    """Runs a command for which the folders are empty, and whose PATH is the system's."""
    hide = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; PATH=/usr/bin:/bin "$@"'
    return run_program(*OWN_MOUNTS, "bash", "-euc", hide, "bash", *hidden, "--", *command, **options)


def assert_trains(prefix, hidden, folder):
    """The demo's recipe on the manual, and a step of a model from the Hub."""
    train = [prefix / "bin/lockstep", "train"]
    share = prefix / "share/lockstep"
    demo = [share / "recipes/deepseek-v4-small.yaml", f"data.train={share}/docs/g*.md", "train.steps=20"]
    run_without(hidden, *train, *demo, "output=demo", "--ranks", 4, cwd=folder)
    losses = [line["loss"] for line in read_metrics(folder / "demo")]
    assert losses[-1] < losses[0] - 1

    # With a cache of its own it must start Python for the download and for the tokenizer.
    short = ["data={seq_length: 32, eval: null}", "train.steps=1", "checkpoint.every=0", "output=tuned"]
    tuning = [share / "recipes/smollm2-finetune.yaml", f"data.train={share}/README.md", *short]
    own_cache = os.environ | {"LOCKSTEP_CACHE": str(folder / "cache")}
    run_without(hidden, *train, *tuning, cwd=folder, env=own_cache)
    assert (folder / "tuned/export/tokenizer.json").exists()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed here")
    run_program("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def test_an_installed_program_trains(installed, hub_model, tmp_path):
    hub_model(HUB_MODEL)
    assert_trains(installed, [ROOT], tmp_path)


def test_a_package_trains_without_the_environment_that_built_it(hub_model, tmp_path):
    hub_model(HUB_MODEL)
    package = run_program("scripts/package.sh", cwd=ROOT).stdout.strip()
    run_program("tar", "--extract", "--file", package, "--directory", tmp_path)
    prefix = tmp_path / Path(package).name.removesuffix(".tar.gz")
    run_program(prefix / "setup")
    assert_trains(prefix, [ROOT, ENVIRONMENT], tmp_path)


def test_the_example_adds_a_task_that_every_command_knows(installed, tmp_path):
    example = installed / "share/lockstep/examples/skip_gram"
    cmake = ENVIRONMENT / "bin/cmake"
    settings = {
        "CMAKE_PREFIX_PATH": installed,
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_COMPILER": ENVIRONMENT / "bin/clang++",
        "CMAKE_MAKE_PROGRAM": ENVIRONMENT / "bin/ninja",
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run_without([ROOT], cmake, "-S", example, "-B", ".", "-G", "Ninja", *definitions, cwd=tmp_path)
    run_without([ROOT], cmake, "--build", ".", cwd=tmp_path)

    def skip_gram(command, *words, **options):
        data = f"data.train={installed}/share/lockstep/README.md"
        return run_program(
            "./skip_gram", command, example / "recipe.yaml", data, *words, cwd=tmp_path, **options
        )

    layout = ["parallel={pipeline: 2, shard: 2}", "--ranks", 4]
    assert json.loads(skip_gram("check", *layout, "--json").stdout)["parameters"] == 2 * 256 * 32
    assert json.loads(skip_gram("rehearse", *layout, "--json").stdout)["passed"]
    skip_gram("train", "--ranks", 2)
    losses = [line["loss"] for line in read_metrics(tmp_path / "runs/skip-gram")]
    assert losses[-1] < losses[0] - 1
    refused = skip_gram("train", "parallel.tensor=2", "--ranks", 2, status=1)
    assert "the task skip_gram does not read this" in refused.stderr
