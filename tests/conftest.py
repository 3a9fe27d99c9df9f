import pytest
from hypothesis import HealthCheck, settings

from auricle.cluster.runtime import Compute, connect
from auricle.storage.workspace import Workspace
from auricle.corpus import demo

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """One workspace and one private Ray for the whole run, so that features are extracted once."""
    place = Workspace.open(tmp_path_factory.mktemp("workspace"))
    connect(Compute(), place)
    return place


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    return Workspace(str(tmp_path_factory.mktemp("corpora")))


@pytest.fixture(scope="session")
def voices(corpora):
    return demo.write_corpus(demo.voices(12, 3), corpora, "voices")


@pytest.fixture(scope="session")
def clips(corpora):
    return demo.write_corpus(demo.clips(), corpora, "clips")


@pytest.fixture(scope="session")
def soundscapes(corpora):
    return demo.write_corpus(demo.soundscapes(), corpora, "soundscapes")


@pytest.fixture(scope="session")
def quick(workspace):
    """Options for a run that needs no download."""
    return {"encoder": "mfcc", "workspace": workspace.root}
