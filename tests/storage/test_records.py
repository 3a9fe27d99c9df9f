"""Records of fits, and merging their files while others read, write, merge and die."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle.storage import records as storing
from auricle.storage.records import Records
from auricle.storage.workspace import Workspace
from auricle.training.spec import FitResult

FOLDER = f"fits/model-{'0' * 24}"


@pytest.fixture
def records(tmp_path):
    return Records(Workspace.open(tmp_path / "w"), FOLDER)


def result(number, rows=5, **fields):
    rng = np.random.default_rng(number)
    scores, curves, use = (rng.random(shape, np.float32) for shape in [(2, rows, 3), (3, 4), 6])
    return FitResult(f"k{number}", f"fold {number % 3}", number, scores, curves, {"slots/a": use}, **fields)


def write(records, numbers, **fields):
    for number in numbers:
        records.write([result(number, **fields).to_row()])


def read(records, numbers):
    rows = records.read({f"k{number}" for number in numbers})
    return sorted(map(FitResult.from_row, rows), key=lambda one: one.seed)


def assert_holds(records, numbers, **fields):
    np.testing.assert_equal([vars(one) for one in read(records, numbers)], [vars(result(n, **fields)) for n in numbers])


def files(records):
    return records.workspace.files(FOLDER, ".parquet")


def test_merging_leaves_one_plain_file_that_can_be_freed(records):
    write(records, range(3))
    before = files(records)
    records.merge()
    assert files(records) == before  # a handful
    write(records, range(3, 20))
    failed = FitResult("k20", "f", 20, np.zeros((2, 0, 0)), np.zeros((3, 0)), {}, error="it diverged")
    records.write([failed.to_row()])
    records.merge()
    assert len(files(records)) == 1 and len(pd.read_parquet(records.workspace.path(FOLDER))) == 21
    assert_holds(records, range(20))
    assert_holds(records, [7])
    np.testing.assert_equal([vars(one) for one in read(records, [20, 99])], [vars(failed)])
    auricle.workspace.free("fits", records.workspace.root)
    assert not records.workspace.files("fits")


def test_a_growing_folder_is_rewritten_a_few_times_into_bounded_files(records, monkeypatch):
    monkeypatch.setattr(storing, "FULL_BYTES", 1_000_000)
    written, most_files = {}, 0
    for number in range(120):
        write(records, [number], rows=1000)
        records.merge()
        written |= (now := files(records))
        most_files = max(most_files, len(now))
    rewritten = sum(size for name, size in written.items() if "merged" in name)
    assert rewritten < 4 * sum(now.values()) and most_files < 12
    write(records, range(120, 220), rows=1000)
    records.merge()
    assert len(files(records)) <= len(now) + 3 and max(files(records).values()) < 1_500_000
    assert_holds(records, range(220), rows=1000)


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_loses_nothing(tmp_path, monkeypatch):
    for steps in range(8):  # the write, and seven deletions
        records, taken = Records(Workspace.open(tmp_path / str(steps)), FOLDER), count()
        write(records, range(7))

        def dying(real, taken=taken, steps=steps):
            def step(*arguments, **options):
                if next(taken) >= steps:
                    raise Killed
                real(*arguments, **options)

            return step

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Workspace, "write_table", dying(Workspace.write_table))
            patch.setattr(Workspace, "delete", dying(Workspace.delete))
            records.merge()
        assert_holds(records, range(7))
        write(records, range(7, 20))
        records.merge()
        assert sorted(pd.read_parquet(records.workspace.path(FOLDER))["seed"]) == list(range(20))


@pytest.mark.parametrize("listed", [8, 3, 0])
def test_a_reader_whose_listing_a_merge_overtakes_finds_every_record(records, monkeypatch, listed):
    write(records, range(8))

    def overtaken(workspace, *arguments):
        monkeypatch.undo()
        before = workspace.files(*arguments)
        records.merge()
        return dict(list(before.items())[:listed])

    monkeypatch.setattr(Workspace, "files", overtaken)
    assert_holds(records, range(8))


def test_writers_and_mergers_side_by_side_always_read_their_own(records):
    def work(first):
        for last in range(first, first + 20):
            write(records, [last])
            records.merge()
            assert_holds(records, range(first, last + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 80, 20)))
    assert_holds(records, range(80))
    assert len(files(records)) < 20


def test_of_a_fit_trained_twice_the_same_record_wins_after_a_merge(records):
    write(records, range(8), seconds=2.0)
    records.write([result(0, seconds=1.0).to_row(), result(1, seconds=3.0).to_row()])
    before = [one.seconds for one in read(records, range(8))]
    records.merge()
    assert len(files(records)) == 1 and [one.seconds for one in read(records, range(8))] == before


def test_damaged_files_and_those_of_saved_models_stay_as_they_are(records):
    write(records, [0])
    (damaged,) = files(records)
    Path(records.workspace.path(damaged)).write_bytes(b"PAR1")
    write(records, [1], model="models/one")
    write(records, range(2, 10))
    records.merge()
    assert damaged in files(records) and len(files(records)) == 3 and records.read_group(["k1"])
    assert [one.seed for one in read(records, range(10))] == list(range(1, 10))


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_folder_that_takes_no_file_stays_as_it_is(records, monkeypatch, code):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    write(records, range(8))
    before = records.workspace.files("fits")
    monkeypatch.setattr(os, "fsync", refuse)
    records.merge()
    assert records.workspace.files("fits") == before
