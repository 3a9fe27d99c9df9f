import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from auricle.corpus import demo
from auricle.storage.workspace import Workspace
from support import write_table

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """One for the whole run, so that features are extracted once."""
    return Workspace.open(tmp_path_factory.mktemp("workspace"))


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
    """Options for a run that needs neither a download nor Ray."""
    return {"encoder": "mfcc", "workspace": workspace.root, "local": True}


@pytest.fixture(scope="session")
def on_ray(quick):
    """The same on a private Ray, which the first test to need it starts for all."""
    return quick | {"local": False}


@pytest.fixture(scope="session")
def vectors(corpora):
    """A stored embedding for each of 12 subjects' 2 takes, which tells the two classes apart fairly well."""
    rng, folder = np.random.default_rng(0), Path(corpora.root, "vectors")
    folder.mkdir()
    rows = [{"file": f"{n}.npy", "subject": f"s{n // 2}", "label": "ab"[n // 2 % 2]} for n in range(24)]
    for row in rows:
        np.save(folder / row["file"], rng.normal(0.7 * (row["label"] == "b"), 1, 6))
    return write_table(folder / "labels.csv", rows)


@pytest.fixture
def small(tmp_path):
    """Options for a run on `vectors` that takes a moment, in a workspace of its own."""
    options = {"model": "memory", "encoder": "precomputed", "protocol": "kfold", "seeds": 1, "local": True}
    return options | {"set": {"training.epochs": 3, "protocol.folds": 3}, "workspace": tmp_path / "w"}


@pytest.fixture
def on_the_processor(monkeypatch):
    """For exact values: a GPU rounds otherwise."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("auricle.cards.present", lambda: False)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack
