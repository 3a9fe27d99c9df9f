"""Workspaces that are damaged, shared with the user's files, read-only, oddly named or freed during a run."""

import json
import os
import shlex
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import auricle
from auricle import UserError
from auricle.cli import main
from support import command, flags, run_json, scores, tracked, trained


def truncate(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def run(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


DAMAGE = {"truncated": truncate, "emptied": lambda path: path.write_bytes(b""), "deleted": Path.unlink}


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        *((files, damage) for files in ("workspace.json", "mlflow/mlflow.db") for damage in ("truncated", "emptied")),
        *(
            (files, damage)
            for files in ("runs/*/run.json", "runs/*/predictions-*")
            for damage in ("truncated", "deleted")
        ),
        *((files, "truncated") for files in ("runs/*/folds-*", "features/*/*.parquet", "fits/*/*", "searches/*/*")),
    ],
)
def test_the_same_command_heals_what_is_damaged(vectors, small, files, damage, capsys):
    first = auricle.sweep(vectors, trials=2, **small)
    expected, workspace = scores(first), small["workspace"]
    assert [DAMAGE[damage](path) for path in workspace.glob(files)]
    for words in (["workspace", "show"], ["report", first["run"], "--output", workspace / "out"]):
        assert run(*words, "--workspace", workspace) in (0, 2)  # a result or a message, never a traceback
    again = auricle.sweep(vectors, trials=2, **small)
    assert (again["run"], again["metrics"]) == (first["run"], first["metrics"]) and scores(again).equals(expected)
    assert bool(trained(again)) == files.startswith("fits")
    assert Path(auricle.report([again["run"]], workspace=workspace)["html"]).exists() and Path(again["folds"]).exists()
    assert len(tracked(workspace, sweep=again["run"])) == 2 and "MLflow could not" not in capsys.readouterr().err


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "MLmodel"])
def test_a_damaged_model_is_named_and_trained_again(vectors, small, file):
    model = Path(auricle.train(vectors, **small)["model"])
    expected = auricle.predict(model, [vectors.with_name("0.npy")])
    truncate(model / file)
    if file != "MLmodel":
        with pytest.raises(UserError, match=file):
            auricle.predict(model, [vectors.with_name("0.npy")])
    assert trained(auricle.train(vectors, **small)) == 1
    assert auricle.predict(model, [vectors.with_name("0.npy")]) == expected


def test_damaged_caches_are_made_again(vectors, small, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    auricle.evaluate(vectors, **small)
    assert len([truncate(path) for path in (tmp_path / "cache").rglob("*") if path.is_file()]) == 2
    result = auricle.evaluate(vectors, **small | {"workspace": tmp_path / "other"})
    assert tracked(tmp_path / "other", run=result["run"])


def test_another_programs_workspace_file_is_left_alone(vectors, small, tmp_path):
    (tmp_path / "workspace.json").write_text('{"projects": []}')
    with pytest.raises(UserError, match=r"workspace\.json is not Auricle's"):
        auricle.extract(vectors, **small | {"workspace": tmp_path})
    assert (tmp_path / "workspace.json").read_text() == '{"projects": []}'


THEIRS = [
    "models/final.pt",
    "models/bert-20260101/config.json",
    "models/bert-20260101/model.safetensors",
    "features/mine/a.parquet",
    "fits/curve.csv",
    "checkpoints/epoch-3.safetensors",
    "runs/tensorboard/run.json",
    "reports/draft/report.html",
    "mlflow/notes.txt",
    "demo/talk.wav",
]


def test_free_deletes_only_what_auricle_wrote(vectors, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in THEIRS:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("theirs")
    result = auricle.train(vectors, **small | {"workspace": "."})
    note = Path(result["model"], "notes.txt")
    note.write_text("theirs")
    assert run("workspace", "free", "models", "--yes", "--workspace", ".") == 0
    assert Path("models/final.pt").exists() and not Path(result["model"], "config.json").exists()
    auricle.report([result["run"]], workspace=".")
    assert run("workspace", "free", "runs/tensorboard", "--yes", "--workspace", ".") == 2
    assert run("workspace", "free", *{name.partition("/")[0] for name in THEIRS}, "--yes", "--workspace", ".") == 0
    left = {str(path) for path in Path().rglob("*") if path.is_file()}
    assert left == {*THEIRS, "workspace.json", str(note.relative_to(tmp_path))}


def test_a_database_that_holds_the_users_own_runs_is_not_freed(vectors, small):
    auricle.evaluate(vectors, **small)
    database = small["workspace"] / "mlflow" / "mlflow.db"
    from mlflow import MlflowClient

    MlflowClient(f"sqlite:///{database}").create_run("0", run_name="mine")
    assert run("workspace", "free", "mlflow", "--yes", "--workspace", small["workspace"]) == 0
    with closing(sqlite3.connect(database)) as connection:
        assert ("mine",) in connection.execute("SELECT name FROM runs").fetchall()


def test_the_demo_in_the_current_folder_stays_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = auricle.extract("demo", model="memory", workspace=".", local=True)
    Path("demo/memory/s00_0.wav").unlink()
    assert auricle.extract("demo", model="memory", workspace=".", local=True) == first | {"computed": 0}


@pytest.mark.parametrize("name", ["100%25", "what?mode=ro", "a b#c"])
def test_everything_stays_inside_an_oddly_named_workspace(vectors, small, tmp_path, name):
    result = auricle.evaluate(vectors, **small | {"workspace": tmp_path / name})
    auricle.report([result["run"]], workspace=tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert tracked(tmp_path / name, run=result["run"]) and any((tmp_path / name).rglob("confusion.png"))


FREEING = """
import os, subprocess, sys
from auricle import features, models
from auricle.features.catalog import Precomputed

def free_once(place):
    if place == {place!r} and not os.path.exists({marker!r}):
        os.mkdir({marker!r})
        free = "-m auricle workspace free features --yes --workspace".split()
        subprocess.run([sys.executable, *free, {workspace!r}], check=True)

@features.register
class Second(Precomputed):
    name = "second"

    def build(self):
        free_once("extraction")
        return super().build()

@models.register
class Freeing(models.Memory):
    name = "freeing"

    def build(self, widths, task):
        free_once("training")
        return super().build(widths, task)
"""


@pytest.mark.parametrize("place", ["extraction", "training"])
def test_a_run_outlives_the_freeing_of_its_features(vectors, small, tmp_path, place):
    names = {"place": place, "marker": str(tmp_path / "freed"), "workspace": str(small["workspace"])}
    (tmp_path / "freeing.py").write_text(FREEING.format(**names))
    settings = small["set"] | {"inputs.second": "second", "compute.stream": True}
    options = small | {"model": "freeing", "plugin": [tmp_path / "freeing.py"], "set": settings, "skip_bad": True}
    result = auricle.evaluate(vectors, **options)
    assert (tmp_path / "freed").exists() and (result["data"]["tested"], result["left_out"]) == (24, [])


def test_a_faulty_plugin_gets_a_message_with_its_line(vectors, small, tmp_path):
    (tmp_path / "plugin.py").write_text("import os\nimport nowhere\n")
    with pytest.raises(UserError, match=r"plugin\.py, line 2, failed with ModuleNotFoundError.*nowhere"):
        auricle.evaluate(vectors, plugin=[tmp_path / "plugin.py"], **small)


@pytest.mark.cluster
def test_ray_starts_with_a_long_tmpdir_and_a_read_only_home(vectors, small):
    with tempfile.TemporaryDirectory(prefix="t" * 60) as long:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "RAY_"))}
        environment |= {"TMPDIR": long, "HOME": "/proc/self"}  # not even root can write there
        result = run_json("evaluate", vectors, *flags(small | {"model": "linear", "local": False}), env=environment)
        assert trained(result) == 3 and any(Path(long).glob("ray/session_*/logs"))


def test_a_read_only_workspace_is_read_and_says_why_it_takes_no_more(vectors, small):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    options, place = small | {"model": "linear"}, shlex.quote(str(small["workspace"]))
    first = auricle.evaluate(vectors, **options)

    def read_only(*words):
        script = f'mount --bind {place} {place} && mount -o remount,ro,bind {place} && exec "$@"'
        return subprocess.run(
            ["unshare", "-rm", "sh", "-c", script, "-", *command(*words)], capture_output=True, text=True
        )

    stored = read_only("evaluate", vectors, *flags(options), "--json")
    assert json.loads(stored.stdout)["run"] == first["run"] and "could not" not in stored.stderr
    for refused in (
        read_only("evaluate", vectors, *flags(options | {"seeds": 2})),
        read_only("workspace", "free", "fits", "--yes", "--workspace", small["workspace"]),
    ):
        assert refused.returncode == 2 and "read-only" in refused.stderr.lower() and "Make room" not in refused.stderr
