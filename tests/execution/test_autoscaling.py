"""Clusters that start with no workers."""

import subprocess

import pytest

import auricle
from clusters import kill, kill_node, notes, pretend_cloud, result_of, submit, traced
from support import ROOT, command, flags, scores, wait_until

SWEEP = {"trials": 3, "seeds": 2, "set": {"model.width": 16, "training.epochs": 2, "search.concurrency": 2}}


@pytest.mark.cluster
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_sweep_scales_up_from_nothing_and_survives_a_lost_worker(cleanup, monkeypatch, clips, tmp_path, gpus):
    address, dashboard = pretend_cloud(cleanup, monkeypatch, tmp_path, GPU=gpus)
    options = SWEEP | {"space": ROOT / "search_spaces" / "hetero.yaml"}
    options["set"] = options["set"] | {"model.modalities": "audio"}
    script, workspace = ROOT / "jobs" / "sweep_hetero.py", f"--workspace={tmp_path / 'w'}"
    job = submit(dashboard, script, clips, *traced(tmp_path, "Hetero"), *flags(options), workspace)
    cleanup.callback(kill, job)

    def fitting():
        return [node for kind, node, _ in notes(tmp_path) if kind == "fit"]

    wait_until(lambda: len(set(fitting())) == 2 or job.poll() is not None, 300)
    assert job.poll() is None, job.stdout.read()
    kill_node(address, fitting()[-1])
    result, output = result_of(job)
    assert "Waiting for the autoscaler to add a node" in output
    assert {share for _, _, share in notes(tmp_path)} == {"0.25" if gpus else "0"}

    here = auricle.sweep(clips, model="hetero", encoder="mfcc", local=True, workspace=tmp_path / "here", **options)
    assert result["fits"] == here["fits"] and result["search"]["parameters"] == here["search"]["parameters"]
    assert (scores(result) - scores(here)).abs().max(axis=None) < 1e-4


@pytest.mark.cluster
def test_ray_train_scales_up_and_what_can_never_be_met_is_refused(cleanup, monkeypatch, vectors, small, tmp_path):
    address, _ = pretend_cloud(cleanup, monkeypatch, tmp_path)
    auricle.extract(vectors, **small)
    train = command("train", vectors, *flags(small | {"local": False, "address": address}))
    refused = subprocess.run([*train, "--workers=3"], capture_output=True, text=True)
    assert refused.returncode == 2 and "room for 2 at its largest" in refused.stderr
    done = subprocess.run([*train, "--workers=2"], capture_output=True, text=True)
    assert done.returncode == 0 and "needs 2 workers with 1 CPU" in done.stderr, done.stderr
