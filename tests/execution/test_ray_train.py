import json
import shutil
import subprocess
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import auricle
from auricle import RunFailed, UserError, models
from support import command, flags, run_json, scores, wait_until

# It logs each worker's state at every evaluation, and can kill the second worker once.
WATCHED = """
import os, signal, torch
from torch import distributed
from auricle import models

def watch(network, log, fatal_step):
    def hook(module, inputs, output):
        rank = distributed.get_rank() if distributed.is_initialized() else 0
        state = sum(value.double().abs().sum().item() for value in module.state_dict().values())
        with open(f"{log}/{rank}", "a") as file:
            print("train" if module.training else "eval", len(output), state, file=file)
        steps = open(f"{log}/{rank}").read().count("train")
        if rank == 1 and module.training and steps == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
    if os.path.isdir(log):
        network.register_forward_hook(hook)
    return network

@models.register
class WatchedHgrl(models.Hgrl):
    name = "watched_hgrl"
    log: str = ""
    fatal_step: int = 0

    def build(self, widths, task):
        return watch(super().build(widths, task), self.log, self.fatal_step)

@models.register
class WatchedMemory(models.Memory):
    name = "watched_memory"
    log: str = ""

    def build(self, widths, task):
        return watch(super().build(widths, task), self.log, 0)
"""


@pytest.fixture
def watched(on_ray, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    (tmp_path / "log").mkdir()
    return on_ray | {"plugin": [tmp_path / "watched.py"]}


def logs(tmp_path):
    return [pd.read_csv(tmp_path / "log" / rank, sep=" ", names=["mode", "rows", "state"]) for rank in "01"]


@pytest.mark.cluster
def test_two_workers_with_one_killed_equal_one_plain_fit(soundscapes, quick, watched, tmp_path):
    # Gentle, so that rounding is not amplified into a difference.
    settings = {"model.dropout": 0, "training": {"precision": "float32", "epochs": 6, "learning_rate": 1e-4}}
    plain = auricle.evaluate(soundscapes, model="hgrl", rating="rating", seeds=1, set=settings, **quick)
    settings |= {"model.log": str(tmp_path / "log"), "model.fatal_step": 18}
    trained = auricle.train(soundscapes, model="watched_hgrl", rating="rating", workers=2, set=settings, **watched)
    np.testing.assert_allclose(scores(trained), scores(plain), atol=0.02)
    first, second = logs(tmp_path)
    assert 24 < (second["mode"] == "train").sum() < 24 + 18  # it went back to a checkpoint, not to the start
    assert first["state"].iloc[-1] == second["state"].iloc[-1]  # weights and batch norm
    assert first["rows"].iloc[-3] + second["rows"].iloc[-3] == 40  # the last validation


@pytest.mark.slow
def test_an_evaluation_on_ray_train_keeps_memories_equal(voices, quick, watched, tmp_path):
    settings = {"protocol.folds": 2, "training": {"precision": "float32", "epochs": 5}}
    options = {"protocol": "kfold", "seeds": 1}
    plain = auricle.evaluate(voices, model="memory", set=settings, **options, **quick)
    settings |= {"model.log": str(tmp_path / "log")}
    shared = auricle.evaluate(voices, model="watched_memory", workers=2, set=settings, **options, **watched)
    np.testing.assert_allclose(scores(shared), scores(plain), atol=0.01)
    first, second = (log.query("mode == 'train'")["state"].tolist() for log in logs(tmp_path))
    assert first == second and len(set(first)) == 10


@pytest.mark.cluster
def test_a_streamed_model_predicts_what_training_reported(clips, on_ray, tmp_path):
    settings = {"model.width": 32, "training.epochs": 6, "training.learning_rate": 0.005, "compute.stream": True}
    trained = auricle.train(clips, workers=2, set=settings, **on_ray)
    assert trained["metrics"]["accuracy"]["mean"] > 0.85
    assert auricle.train(clips, workers=2, set=settings, **on_ray)["fits"]["reused"] == 1
    reported = pd.read_parquet(trained["predictions"]).head(3)
    model = shutil.copytree(trained["model"], tmp_path / "moved")
    files = [shutil.copy(Path(clips).parent / name, tmp_path) for name in reported["file"]]
    elsewhere = pd.DataFrame(run_json("predict", "moved", *reported["file"], cwd=tmp_path)["predictions"])
    served = mlflow.pyfunc.load_model(model).predict(pd.DataFrame({"file": files}))
    for found in (elsewhere, served):
        np.testing.assert_allclose(found["score_matched"], reported["score_matched"], atol=1e-4)
    (tmp_path / "bad.mp4").write_bytes(b"junk")
    with pytest.raises(UserError, match=r"bad\.mp4: it is damaged"):
        auricle.predict(model, [files[0], tmp_path / "bad.mp4"])


def test_a_fine_tuned_encoder_is_saved_with_its_model(voices, workspace):
    inputs = {"first": {"encoder": "soundnet", "finetune": True, "weights": "random"}, "second": "mfcc"}
    trained = auricle.train(
        voices, model="memory", set={"inputs": inputs, "training.epochs": 3}, workspace=workspace.root, local=True
    )
    reported = pd.read_parquet(trained["predictions"])
    found = auricle.predict(trained["model"], [Path(voices).parent / name for name in reported["file"]])["predictions"]
    np.testing.assert_allclose([row["score_rough"] for row in found], reported["score_rough"], atol=1e-4)
    assert "random weights" in " ".join(trained["notes"])


@pytest.mark.slow
def test_a_sweep_sends_fits_to_ray_train_without_deadlock(voices, on_ray):
    settings = {"protocol.folds": 2, "training.epochs": 2}
    result = auricle.sweep(
        voices, model="memory", protocol="kfold", workers=2, trials=3, seeds=1, set=settings, **on_ray
    )
    assert result["fits"] == {"total": 6, "reused": 0, "failed": 0}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "corpus"), [("hetero", "clips"), ("hgrl", "soundscapes"), ("memory", "voices")])
def test_one_and_two_workers_reach_the_same_quality(request, on_ray, model, corpus):
    table, options = request.getfixturevalue(corpus), on_ray | {"rating": "rating" if model == "hgrl" else None}
    one, two = (auricle.train(table, model=model, workers=n, **options)["metrics"]["roc_auc"]["mean"] for n in (1, 2))
    assert min(one, two) > 0.8 and abs(one - two) < 0.05


@pytest.mark.slow
def test_two_equal_train_commands_at_once(vectors, small, tmp_path):
    options = small | {"local": False, "set": {"training.epochs": 1500}}
    typed = command("train", vectors, *flags(options), "--json")
    first = subprocess.Popen(typed, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any(small["workspace"].glob("checkpoints/*")))
    second = subprocess.run(typed, capture_output=True, text=True)
    output, errors = first.communicate()
    assert (first.returncode, second.returncode) == (0, 0), errors + second.stderr
    assert json.loads(output)["model"] == json.loads(second.stdout)["model"]
    assert not any(small["workspace"].glob("checkpoints/**/*.safetensors"))


@pytest.mark.slow
def test_a_models_own_error_on_ray_train_is_named(vectors, small):
    class Faulty(models.Memory):
        def build(self, widths, task):
            raise ValueError("bad shape")

    with pytest.raises(RunFailed, match=r"(?s)1 of 1 fits failed.*ValueError: bad shape"):
        auricle.train(vectors, **small | {"model": Faulty, "local": False})
