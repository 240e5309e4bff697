"""Fixtures for all Python tests. Heavy packages are imported only by the fixtures that need them."""

import functools
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "oracles")

from support.requirements import skip_unless_required  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps prepared test data out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCKSTEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def corpus(pytestconfig):
    """The folder of real third-party files, which the project does not ship."""
    folder = (pytestconfig.rootpath / os.environ.get("LOCKSTEP_CORPUS", "../shared/corpus")).resolve()
    if not folder.is_dir():
        skip_unless_required("LOCKSTEP_REQUIRE_CORPUS", f"no corpus at {folder}; set LOCKSTEP_CORPUS")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """hub_model(name) is the local folder of a model from the Hugging Face Hub."""
    import httpx
    import huggingface_hub

    def fetch(name):
        files = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
        try:
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
        except (OSError, httpx.HTTPError) as error:
            skip_unless_required("LOCKSTEP_REQUIRE_HUB", f"cannot fetch {name} from the Hub: {error}")

    return functools.cache(fetch)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model(family) is the folder of that family's tiny model, which tests must not change."""
    from support import tiny_models

    def save(family):
        folder = tmp_path_factory.mktemp(family)
        tiny_models.build(family).save_pretrained(folder)
        return folder

    return functools.cache(save)
