"""The index of shards, and how large they are made."""

import errno
import os
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle.corpus.chunks import Chunking
from auricle.features import extraction
from auricle.features.encoder import parse_encoder
from auricle.features.extraction import Clip, ExtractionPlan, with_guessed_seconds
from auricle.features.spec import FeatureSpec
from auricle.features.store import Encoded, FeatureStore, read_values
from auricle.storage.workspace import Workspace
from support import recording


def add(store, *numbers):
    clips = [(str(n), f"{n}.wav", [Encoded(0, 0.0, 1.0, 0.5, 0.0, np.full((2, 3), n, "f4"))]) for n in numbers]
    store.write(clips, f"made with {numbers[0]}")


@pytest.fixture
def store(tmp_path):
    store = FeatureStore(Workspace.open(tmp_path / "w"), f"features/one-{'0' * 24}")
    for first in range(0, 20, 2):
        add(store, first, first + 1)
    return store


def held(store):
    """The clips that the index names, once their values are found where it says."""
    index = store.index()
    for clip, shard, row, made in index[["clip", "shard", "row", "provenance"]].to_numpy():
        assert (read_values(store.workspace, shard)[row] == int(clip)).all() and made == f"made with {int(clip) - row}"
    return sorted(map(int, index["clip"]))


def test_a_second_look_opens_one_file_and_other_readers_see_no_index(store, monkeypatch):
    first, opened, real = store.index(), [], Workspace.open_table
    monkeypatch.setattr(Workspace, "open_table", lambda self, name, kind: opened.append(name) or real(self, name, kind))
    pd.testing.assert_frame_equal(store.index(), first)
    assert len(opened) == 1
    folder = Path(store.workspace.path(store.folder))
    assert len(pd.read_parquet(folder)) == 20 and len(list(folder.glob("*.parquet"))) == 10
    auricle.workspace.free("features", store.workspace.root)
    assert not folder.exists()


def test_the_listing_overrules_the_index(store):
    shards = store.index().set_index("clip")["shard"].map(store.workspace.path).map(Path)
    shards["0"].unlink()
    shards["2"].write_bytes(shards["2"].read_bytes()[:100])
    shards["4"].write_bytes(bytes(shards["4"].stat().st_size))
    os.utime(shards["4"], (0, 1))  # it may be within a tick of the file system's clock
    add(store, 20, 21)
    add(store, 8)  # as another run might
    assert held(store) == list(range(6, 22))


def test_a_damaged_index_never_misplaces_a_clip(store):
    expected = store.index()
    index = Path(store.workspace.path(f"{store.folder}/_shards.index"))
    whole = index.read_bytes()
    pages = len(whole) - int.from_bytes(whole[-8:-4], "little") - 8
    for damaged in (b"", whole[:500], *(whole[:at] + b"\x55" * 4 + whole[at + 4 :] for at in range(4, pages, 97))):
        index.write_bytes(damaged)
        pd.testing.assert_frame_equal(store.index(), expected)


def test_a_read_only_folder_is_indexed_in_memory(store, monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "fsync", refuse)
    assert held(store) == list(range(20)) and len(store.workspace.files("features")) == 10


def test_batches_are_large_only_where_the_work_is_quick(tmp_path):
    def sizes(encoder, file_bytes, workers=1, clips=4000):
        with (tmp_path / "file").open("wb") as file:
            file.truncate(file_bytes * clips)  # each clip is a stretch of it
        spec = FeatureSpec.of(parse_encoder({"encoder": encoder}, "encoder"), Chunking())
        missing = {row: [Clip("f", str(row), recording(tmp_path / "file", row, row + 1))] for row in range(clips)}
        batches = with_guessed_seconds(ExtractionPlan({"f": spec}, {}, missing)).batches(workers)
        assert [needed for batch in batches for needed in batch] == list(missing.values())
        return len(batches[0])

    assert sizes("precomputed", 1000) == 1000 and sizes("precomputed", 1000, workers=10) == 100
    assert 200 < sizes("mfcc", 32_000) < 1000 and sizes("mfcc", 1_000_000) == sizes("cnn14", 32_000) == 48


def test_a_slow_batch_is_stored_as_it_goes(vectors, small, monkeypatch):
    monkeypatch.setattr(extraction, "time", SimpleNamespace(monotonic=count(step=100).__next__))
    (folder,) = set(map(Path, auricle.extract(vectors, **small)["features"].values()))
    assert [len(pd.read_parquet(shard)) for shard in folder.glob("*.parquet")] == [2] * 12
