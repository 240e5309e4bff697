import functools

import pytest
import torch
import transformers

from oracles.experiment import Experiment
from support import tiny_models


@pytest.fixture(scope="module", autouse=True)
def one_quiet_thread():
    """These models are too small to gain from threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def family_experiment(tmp_path_factory):
    """family_experiment(family, global_batch) trains its reference only once."""

    @functools.cache
    def make(family, global_batch):
        settings = {"train.global_batch": global_batch}
        return Experiment(tmp_path_factory.mktemp(family), tiny_models.build(family), settings)

    return lambda family, global_batch=8: make(family, global_batch)
