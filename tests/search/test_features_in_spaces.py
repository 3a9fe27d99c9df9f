"""Spaces that hold encoders, chunks and models; stopping within a fit; the best of some variants."""

import json

import numpy as np
import pytest

import auricle
from auricle import UserError
from auricle.experiment.layers import expand, resolve
from auricle.search.space import load_space
from cohorts import cohort
from support import scores, trained

SPACE = {
    "model": ["probe", "linear", "memory"],
    "encoder": ["mfcc", "logmel"],
    "inputs.first.coefficients": [13, 20],
    "inputs": {"second": {"statistics": [["deviation"], ["deviation", "maximum"]]}},
    "chunks.seconds": [0.5, 5],
    "model.c": {"low": 0.01, "high": 10, "log": True},
    "memory": {"training.epochs": [2, 5], "augment.copies": [0, 1]},
}


@pytest.fixture
def options(tmp_path):
    return {"space": SPACE, "protocol": "kfold", "seeds": 1, "set": {"protocol.folds": 3}, "workspace": tmp_path / "w"}


@pytest.mark.cluster
def test_a_space_holds_features_and_models_and_its_winner_is_what_evaluate_gives(voices, options):
    result = auricle.sweep(voices, trials=8, positive="rough", local=True, **options)
    trials = [trial["parameters"] for trial in result["search"]["trials"]]
    assert {trial["model"] for trial in trials} == set(SPACE["model"]) and result["fits"]["failed"] == 0
    assert {trial["chunks.seconds"] for trial in trials} == {0.5, 5} and "failed" not in set(result.trials["state"])
    for trial in trials:
        assert ("model.c" in trial) == (trial["model"] == "linear")
        assert ("training.epochs" in trial) == (trial["model"] == "memory")
        assert ("inputs.first.coefficients" in trial) == (trial["encoder"] == "mfcc")
    assert not list(options["workspace"].glob("features/whisper*"))  # the default, which no trial has
    del options["space"]
    alone = auricle.evaluate(voices, local=True, **options | {"set": options["set"] | result.best_parameters})
    assert trained(alone) == 0 and scores(alone).equals(scores(result))
    assert result.metrics["balanced_accuracy"].mean <= result.uncorrected["balanced_accuracy"].mean
    assert result.plot("importance").axes[0].get_yticklabels()


@pytest.mark.cluster
def test_on_tune_features_are_extracted_as_trials_need_them(voices, options, tmp_path):
    options |= {"space": {"model": ["probe", "memory"], "encoder": ["mfcc", "logmel"]}, "trials": 4}
    on_ray, here = auricle.sweep(voices, **options), auricle.sweep(voices, local=True, **options)
    assert len(list(tmp_path.glob("w/features/*"))) == 2 and trained(here) == 0 and on_ray["run"] == here["run"]


@pytest.mark.cluster
def test_nested_winners_may_differ_in_their_chunks(voices, options):
    options |= {"space": {"chunks.seconds": [5, 0.4, 0.7]}, "protocol": "nested", "encoder": "mfcc", "model": "probe"}
    result = auricle.sweep(voices, trials=3, local=True, **options)
    for fold, winner in result["search"]["winners"].items():
        settings = {"encoder": "mfcc", "model": "probe", "workspace": options["workspace"], "local": True, "seeds": 1}
        alone = auricle.evaluate(voices, protocol="kfold", set=options["set"] | winner, **settings)
        ours, theirs = (scores(one)[one.predictions["fold"] == fold] for one in (result, alone))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_nothing_is_extracted_past_the_time(voices, options, tmp_path):
    options["space"] = {"encoder": ["mfcc", "logmel"]}
    result = auricle.sweep(voices, model="probe", time="0.001s", local=True, **options)
    assert len(result.trials) == 1 and len(list(tmp_path.glob("w/features/*"))) == 1


def test_a_trial_whose_features_can_not_be_had_fails_and_is_named(voices, options):
    options["space"] = {"encoder": ["mfcc", "soundnet"]}
    result = auricle.sweep(voices, model="probe", trials=2, local=True, **options)
    assert list(result.trials["state"]) == ["complete", "failed"] and "sound8.pth" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model": ["probe", "memry"]}, "Did you mean 'memory'"),
        ({"model": ["probe", "auto"]}, "auto is a search itself"),
        ({"model": ["probe"], "hgrl": {"model.layers": [1, 2]}}, "settings for hgrl, which no trial"),
        ({"encoder": ["mfcc"], "layer": [1, 2]}, "'layer' is not a setting"),
        ({"encoder": {"low": 1, "high": 3}}, "search space"),
        ({"layer": {"low": 0, "high": 3}}, "greater than or equal to 1"),
        ({"data.label": ["a", "b"]}, "not a setting that can be searched"),
        ({"inputs.audio.statistics": [["median"]]}, "statistics is"),
    ],
)
def test_a_bad_space_of_features_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        load_space(resolve([expand({"search.space": space})]))


@pytest.mark.cluster
def test_under_a_split_a_bad_trial_stops_within_its_first_fit(clips, quick):
    space = {"training.learning_rate": {"choices": [0.01, 1e-9], "first": 1e-9}}
    settings = {"model.width": 16, "training": {"epochs": 40, "from_probe": False}}
    below = {"training.learning_rate": 0.01}
    result = auricle.sweep(clips, trials=2, seeds=1, space=space, set=settings, defaults=below, **quick)
    bad, good = result["search"]["trials"]
    assert (bad["state"], bad["fits"], len(bad["curves"]["training_loss"])) == ("stopped", 0, 8)
    assert (good["state"], len(good["curves"]["training_loss"]), result["search"]["winner"]) == ("complete", 40, 1)


def test_the_best_variant_is_corrected_as_a_sweep_of_the_same_settings_is(tmp_path, small):
    table, penalties = cohort(tmp_path / "noise", 10, 10, signal=0.5), [1, 3, 10, 100]
    variants = [{"name": f"c {c}", "set": {"model.c": c}} for c in penalties]
    (tmp_path / "table.yaml").write_text(json.dumps({"data": {"path": str(table)}, "variants": variants}))
    options = small | {"model": "svm", "metric": "roc_auc", "set": {"search.racing": False}}
    result = auricle.evaluate(tmp_path / "table.yaml", **options)
    each = {name: run.metrics["roc_auc"].mean for name, run in result.variants.items()}
    assert result.best.uncorrected["roc_auc"].mean == each[result.best.name] == max(each.values())
    swept = auricle.sweep(table, space={"model.c": penalties}, trials=4, **options)
    assert result.best.metrics["roc_auc"].mean == pytest.approx(swept.metrics["roc_auc"].mean, abs=0.01)
    assert result.best.metrics["roc_auc"].mean < max(each.values()) - 0.005
