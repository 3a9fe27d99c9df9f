"""Real processes, killed at random moments."""

import contextlib
import os
import random
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import auricle
from auricle import RunFailed
from auricle.corpus import demo
from auricle.storage.workspace import Workspace
from support import command, flags, run_json, scores, tracked, wait_until


def stored(workspace, kind, columns):
    """Every row ever written, so that work done twice shows twice."""
    files = Path(workspace).glob(f"{kind}/*/*.parquet")
    return [(file.parent.name, *row) for file in files for row in pd.read_parquet(file, columns=columns).to_numpy()]


def interrupt(arguments, watched, rng, victims=("driver", "worker", "node", "ctrl-c")):
    """Once the command has stored something new, kill its driver, a worker or its node, or press Ctrl-C."""

    def files():
        return set(watched.glob("*/*.parquet"))

    def has_ray():
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(child.name() == "raylet" for child in psutil.Process(process.pid).children())

    process = subprocess.Popen(
        command(*arguments),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell would have it ignored
    )
    # Until then, a worker that outlived the last round may still store something.
    wait_until(lambda: process.poll() is not None or has_ray(), 300)
    before = files()
    wait_until(lambda: files() - before or process.poll() is not None, 300)
    time.sleep(rng.uniform(0, 0.5))
    if process.poll() is not None:
        assert process.returncode == 0, process.stderr.read()
        return False
    family, victim = psutil.Process(process.pid).children(recursive=True), rng.choice(victims)
    for child in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            title = " ".join(child.cmdline())
            if (victim == "node" and child.name() == "raylet") or (
                victim == "worker" and title.startswith(("ray::run_fits", "ray::MapWorker"))
            ):
                child.kill()
                break
    if victim == "worker":  # it carries on, and is then stopped too, so that work remains for the next round
        time.sleep(1.5)
    process.send_signal(signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL) if victim != "node" else None
    process.communicate(timeout=120)
    for orphan in family:  # Ray's agents take a minute to notice
        with contextlib.suppress(psutil.NoSuchProcess):
            orphan.kill()
    return True


# It is slow while the file DAWDLE exists.
SLOW_TREE = """
import os, time
from auricle import models
from auricle.models.baselines.classical import Tree

@models.register
class Slow(Tree):
    name = "slow"
    idle: float = 0

    def fitted(self, *arguments):
        time.sleep(0.5 * os.path.exists(DAWDLE))
        return super().fitted(*arguments)
"""


@pytest.mark.cluster
def test_a_sweep_outlives_a_kill_of_each_kind(vectors, small, tmp_path):
    (dawdle := tmp_path / "dawdle").touch()
    (tmp_path / "slow.py").write_text(f"DAWDLE = {str(dawdle)!r}\n{SLOW_TREE}")
    (tmp_path / "space.yaml").write_text("model.idle: {low: 0.0, high: 1.0}")
    options = small | {"model": "slow", "plugin": tmp_path / "slow.py", "space": tmp_path / "space.yaml"}
    options |= {"trials": 6, "seeds": 2, "protocol": "loso", "set": {"search.concurrency": 2}}
    auricle.extract(vectors, **small)
    on_ray = ["sweep", vectors, *flags(options | {"local": False})]
    for victim in ("driver", "worker", "node", "ctrl-c"):
        assert interrupt(on_ray, tmp_path / "w" / "fits", random.Random(0), [victim]), victim
    dawdle.unlink()
    rough = auricle.sweep(vectors, **options)
    calm = auricle.sweep(vectors, **options | {"workspace": tmp_path / "calm"})
    assert rough["fits"]["reused"] > 0 and rough["search"] == calm["search"] and scores(rough).equals(scores(calm))


@pytest.mark.slow
def test_twenty_kills_change_nothing(corpora, tmp_path):
    table, rng = demo.write_corpus(demo.voices(40, 40), corpora, "many voices"), random.Random(0)
    shared = [table, "--model", "memory", "--encoder", "vgg16", "--weights", "random", "--set", "training.epochs=2"]
    stages = [
        (["extract", *shared], "features", 6),
        (["evaluate", *shared, "--seeds", "45"], "fits", 7),
        (["sweep", *shared, "--seeds", "4", "--trials", "16"], "fits", 7),
    ]
    calm, rough = tmp_path / "calm", tmp_path / "rough"
    for arguments, kind, kills in stages:
        assert sum(interrupt([*arguments, "--workspace", rough], rough / kind, rng) for _ in range(kills)) == kills, (
            arguments[0]
        )
        expected, found = (run_json(*arguments, "--workspace", place) for place in (calm, rough))
        if kind == "fits":
            pd.testing.assert_frame_equal(
                *(pd.read_parquet(one["predictions"]) for one in (expected, found)), atol=1e-6
            )
            assert found.get("search") == expected.get("search")
    assert sorted(stored(rough, "features", ["clip"])) == sorted(stored(calm, "features", ["clip"]))
    # A kill while files are merged leaves a record in two of them, but its duration shows that it was trained once.
    once = [sorted(row[:2] for row in set(stored(place, "fits", ["key", "seconds"]))) for place in (rough, calm)]
    assert once[0] == once[1]
    runs = tracked(rough)
    assert len({run.info.run_name for run in runs}) == len(runs) == 2 + 16
    assert {run.info.status for run in runs} == {"FINISHED"}


@pytest.mark.slow
def test_two_runs_share_a_new_workspace(voices, tmp_path):
    typed = command("evaluate", voices, "--model", "memory", "--encoder", "mfcc", "--workspace", tmp_path / "w")
    processes = [subprocess.Popen(typed, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert not any("MLflow" in errors for _, errors in outputs)
    assert len(tracked(Workspace(str(tmp_path / "w")))) == 1


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    workspace = Workspace(str(tmp_path))
    workspace.write("fits/a", b"earlier")

    def full(descriptor):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunFailed, match=r"No space left.*Finished work is kept"):
        workspace.write("fits/a", b"later")
    assert (workspace.files("fits"), workspace.read("fits/a")) == ({"fits/a": 7}, b"earlier")


@pytest.mark.slow
def test_a_run_continues_after_its_disk_filled(voices, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    typed = shlex.join(
        command("evaluate", voices, "--model", "memory", "--encoder", "mfcc", "--workspace", tmp_path, "--seeds", 40)
    )
    script = f"mount -t tmpfs -o size=200k none {tmp_path}; {typed}; echo exit $?; "
    script += f"mount -o remount,size=50m {tmp_path}; {typed}"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert "exit 1" in done.stdout and "No space left" in done.stderr and "Traceback" not in done.stderr
    assert 0 < int(re.search(r"480 fits, (\d+) reused", done.stdout)[1]) < 480
