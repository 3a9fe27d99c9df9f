"""Hashing files once, here or on workers."""

import hashlib

import numpy as np
import pytest
import soundfile

import auricle
from auricle import UserError
from auricle.corpus import copies
from auricle.corpus.copies import sound_keys
from auricle.execution.ray_tasks import RayTaskExecutor
from auricle.storage import digests as hashing
from auricle.storage import stamps
from auricle.storage.digests import digests
from support import recording, write_table


@pytest.fixture(autouse=True)
def empty_memo(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", -1)


@pytest.fixture
def paths(tmp_path):
    rng = np.random.default_rng(0)
    for number, size in enumerate([0, 1 << 20, (2 << 20) + 1, *range(1, 18)]):
        (tmp_path / str(number % 3)).mkdir(exist_ok=True)
        (tmp_path / f"{number % 3}/{number}.bin").write_bytes(rng.bytes(size))
    return sorted(tmp_path.glob("*/*.bin"))


class Workers:
    def __init__(self):
        self.tasks = []

    def __call__(self, function, items):
        self.tasks += items
        return map(function, items)


def expected(paths):
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest()[:32] for path in paths}


def test_only_much_unread_work_goes_to_the_workers(paths, monkeypatch):
    workers = Workers()
    assert digests(map(str, paths[:2]), spread=workers) == expected(paths[:2]) and not workers.tasks
    monkeypatch.setattr(hashing, "TASK_BYTES", 2 * hashing.OPENING_BYTES)
    assert digests(map(str, paths), spread=workers) == expected(paths)
    assert sorted(path for task in workers.tasks for path in task) == list(map(str, paths[2:]))

    read, real = [], hashing.open_file
    monkeypatch.setattr(hashing, "open_file", lambda path: read.append(path) or real(path))
    paths[5].write_bytes(b"other content, of another size")
    workers.tasks.clear()
    assert digests(map(str, paths), spread=workers) == expected(paths)
    assert read == [str(paths[5])] and not workers.tasks


def test_a_worker_that_lacks_a_file_says_so_and_the_rest_is_remembered(paths, monkeypatch):
    def lacking_the_last(function, items):
        paths[-1].unlink()
        return map(function, items)

    monkeypatch.setattr(hashing, "TASK_BYTES", 1)
    with pytest.raises(UserError, match=f"A worker can't see {paths[-1]}"):
        digests(map(str, paths), spread=lacking_the_last)
    monkeypatch.delattr(hashing, "open_file")
    assert digests(map(str, paths[:-1])) == expected(paths[:-1])


def test_workers_find_the_copies(tmp_path, monkeypatch):
    sounds = np.random.default_rng(0).normal(0, 0.1, (3, 8000))
    for name, samples in zip(["a.wav", "b.wav", "c.wav", "d.flac"], [*sounds, sounds[1] / 2]):
        soundfile.write(tmp_path / name, samples, 8000)
    (tmp_path / "e.wav").write_text("no sound")
    monkeypatch.setattr(copies, "QUIETLY", 0)
    workers = Workers()
    a, b, c, d, e = sound_keys([recording(path) for path in sorted(tmp_path.glob("?.*"))], spread=workers)
    assert b == d and len({a, b, c, e}) == 4 and [len(task) for task in workers.tasks] == [5, 1]


def test_a_command_looks_at_each_file_once(vectors, small, monkeypatch):
    auricle.evaluate(vectors, **small | {"model": "linear"})
    looked, real = [], hashing.stamps
    monkeypatch.setattr(hashing, "stamps", lambda paths: looked.extend(paths) or real(paths))
    auricle.evaluate(vectors, **small | {"model": "linear"})
    assert sorted(looked) == sorted(map(str, vectors.parent.glob("*.npy")))


def test_table_check_and_a_stored_run_start_no_ray_however_large(vectors, small, monkeypatch):
    monkeypatch.setattr(hashing, "TASK_BYTES", 1)
    monkeypatch.delattr(RayTaskExecutor, "connect")
    options = small | {"model": "linear", "local": False}
    assert len(auricle.table(vectors, skip_duplicates=True).table) == auricle.check(vectors, **options).recordings == 24
    first = auricle.evaluate(vectors, **options | {"local": True})
    assert auricle.evaluate(vectors, **options).name == first.name


@pytest.mark.cluster
def test_ray_hashes_as_this_process_does(tmp_path, monkeypatch):
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", np.full(3, number))
    table = write_table(tmp_path / "t.csv", [{"file": f"{n}.npy", "label": "ab"[n % 2]} for n in range(12)])
    options = {"model": "linear", "encoder": "precomputed", "workspace": tmp_path / "w"}
    assert auricle.extract(table, **options, local=True)["computed"] == 12
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another cache"))
    monkeypatch.setattr(hashing, "TASK_BYTES", 1)
    monkeypatch.delattr(hashing, "open_file")  # only another process can read
    assert auricle.extract(table, **options)["computed"] == 0
