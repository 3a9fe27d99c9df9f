import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.metrics import METRICS, Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.statistics import estimates, holm, paired_difference

BINARY = Task(("a", "b"))


@given(st.integers(0, 1000), st.booleans())
def test_weighted_metrics_equal_scikit_learns(seed, multilabel):
    rng, task = np.random.default_rng(seed), Task(("a", "b", "c"), multilabel, rating=True, positive="b")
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
    is_b, called = truth[:, 1], scores[:, 1] > 0.5 if multilabel else pair[1] == 1
    expected |= {
        "sensitivity": metrics.recall_score(is_b, called, **by),
        "specificity": metrics.recall_score(is_b, called, pos_label=0, **by),
        "specificity/b": metrics.recall_score(is_b, called, pos_label=0, **by),
        "ppv": metrics.precision_score(is_b, called, **by),
        "npv": metrics.precision_score(is_b, called, pos_label=0, **by),
        "roc_auc/b": metrics.roc_auc_score(is_b, scores[:, 1], **by),
        "brier": metrics.mean_squared_error(is_b, scores[:, 1], **by),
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


@pytest.mark.parametrize(("subjects", "takes", "widest"), [(74, 1, 1.25), (30, 10, 1.25), (10, 30, 1.4)])
def test_intervals_cover_the_truth_and_are_not_much_wider_than_students(subjects, takes, widest):
    rng, truth, covered, widths = np.random.default_rng(0), special.ndtr(0.7 / np.sqrt(1 + 0.6**2)), [], []
    for _ in range(600):
        predictions = simulated(rng, rng.normal(0.7, 0.6, subjects), takes)
        found = estimates(predictions, "balanced_accuracy")["balanced_accuracy"]
        right = (predictions.scores[0] == predictions.targets)[:, 0].reshape(subjects, takes).mean(1)
        covered.append(found["low"] <= truth <= found["high"])
        widths.append([found["high"] - found["low"], np.ptp(stats.ttest_1samp(right, 0).confidence_interval())])
    assert np.mean(covered) >= 0.93
    assert np.divide(*np.mean(widths, 0)) <= widest


@pytest.mark.parametrize("subjects", [4, 10, 30, 74, 200, 700])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "roc_auc"])
def test_with_one_recording_a_subject_intervals_are_near_clopper_and_pearsons(subjects, metric):
    rng = np.random.default_rng(0)
    for ease in (-9, 0, 0.7, 1.5, 9):
        predictions = simulated(rng, np.full(subjects, ease), 1)
        found = estimates(predictions, metric)[metric]
        exact = stats.binomtest(round(found["mean"] * subjects), subjects).proportion_ci()
        assert 0.85 <= (found["high"] - found["low"]) / (exact.high - exact.low) <= 1.25
        if metric == "accuracy" and subjects <= 200:
            assert (found["low"], found["high"]) == pytest.approx(exact)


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


def test_ten_people_all_right_allow_what_ten_people_allow():
    own = Metric(metrics.accuracy_score, "own"), Metric(metrics.matthews_corrcoef, "own_correlation")
    found = estimates(simulated(np.random.default_rng(0), np.full(10, 99.0), 30), own=own)
    for name in ("accuracy", "balanced_accuracy", "f1", "own"):
        assert (found[name]["low"], found[name]["high"]) == (pytest.approx(0.69, abs=0.005), 1)
    assert found["own_correlation"]["low"] == pytest.approx(2 * 0.69 - 1, abs=0.01)
    assert found["recall/a"]["low"] == found["specificity/b"]["low"] == pytest.approx(0.478, abs=0.001)


def test_one_subject_has_no_interval_and_no_test():
    rng, truth = np.random.default_rng(0), np.eye(2)[np.arange(40) % 2]
    pair = [
        Predictions(BINARY, truth, scores[None], np.zeros(40), np.arange(40)) for scores in (truth, rng.random((40, 2)))
    ]
    assert {found["low"] for found in estimates(pair[1]).values()} == {None}
    assert paired_difference(*pair, METRICS["accuracy"]).p_value == 1


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
