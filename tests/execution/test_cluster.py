"""Jobs on Ray heads, nodes and servers that these tests start on loopback."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from auricle.execution.private_ray import free_port, listening
from auricle.storage.workspace import Workspace
from clusters import SMALL, background, head, kill, node, notes, result_of, submit, traced
from support import ROOT, command, tracked, wait_until


@pytest.mark.slow
def test_a_jobs_results_outlive_it_with_and_without_a_working_dir(cleanup, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    monkeypatch.chdir(tmp_path)
    _, dashboard = head(cleanup)
    uploaded, _ = result_of(submit(dashboard, "jobs/sweep_hetero.py", *SMALL, flags=["--working-dir", "."]))
    in_place, _ = result_of(submit(dashboard, "jobs/sweep_hetero.py", *SMALL))
    cleanup.close()
    assert Path(uploaded["predictions"]).exists() and tmp_path in Path(uploaded["predictions"]).parents
    assert in_place["fits"]["reused"] == in_place["fits"]["total"]


@pytest.mark.cluster
def test_two_nodes_s3_and_an_mlflow_server_survive_losing_a_node(cleanup, tmp_path, monkeypatch):
    import boto3

    s3_port, mlflow_port = free_port(), free_port()
    credentials = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
    places = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_port}", "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in (credentials | places | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    background(cleanup, [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(s3_port)])
    server = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={mlflow_port}", "--workers=1"]
    background(cleanup, server, cwd=tmp_path, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    address, dashboard = head(cleanup, "--num-cpus=1")
    second = node(cleanup, address)
    wait_until(lambda: listening(s3_port) and listening(mlflow_port))
    boto3.client("s3").create_bucket(Bucket="study")

    tracking = f"http://127.0.0.1:{mlflow_port}"
    options = ["--workspace", "s3://study/work", "--tracking", tracking, "--trials", "5", "--seeds", "2"]
    job = submit(dashboard, str(ROOT / "jobs" / "sweep_memory.py"), *traced(tmp_path), *options)
    cleanup.callback(kill, job)
    wait_until(
        lambda: len({place for kind, place, _ in notes(tmp_path) if kind == "fit"}) == 2 or job.poll() is not None, 300
    )
    assert job.poll() is None, job.stdout.read()
    kill(second)
    result, _ = result_of(job)
    assert result["fits"]["failed"] == 0 and result["predictions"].startswith("s3://study/work/runs/")
    assert Workspace("s3://study/work").files("fits")
    assert [run.info.status for run in tracked(None, tracking)] == ["FINISHED"] * 6


@pytest.mark.slow
def test_extraction_fits_and_ray_train_ask_for_declared_gpus(cleanup, voices, tmp_path):
    address, _ = head(cleanup, "--num-gpus=2", "--num-cpus=2")
    options = [
        voices,
        *traced(tmp_path),
        "--address",
        address,
        "--workspace",
        tmp_path / "w",
        "--set",
        "training.epochs=1",
    ]
    subprocess.run(command("evaluate", *options, "--seeds", 1), check=True)
    assert {(kind, share) for kind, _, share in notes(tmp_path)} == {("encoder", "0.25"), ("fit", "0.25")}
    (tmp_path / "log").write_text("")
    subprocess.run(command("train", *options, "--workers", 2), check=True)
    assert [share for _, _, share in notes(tmp_path)] == ["1.0", "1.0"]


@pytest.mark.slow
def test_a_workspace_that_a_node_cannot_see_is_refused(cleanup, voices, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    address, _ = head(cleanup, "--num-cpus=1")
    node(
        cleanup,
        address,
        ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs none {shlex.quote(str(tmp_path))} && exec "$@"', "-"],
    )
    typed = command("evaluate", voices, "--encoder", "mfcc", "--address", address, "--workspace", tmp_path / "w")
    done = subprocess.run(typed, capture_output=True, text=True)
    assert done.returncode == 2 and "can't see the workspace" in done.stderr
    assert not (tmp_path / "w" / "features").exists()
