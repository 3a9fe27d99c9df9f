"""Ensembles, and the search that needs no settings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import auricle
from auricle import UserError
from auricle.corpus.task import Task
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.predictions import Predictions
from auricle.features.weights import HubModel
from auricle.search.blending import earned_share, view_weights
from cohorts import cohort
from support import scores, tracked, trained, write_table


def test_views_leave_the_default_only_on_clear_evidence():
    is_joint = np.arange(9) < 3
    strong = np.array([0.5, 0.6, 0.4, 0.1, 0.55, 0.3, 0.5, 0.2, 0.2])
    np.testing.assert_allclose(view_weights(strong, is_joint, 0, 6), [0, 0.5, 0, 0, 0.25, 0, 0.25, 0, 0])
    weak = strong / 4 - 0.02
    assert view_weights(weak, is_joint, 0, 73)[0] == 1 and view_weights(-strong, is_joint, 0, 73)[0] == 1
    lone = np.r_[np.zeros(8), 0.6]  # say, only the pictures tell
    assert view_weights(lone, is_joint, 0, 100)[8] == 1


def test_trials_earn_a_share_only_where_subjects_agree():
    rng, task, shares = np.random.default_rng(0), Task(("a", "b")), []
    truth = np.eye(2, dtype="f4")[np.arange(60) % 2]

    def model(signal):
        found = special.softmax(signal * truth + rng.normal(size=(1, 60, 2)), -1)
        return Predictions(task, truth, found, np.arange(60) // 3, np.arange(60))

    for _ in range(40):
        shares.append([earned_share(model(2.5), model(signal), METRICS["roc_auc"]) for signal in (0, 8)])
    assert np.mean(shares, 0)[0] == 0 and np.mean(shares, 0)[1] > 0.7
    one_subject = [replace(model(signal), units=np.zeros(60, int)) for signal in (0, 8)]
    assert earned_share(*one_subject, METRICS["roc_auc"]) == 0


LINEAR = {"model": "linear", "space": {"model.c": {"low": 1e-3, "high": 10, "log": True}}, "trials": 4}


def test_an_ensemble_is_the_mean_of_its_members_stored_logits(tmp_path, small):
    table = cohort(tmp_path / "cohort", 9, 9)
    options = small | {"seeds": 2, "set": {"protocol.folds": 3, "training": {"epochs": 3, "from_probe": False}}}
    result = auricle.sweep(table, ensemble=True, trials=4, **options)
    logits, folds = np.zeros((54, 2)), result.predictions["fold"]
    for member in result["search"]["ensemble"]["members"]:
        alone = auricle.evaluate(table, **options | {"set": options["set"] | member["parameters"]})
        weights = folds.map(member["folds"]).fillna(0).to_numpy()
        logits += weights[:, None] * np.log(scores(alone).to_numpy()).reshape(2, 54, 2).mean(0)
    np.testing.assert_allclose(scores(result), special.softmax(logits, 1), atol=1e-5)
    assert result.members["weight"].sum() == pytest.approx(1) and "uncorrected" not in result


@pytest.mark.parametrize("model", ["auto", "ensemble"])
def test_a_test_subjects_label_changes_nothing_of_its_own_predictions(voices, quick, tmp_path, model):
    table = pd.read_csv(voices)
    table["fold"] = table["subject"].factorize()[0] // 2 % 3
    held_out, classes = table["fold"] == 0, list(table["label"].unique())
    flipped = table.assign(label=table["label"].mask(held_out, table["label"].map(dict(zip(classes, classes[::-1])))))
    auto = {"model": "auto", "trials": 2, "defaults": {"model.encoders": ["mfcc", "logmel"], "training.epochs": 2}}
    options = quick | (auto if model == "auto" else LINEAR | {"ensemble": True}) | {"positive": classes[0]}
    found = []
    for labels in (table, flipped):
        result = auricle.sweep(labels, set={"data.root": str(Path(voices).parent)}, **options)
        found.append(result.predictions[held_out].filter(regex="score_|calibrated"))
    pd.testing.assert_frame_equal(*found, atol=1e-6)


@pytest.mark.cluster
def test_auto_needs_no_download_repeats_itself_and_is_reported(voices, tmp_path, monkeypatch):
    def unreachable(self, pin):
        raise UserError(f"{self.repository} can't be downloaded.")

    monkeypatch.setattr(HubModel, "published", unreachable)
    options = {"model": "auto", "trials": 3, "protocol": "kfold", "local": True, "workspace": tmp_path}
    options["set"] = {"protocol.folds": 2, "training.epochs": 2}
    result = auricle.sweep(voices, **options)
    assert sorted(path.name.partition("-")[0] for path in tmp_path.glob("features/*")) == [
        "descriptors",
        "mfcc",
        "mfcc",
    ]
    assert [note.split()[2] for note in result["notes"] if "not tried" in note] == ["whisper-base", "whisper-small"]
    assert set(result.trials["model"]) == {"memory", "hgrl", "hetero"} and "failed" not in set(result.trials["state"])
    assert result["search"]["ensemble"]["views"] == 6 and result.metrics["balanced_accuracy"].mean > 0.7
    again = auricle.sweep(voices, **options)
    assert trained(again) == 0 and again.name == result.name and len(tracked(tmp_path, sweep=result.name)) == 6
    assert "The ensemble, from 6 views and 6 trials" in Path(auricle.report(result)["html"]).read_text()


def test_out_of_time_auto_is_the_probe(voices, tmp_path):
    options = {"encoder": "mfcc", "protocol": "kfold", "local": True, "workspace": tmp_path, "permutations": 2}
    result = auricle.sweep(voices, model="auto", time="0.001s", **options)
    assert not result["search"]["trials"] and "descriptors was not tried" in " ".join(result["notes"])
    assert set(result.members["encoder"]) == {"mfcc"} and len(result.permutation.scores) == 2
    assert Path(auricle.report(result)["html"]).exists()
    with pytest.raises(UserError, match="auricle sweep --model auto"):
        auricle.evaluate(voices, model="auto", **options)


@pytest.mark.parametrize("target", ["label", "rating"])
@pytest.mark.cluster
def test_auto_takes_a_network_where_no_line_will_do(tmp_path, small, target):
    rng, rows = np.random.default_rng(0), []
    for row, vector in enumerate(rng.normal(size=(500, 2))):
        np.save(tmp_path / f"{row}.npy", vector)
        value = vector.prod() if target == "rating" else "ab"[int(vector.prod() > 0)]
        rows.append({"file": f"{row}.npy", target: value, "split": "test" if row % 5 == 0 else "train"})
    options = small | {"protocol": "split", "set": {"training": {"learning_rate": 0.02, "epochs": 20}}}
    options |= {"model": "auto", "trials": 1} | ({"rating": "rating"} if target == "rating" else {})
    result = auricle.sweep(write_table(tmp_path / "labels.csv", rows), **options)
    assert result.members["model"][0] == "memory" and next(iter(result.metrics.values())).mean > 0.7


@pytest.mark.slow
def test_auto_on_video_through_ray(clips, on_ray):
    result = auricle.sweep(clips, model="auto", trials=3, defaults={"model.encoders": ["mfcc"]}, **on_ray)
    assert result["search"]["ensemble"]["views"] == 5 and result["fits"]["failed"] == 0
    assert set(result.trials["model"]) == {"memory", "hgrl", "hetero"}


@pytest.mark.parametrize("model", ["probe", "hetero"])
def test_the_probe_is_saved_as_tensors_and_stands_beside_a_network(voices, quick, model):
    run = auricle.train(voices, model=model, set={"training.epochs": 2}, **quick)
    predicted = auricle.predict(run.model, [Path(voices).parent / name for name in run.recordings["file"]])
    np.testing.assert_allclose(predicted.table.filter(like="score_"), scores(run), atol=1e-4)
    assert ("probe" in run) == (model != "probe")


def test_the_baseline_is_the_probes_own_run(vectors, small):
    network, probe = (auricle.evaluate(vectors, **small | {"model": model}) for model in ("memory", "probe"))
    assert network["probe"]["alone"]["mean"] == probe.metrics["balanced_accuracy"].mean
    gain = network.metrics["balanced_accuracy"].mean - probe.metrics["balanced_accuracy"].mean
    assert network["probe"]["gain"]["difference"] == pytest.approx(gain) and network.fits.total == 3
    assert "probe" not in auricle.evaluate(vectors, **small | {"set": small["set"] | {"baseline": False}})
