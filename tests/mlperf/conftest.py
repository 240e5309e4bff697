import pytest

from support.runs import lockstep


@pytest.fixture(scope="session")
def flux_data(tmp_path_factory):
    """Generated splits of 16 samples, in the shapes of the tiny Flux."""
    folder = tmp_path_factory.mktemp("flux") / "data"
    lockstep("prepare", "flux", "--synthetic", 16, "-o", folder)
    return folder


@pytest.fixture(scope="session")
def published(corpus):
    """The ten runs of a real submission."""
    return corpus / "mlperf" / "results" / "campaign_gbs1024"
