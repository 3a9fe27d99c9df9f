import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.statistics import estimates, holm, paired_difference
from auricle.search.correction import completed, corrected

BINARY = Task(("a", "b"))


@given(st.integers(0, 1000), st.booleans())
def test_weighted_metrics_equal_scikit_learns(seed, multilabel):
    rng, task = np.random.default_rng(seed), Task(("a", "b", "c"), multilabel, rating=True)
    truth = rng.integers(2, size=(60, 3)) if multilabel else np.eye(3)[np.arange(60) % 3]
    scores, (rating, guess) = (rng.random((60, 3)) + 0.3 * truth).round(1), rng.normal(5, 1, (2, 60))  # with ties
    units, weights = rng.integers(12, size=60), rng.integers(1, 4, (1, 12))
    units[:12] = range(12)
    found = measure(Predictions(task, np.c_[truth, rating], np.c_[scores, guess][None], units, units), weights)
    by = {"sample_weight": weights[0, units]}
    pair = (truth, scores > 0.5) if multilabel else (truth.argmax(1), scores.argmax(1))
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, scores, **by),
        "map": metrics.average_precision_score(truth, scores, **by),
        "f1": metrics.f1_score(*pair, average="micro" if multilabel else "macro", **by),
        "accuracy": 1 - metrics.hamming_loss(*pair, **by),
        "recall/b": metrics.recall_score(*pair, average=None, **by)[1],
        "mse": metrics.mean_squared_error(rating, guess, **by),
        "mae": metrics.mean_absolute_error(rating, guess, **by),
        "r2": metrics.r2_score(rating, guess, **by),
    }
    if not multilabel:
        expected["balanced_accuracy"] = metrics.balanced_accuracy_score(*pair, **by)
    assert {name: found[name].item() for name in expected} == pytest.approx(expected)


def simulated(rng, ease, takes, seeds=1, seed_effect=0.0):
    """A subject's recordings are right with a probability of its own."""
    units = np.repeat(np.arange(len(ease)), takes)
    chance = special.ndtr(ease[units] + rng.normal(0, seed_effect, (seeds, 1)))
    said = (units % 2) ^ (rng.random(chance.shape) > chance)
    return Predictions(BINARY, np.eye(2)[units % 2], np.eye(2)[said], units, np.arange(len(units)))


@pytest.mark.parametrize(("subjects", "takes"), [(74, 1), (30, 10), (10, 30)])
def test_intervals_cover_the_truth(subjects, takes):
    rng, truth = np.random.default_rng(0), special.ndtr(0.7 / np.sqrt(1 + 0.6**2))
    found = [
        estimates(simulated(rng, rng.normal(0.7, 0.6, subjects), takes), "balanced_accuracy")["balanced_accuracy"]
        for _ in range(600)
    ]
    assert 0.92 <= np.mean([one["low"] <= truth <= one["high"] for one in found]) <= 0.98


def differences_found(subjects, takes, seeds, seed_effect, advantage=0.0, repeats=1000):
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        ease = rng.normal(0.7, 0.6, subjects)
        pair = [
            simulated(rng, ease + rng.normal(gain, 0.3, subjects), takes, seeds, seed_effect) for gain in (advantage, 0)
        ]
        found.append(paired_difference(*pair, METRICS["balanced_accuracy"]).p_value < 0.05)
    return np.mean(found)


@pytest.mark.parametrize("design", [(74, 1, 1, 0), (6, 100, 1, 0), (30, 10, 3, 0.1)])
def test_equal_models_are_rarely_found_different(design):
    assert differences_found(*design) <= 0.06


def test_a_real_difference_is_found():
    assert differences_found(30, 10, 3, 0, advantage=0.6, repeats=50) > 0.9


def test_a_perfect_score_still_has_an_interval():
    found = estimates(simulated(np.random.default_rng(0), np.full(20, 99.0), 1))["accuracy"]
    assert (found["mean"], found["low"]) == (1, pytest.approx(0.8316, abs=1e-3))


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def by_fold(predictions):
    own = (predictions.units == unit for unit in np.unique(predictions.units))
    return [
        Predictions(
            BINARY, predictions.targets[at], predictions.scores[:, at], predictions.units[at], predictions.rows[at]
        )
        for at in own
    ]


def test_the_correction_removes_the_luck_of_selection_even_after_stopping():
    rng, plain, honest = np.random.default_rng(0), [], []
    for _ in range(30):
        trials = [by_fold(simulated(rng, np.zeros(40), 1)) for _ in range(20)]
        right = np.array([[(fit.scores[0] == fit.targets).all() for fit in trial] for trial in trials])
        survivors = np.argsort(-right[:, :20].mean(1))[:4]
        plain.append(right[survivors].mean(1).max())
        raced = [trial if number in survivors else trial[:20] for number, trial in enumerate(trials)]
        honest.append(corrected(completed(raced, 40), METRICS["balanced_accuracy"])["balanced_accuracy"]["mean"])
    assert np.mean(plain) > 0.6
    assert abs(np.mean(honest) - 0.5) < 0.03


def test_the_correction_keeps_a_real_lead():
    rng = np.random.default_rng(0)
    trials = [by_fold(simulated(rng, np.full(40, ease), 20)) for ease in (0.2, 1.28, 0.3, 0.1)]
    raced = [trial if number == 1 else trial[:10] for number, trial in enumerate(trials)]
    assert corrected(completed(raced, 40), METRICS["accuracy"])["accuracy"]["mean"] == pytest.approx(0.9, abs=0.02)
