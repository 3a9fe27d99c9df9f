from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn import metrics

from auricle.evaluation.comparison import difference
from auricle.evaluation.metrics import METRICS, Metric
from auricle.search.correction import completed
from simulation import SEARCHES, Design, noise_trials, optimism_removed, search

BALANCED = METRICS["balanced_accuracy"]
QUICK = [("several", 100, "map"), ("rating", 100, "r2"), ("rating", 12, "r2"), (5, 200, "balanced_accuracy")]


@pytest.mark.parametrize(
    ("kind", "rows", "name"),
    [pytest.param(*one, marks=() if one in QUICK else pytest.mark.cluster) for one in SEARCHES],
)
def test_on_pure_noise_the_correction_removes_the_optimism(kind, rows, name):
    removed, coverage = optimism_removed(kind, rows, METRICS[name], 40 if kind in ("several", "eight") else 100)
    assert 0.8 <= removed <= 1.3
    assert coverage >= 0.93


@pytest.mark.cluster
def test_it_does_so_for_a_users_metric_too():
    def precision(truth, scores):
        hits = truth[np.argsort(-scores)]
        return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits == 1].mean()

    (trial,), metric = noise_trials(np.random.default_rng(0), 12, 100, 1), Metric(precision, takes="scores")
    assert metric.values(trial).item() == pytest.approx(
        metrics.average_precision_score(trial.truth[:, 1], trial.scores[0, :, 1])
    )
    assert 0.8 <= optimism_removed(12, 100, metric, 40)[0] <= 1.4


def by_fold(predictions):
    return [predictions.take(np.flatnonzero(predictions.units == unit)) for unit in np.unique(predictions.units)]


def test_the_correction_removes_the_luck_of_selection_even_after_stopping():
    rng, plain, honest = np.random.default_rng(0), [], []
    for _ in range(30):
        order = rng.permutation(40)
        trials = [[by_fold(trial)[at] for at in order] for trial in noise_trials(rng, 20, 40)]
        right = np.array([[(fit.decisions[0] == fit.truth).all() for fit in trial] for trial in trials])
        survivors = np.argsort(-right[:, :20].mean(1))[:4]
        plain.append(right[survivors].mean(1).max())
        raced = [trial if number in survivors else trial[:20] for number, trial in enumerate(trials)]
        honest.append(search(completed(raced, 40), BALANCED)[2]["mean"])
    assert np.mean(plain) > 0.6
    assert abs(np.mean(honest) - 0.5) < 0.03


@pytest.mark.parametrize("name", ["accuracy", "map"])
def test_the_correction_keeps_a_real_lead(name):
    rng = np.random.default_rng(0)
    trials = [by_fold(Design(40, 20, (right, right)).draw(rng)) for right in (0.58, 0.9, 0.62, 0.54)]
    raced = [trial if number == 1 else trial[:10] for number, trial in enumerate(trials)]
    winner, plain, honest = search(completed(raced, 40), METRICS[name])
    assert winner == 1 and plain["mean"] > 0.88 and honest == plain


def against(trials, other):
    """The comparison of a search's winner with one of its trials, or with other predictions."""
    winner, plain, honest = search(trials, BALANCED)
    rival = trials[other] if isinstance(other, int) else other(trials[winner])
    return difference(trials[winner], rival, BALANCED, ((plain["mean"] - honest["mean"], len(trials)), (0, 1)))


def test_a_winner_never_differs_from_its_own_predictions():
    rng = np.random.default_rng(0)
    for _ in range(10):
        trials = noise_trials(rng, 20, 40)
        found = against(trials, lambda winner: replace(winner, scores=winner.scores.repeat(3, 0)))
        assert found == pytest.approx({"difference": 0, "low": 0, "high": 0, "p_value": 1})
        with_seeds = [replace(one, scores=np.r_[one.scores, other.scores]) for one, other in pairwise(trials)]
        found = against(with_seeds, lambda winner: winner)
        assert (found["difference"], found["p_value"]) == (0, 1)
        nearly = against(trials, lambda own: replace(own, scores=own.scores + rng.normal(0, 0.03, own.scores.shape)))
        assert nearly["p_value"] > 0.2


def test_a_lucky_winner_seldom_beats_its_defaults_and_a_good_one_does():
    rng = np.random.default_rng(0)
    assert np.mean([against(noise_trials(rng, 37, 74), 0)["p_value"] < 0.05 for _ in range(150)]) <= 0.06
    qualities = [0.6, *np.linspace(0.55, 0.8, 14), *[0.8] * 5]
    gains = [against([Design(30, 10, (q, q), 0.3).draw(rng) for q in qualities], 0) for _ in range(30)]
    assert np.mean([gain["p_value"] < 0.05 for gain in gains]) > 0.9
    assert np.mean([gain["difference"] for gain in gains]) == pytest.approx(0.2, abs=0.03)
