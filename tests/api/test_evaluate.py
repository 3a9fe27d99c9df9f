from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import auricle
from auricle import RunFailed, UserError
from auricle.execution.private_ray import free_port
from support import tracked


@pytest.fixture(scope="module")
def memory(quick):
    return quick | {"model": "memory", "protocol": "loso"}


def test_loso_resumes_adds_seeds_and_agrees_with_its_predictions(voices, memory, workspace):
    options = memory | {"set": {"model.slots": 5}}
    first = auricle.evaluate(voices, seeds=2, **options)
    again = auricle.evaluate(voices, seeds=2, **options)
    more = auricle.evaluate(voices, seeds=3, **options)
    assert [r["fits"] for r in (first, again, more)] == [
        {"total": total, "reused": reused, "failed": 0} for total, reused in [(24, 0), (24, 24), (36, 24)]
    ]
    assert first["metrics"] == again["metrics"]
    assert set(more["levels"]) == {"chunk", "recording", "subject"}
    frame = pd.read_parquet(more["predictions"])
    assert len(frame) == 3 * 36 and (frame["fold"] == frame["subject"]).all()
    by_seed = [balanced_accuracy_score(own["label"], own["prediction"]) for _, own in frame.groupby("seed")]
    found = more["metrics"]["balanced_accuracy"]
    assert (found["mean"], found["seed_std"]) == pytest.approx((np.mean(by_seed), np.std(by_seed, ddof=1)))
    assert found["low"] < found["mean"] < found["high"] and found["mean"] > 0.6
    folds = pd.read_parquet(more["folds"])
    assert folds.groupby(["fold", "subject"], observed=True)["side"].nunique().max() == 1
    (run,) = tracked(workspace, run=first["run"])
    assert run.data.metrics["balanced_accuracy"] == first["metrics"]["balanced_accuracy"]["mean"]
    assert (run.info.status, run.data.params["model.slots"]) == ("FINISHED", "5")


def test_chunks_are_cut_after_splitting_and_averaged(voices, memory):
    result = auricle.evaluate(voices, seeds=1, set={"chunks": {"seconds": 0.6, "overlap": 0.25}}, **memory)
    chunks, recordings = pd.read_parquet(result["chunks"]), pd.read_parquet(result["predictions"])
    assert chunks["chunk_start"][:3].tolist() == pytest.approx([0, 0.45, 0.9])
    assert chunks.groupby("subject")["fold"].nunique().max() == 1
    np.testing.assert_allclose(
        chunks.groupby("file", sort=False)["score_rough"].mean(), recordings["score_rough"], 1e-5
    )


def test_sound_and_picture_together_and_the_graph_matter(clips, quick):
    def score(**model):
        result = auricle.evaluate(clips, seeds=1, set={"model": {"width": 32} | model, "training.epochs": 15}, **quick)
        return result["metrics"]["balanced_accuracy"]["mean"]

    both = score()
    assert both > 0.9
    assert max(score(modalities="audio"), score(modalities="video")) < both - 0.25
    assert score(cross_span=16, attention=False) < both - 0.2


@pytest.mark.parametrize("variant", ["fAR", "fcAR-UL", "fcAR-SL"])
def test_hgrl_learns_events_and_rating_together(soundscapes, quick, variant):
    hierarchy = {"steady": ["hum", "hiss"], "other": ["beep", "chirp", "knock"]}
    settings = {"model.variant": variant, "data.hierarchy": hierarchy}
    result = auricle.evaluate(soundscapes, model="hgrl", rating="rating", seeds=4, set=settings, **quick)
    found = {name: value["mean"] for name, value in result["metrics"].items()}
    assert found["accuracy"] > found["all_absent_accuracy"] + 0.2
    assert found["mse"] < found["mean_rating_mse"] / 3
    assert ("coarse_accuracy" in found) == (variant != "fAR")


def test_failed_fits_give_no_score(voices, memory):
    with pytest.raises(RunFailed, match=r"12 of 12 fits failed.*diverged"):
        auricle.evaluate(voices, seeds=1, set={"training.learning_rate": 1e30}, **memory)


def test_an_unreachable_mlflow_loses_nothing(voices, memory, capsys):
    result = auricle.evaluate(voices, seeds=1, tracking=f"http://127.0.0.1:{free_port()}", **memory)
    assert "MLflow could not be written to" in capsys.readouterr().err
    assert Path(result["predictions"]).exists()


def test_compare_pairs_by_subject_and_refuses_what_differs(voices, memory, workspace):
    def run(**changes):
        return auricle.evaluate(voices, **memory | {"seeds": 1} | changes)

    linear, majority, network = run(model="linear"), run(model="majority"), run()
    result = auricle.compare([r["run"] for r in (linear, majority, network)], workspace=workspace.root)
    pair = result["comparisons"][0]
    assert (result["paired_by"], result["units"], len(result["comparisons"])) == ("subject", 12, 3)
    assert pair["difference"] == pytest.approx(linear["metrics"]["balanced_accuracy"]["mean"] - 0.5)
    assert pair["low"] < pair["difference"] < pair["high"] and pair["p_value"] >= pair["p_uncorrected"]
    for other, reason in [(run(protocol="kfold"), "different folds"), (run(shuffle_labels=0), "different labels")]:
        with pytest.raises(UserError, match=reason):
            auricle.compare([linear["run"], other["run"]], workspace=workspace.root)


def test_space_can_be_seen_and_freed(voices, memory, workspace):
    options = memory | {"model": "naive_bayes", "seeds": 1}
    run = auricle.evaluate(voices, **options)["run"]
    shown = auricle.workspace.show(workspace.root)
    assert run in shown["runs"]
    entries = [name for name in shown["bytes"] if name.startswith("fits/naive_bayes")]
    assert sum(auricle.workspace.free(entries, workspace.root)["freed"].values()) > 0
    assert auricle.evaluate(voices, **options)["fits"]["reused"] == 0
    with pytest.raises(UserError, match="holds no"):
        auricle.workspace.free([".."], workspace.root)
