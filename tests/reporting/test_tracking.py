"""Several users of one MLflow database, and workspaces that change their place."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest
from mlflow import MlflowClient

import auricle
from auricle.evaluation.runs import Run
from auricle.execution.private_ray import free_port, listening
from auricle.reporting import artifacts, database
from auricle.reporting.tracking import Tracker
from auricle.storage.workspace import Workspace
from support import tracked, wait_until


@pytest.fixture(scope="module")
def evaluated(vectors, tmp_path_factory):
    """A workspace with two runs, which are in its own database."""
    folder = tmp_path_factory.mktemp("tracked") / "w"
    options = {
        "model": "naive_bayes",
        "encoder": "precomputed",
        "protocol": "kfold",
        "seeds": 1,
        "local": True,
        "workspace": folder,
    }
    return folder, [auricle.evaluate(vectors, name=name, **options)["run"] for name in ("ann", "bob")]


@pytest.fixture
def users(evaluated, tmp_path, monkeypatch):
    """Two users, each with a run, a workspace that has no database yet, and the current folder."""
    monkeypatch.chdir(tmp_path)
    source, names = evaluated
    folders = [shutil.copytree(source, tmp_path / f"{user} 100%", ignore=lambda *_: ["mlflow"]) for user in "ab"]
    return list(zip(folders, names))


@pytest.fixture
def shared_uri(tmp_path):
    database.renew(tmp_path / "lab 50%" / "runs.db", tmp_path / "receipts")
    (tmp_path / "lab 50%").chmod(0o2775)
    return database.sqlite_uri(tmp_path / "lab 50%" / "runs.db")


def publish(folder, name, uri="", figure=b"figure"):
    workspace = Workspace.open(folder)
    tracker = Tracker(workspace, uri)
    tracker.publish(Run.load(workspace, name), {"roc.png": figure})
    assert not tracker.broken


def figure_of(folder, name, uri=None):
    (run,) = tracked(folder, uri, run=name)
    return Path(unquote(run.info.artifact_uri.removeprefix("file://")), "figures", "roc.png")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_shared_database_keeps_figures_beside_itself(users, shared_uri, tmp_path):
    for folder, name in users:
        publish(folder, name, shared_uri, name.encode())
    beside = tmp_path / "lab 50%" / "runs-artifacts"
    figures = {name: figure_of(None, name, shared_uri) for _, name in users}
    assert all(path.is_relative_to(beside) and path.read_bytes() == name.encode() for name, path in figures.items())
    assert set(tmp_path.rglob("*.png")) == set(figures.values()) and not (tmp_path / "mlruns").exists()
    assert beside.stat().st_mode & 0o7777 == 0o2775


def test_no_one_writes_into_the_workspace_that_an_experiment_names(users, shared_uri, capsys):
    (first, first_run), (second, second_run) = users
    MlflowClient(shared_uri).create_experiment("auricle", (first / "mlflow" / "artifacts").as_uri())
    publish(first, first_run, shared_uri)
    before = contents(first)
    publish(second, second_run, shared_uri)
    assert contents(first) == before and figure_of(None, first_run, shared_uri).exists()
    assert [run.info.status for run in tracked(None, shared_uri)] == ["FINISHED"] * 2
    assert "Rename that experiment" in " ".join(capsys.readouterr().err.split())

    client = MlflowClient(shared_uri)
    client.rename_experiment(client.get_experiment_by_name("auricle").experiment_id, "earlier")
    publish(second, second_run, shared_uri)
    assert figure_of(None, second_run, shared_uri).exists() and contents(first) == before


def test_a_folder_that_the_databases_owner_chose_is_used(users, shared_uri, tmp_path):
    MlflowClient(shared_uri).create_experiment("auricle", (tmp_path / "chosen").as_uri())
    publish(*users[0], shared_uri)
    assert list((tmp_path / "chosen").rglob("roc.png")) == [figure_of(None, users[0][1], shared_uri)]


def test_a_database_server_gets_no_folder(users, shared_uri, tmp_path, capsys):
    location = artifacts.shared_location("postgresql+psycopg://127.0.0.1/runs", "auricle")
    MlflowClient(shared_uri).create_experiment("auricle", location)
    publish(*users[0], shared_uri)
    assert [run.info.status for run in tracked(None, shared_uri)] == ["FINISHED"] and not list(tmp_path.rglob("*.png"))
    assert "a database holds no files" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("by_uri", [False, True])
def test_a_copied_or_moved_workspace_keeps_to_itself(users, tmp_path, by_uri):
    (first, old_run), (_, new_run) = users
    publish(first, old_run, figure=b"first")
    before, copy = contents(first), shutil.copytree(first, tmp_path / "copy")
    for name in (old_run, new_run):
        publish(copy, name, "sqlite:///copy/mlflow/mlflow.db" if by_uri else "", b"second")
    assert contents(first) == before

    moved = copy.rename(tmp_path / "moved")
    Tracker(Workspace.open(moved), "").prepare()
    figures = [figure_of(moved, name) for name in (old_run, new_run)]
    assert all(path.is_relative_to(moved) and path.read_bytes() == b"second" for path in figures)
    assert not copy.exists()


@pytest.mark.cluster
def test_a_server_keeps_the_figures_of_both_users(users, shared_uri, tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri={shared_uri}", f"--artifacts-destination={tmp_path / 'served'}"]
    with subprocess.Popen(command, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as server:
        try:
            wait_until(lambda: listening(port))
            for folder, name in users:
                publish(folder, name, f"http://127.0.0.1:{port}")
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()
    assert [path.is_relative_to(tmp_path / "served") for path in tmp_path.rglob("*.png")] == [True, True]
