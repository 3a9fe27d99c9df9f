"""The closed-form probe against scikit-learn's ridge, refitted for each fold and each left-out subject."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import STACKED, TRAINING, assert_same, ragged, train
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from auricle.corpus.task import Task
from auricle.models import Hgrl, Memory, Probe
from auricle.testing.generated import dataset_of, fit_here, fits_of, labelled, places_of, spec_of
from auricle.training import probe, ridge
from auricle.training.config import TrainingConfig
from auricle.training.learner import Allowance
from auricle.training.probes import ProbeLearner


@given(st.integers(0, 999), st.sampled_from([2, 7, 60]), st.sampled_from([2, 5, 40]))
def test_left_out_predictions_equal_refitting_without_the_group(seed, width, groups):
    """Wide and tall, with lone rows, and with groups that have more rows than there are columns."""
    rng = np.random.default_rng(seed)
    rows, targets, weights = rng.normal(size=(40, width)), rng.normal(size=(40, 2)), rng.uniform(0.2, 3, 40)
    rows -= np.average(rows, 0, weights)
    group = np.r_[0, 1, rng.integers(groups, size=38)]
    found = ridge.Ridge(rows.__getitem__, width, targets, weights).left_out(group, np.array([0.05, 30]))
    for penalty, own in zip([0.05, 30], found):
        for one in np.unique(group)[:4]:
            kept = group != one
            refitted = linear_model.Ridge(penalty).fit(rows[kept], targets[kept], weights[kept])
            np.testing.assert_allclose(own[~kept], refitted.predict(rows[~kept]), atol=1e-4)


def problem(kind, width):
    """Eight subjects with unequal classes. The features' scales and offsets vary widely, and one is constant."""
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(8), 9)
    corpus = labelled(rng.choice(3, 72, p=[0.5, 0.3, 0.2]), subjects.astype(str))
    if kind == "several":
        corpus = replace(corpus, task=replace(corpus.task, multilabel=True), labels=rng.integers(2, size=(72, 3)))
    features = rng.normal(size=(72, 1, 3, width)) + (corpus.labels @ rng.normal(size=(3, width)))[:, None, None]
    if kind == "rating":
        ratings = 50 + 10 * features[:, 0, 0, 1] + rng.normal(size=72)
        corpus = replace(corpus, task=Task((), rating=True), labels=corpus.labels[:, :0], ratings=ratings)
    features = features * 10.0 ** rng.integers(-2, 3, width) + 100
    features[..., 0] = 7
    dataset = dataset_of(corpus, Probe(), features)
    return dataset, features.astype("f4")[:, 0, :2].reshape(72, -1).astype(float), subjects


@pytest.mark.parametrize("width", [4, 50])
@pytest.mark.parametrize("kind", ["one", "several", "rating"])
def test_a_fit_equals_ridge_with_the_penalty_that_left_out_subjects_choose(kind, width):
    dataset, vectors, subjects = problem(kind, width)
    spec, fits = spec_of(dataset, Probe(), TrainingConfig()), fits_of(dataset, places_of(dataset, "loso"))[:2]
    targets = dataset.targets(spec.task)
    for fit, result in zip(fits, fit_here(dataset, spec, fits)):
        rows = np.setdiff1d(np.arange(72), fit.test)
        scaled = StandardScaler().fit(vectors[rows]).transform(vectors)
        weights = np.ones(72)
        weights[rows] = compute_sample_weight("balanced", targets[rows].argmax(1)) if kind == "one" else 1

        def predicted(penalty, known, asked, scaled=scaled, weights=weights):
            refitted = linear_model.Ridge(penalty).fit(scaled[known], targets[known], weights[known])
            return refitted.predict(scaled[asked]).reshape(len(asked), -1)

        penalties = probe.PENALTIES * (2 * width - 2)
        errors = np.zeros((len(penalties), 7))
        for at, subject in enumerate(np.unique(subjects[rows])):
            known, asked = rows[subjects[rows] != subject], rows[subjects[rows] == subject]
            errors[:, at] = [
                weights[asked] @ np.square(predicted(one, known, asked) - targets[asked]).sum(1) for one in penalties
            ]
        excess = errors - errors[errors.sum(1).argmin()]
        allowed = penalties[excess.mean(1) <= excess.std(1, ddof=1) / np.sqrt(7)]
        penalty = min(allowed, key=lambda one: abs(np.log(one / (0.1 * (2 * width - 2)))))
        assert result.details["penalty"] == pytest.approx(penalty, rel=1e-5)

        expected, scores = predicted(penalty, rows, fit.test), result.scores[1].astype(float)
        if kind == "rating":
            np.testing.assert_allclose(scores, expected, atol=1e-3)
            continue
        # Its logits are the regression's outputs times one slope, less an offset.
        logits, axis = (np.log(scores), 1) if kind == "one" else (np.log(scores / (1 - scores)), 0)
        ours, theirs = (values - values.mean(axis, keepdims=True) for values in (logits, expected))
        np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-2)


def test_a_given_penalty_is_scikit_learns_alpha():
    dataset, vectors, _ = problem("one", 50)
    fits, classes = fits_of(dataset, places_of(dataset, "loso")), dataset.corpus.labels.argmax(1)
    for fit, result in zip(fits, fit_here(dataset, spec_of(dataset, Probe(penalty=900), TrainingConfig()), fits)):
        rows = np.setdiff1d(np.arange(72), fit.test)
        scaled = StandardScaler().fit(vectors[rows]).transform(vectors)
        theirs = linear_model.RidgeClassifier(900, class_weight="balanced").fit(scaled[rows], classes[rows])
        assert (result.scores[1].argmax(1) == theirs.predict(scaled[fit.test])).all()


def test_streamed_features_and_small_blocks_change_nothing(monkeypatch):
    dataset, *_ = problem("one", 4)
    spec, fits = spec_of(dataset, Probe(), TrainingConfig()), fits_of(dataset, places_of(dataset, "loso"))[:1]
    (whole,) = fit_here(dataset, spec, fits)
    monkeypatch.setattr(ridge, "BLOCK_ROWS", 10)
    (streamed,) = ProbeLearner(spec, dataset.table, dataset.chunk_targets(spec.task), Allowance()).fit(fits)
    np.testing.assert_allclose(streamed.scores, whole.scores, atol=1e-6)


@pytest.mark.parametrize("subjects", [3, 1000, 100_000])
@pytest.mark.cluster
def test_memory_at_100_000_rows_is_in_proportion_to_the_data(subjects):
    rng, (dataset, *_) = np.random.default_rng(0), problem("one", 4)
    classes, vectors = rng.integers(3, size=100_000), rng.normal(size=(100_000, 64)).astype("f4")
    vectors[:, 0] += 4 * classes
    (fit,) = fits_of(dataset, places_of(dataset, "loso"))[:1]
    fit = replace(fit, train=np.arange(100, 100_000), test=np.arange(100), units=np.arange(100_000) % subjects)
    tracemalloc.start()
    solved = probe.solve_probe(
        spec_of(dataset, Probe(), TrainingConfig()), vectors.__getitem__, np.eye(3)[classes], fit
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * vectors.nbytes and solved.explained > 0.4


FROM_PROBE = TRAINING.model_copy(update={"from_probe": True})


@pytest.mark.parametrize("name", STACKED)
def test_a_network_from_the_probe_is_the_same_stacked_alone_and_streamed(name):
    dataset, spec, fits = ragged(STACKED[name], FROM_PROBE)
    alone = train(dataset, spec, fits, stack=1)
    assert_same(train(dataset, spec, fits, stack=4), alone)
    assert_same(train(dataset, spec, fits[:1], stack=1, streamed=True), alone[:1])


@pytest.mark.parametrize("name", STACKED)
def test_a_network_that_only_does_harm_is_the_probe(name):
    ruinous = FROM_PROBE.model_copy(update={"learning_rate": 3.0, "epochs": 1, "weight_decay": 0})
    dataset, spec, fits = ragged(STACKED[name], ruinous)
    probes = fit_here(dataset, replace(spec, model=Probe()), fits[:2])
    for ours, theirs in zip(train(dataset, spec, fits[:2]), probes):
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)


@pytest.mark.parametrize("kind", ["one", "rating"])
@pytest.mark.cluster
def test_a_network_still_learns_what_no_line_can(kind):
    rng, model = np.random.default_rng(0), Memory(width=16) if kind == "one" else Hgrl(embedding=32, dropout=0)
    features = rng.normal(size=(600, 1, 3, 2))
    product = features[:, 0, 0].prod(1)
    corpus = labelled((product > 0).astype(int))
    if kind == "rating":
        corpus = replace(corpus, task=Task((), rating=True), labels=corpus.labels[:, :0], ratings=50 + 10 * product)
    dataset = dataset_of(corpus, model, features)
    spec = spec_of(
        dataset, model, FROM_PROBE.model_copy(update={"epochs": 15, "batch_size": 32, "learning_rate": 0.02})
    )
    fits = fits_of(dataset, places_of(dataset, "kfold"))[:1]
    truth = dataset.targets(spec.task)[fits[0].test]
    (ours,), (line,) = fit_here(dataset, spec, fits), fit_here(dataset, replace(spec, model=Probe()), fits)
    assert np.square(ours.scores[1] - truth).mean() < 0.3 * np.square(line.scores[1] - truth).mean()


def test_a_network_stops_once_the_probe_is_right_on_enough_validation_rows():
    rng, classes, model = np.random.default_rng(0), np.arange(400) % 2, Memory(width=8)
    dataset = dataset_of(labelled(classes), model, rng.normal(size=(400, 1, 3, 4)) + 9 * classes[:, None, None, None])
    (fit,) = fits_of(dataset, places_of(dataset, "kfold"))[:1]
    few = replace(fit, key="few", validation=fit.validation[:10])
    results = fit_here(dataset, spec_of(dataset, model, TrainingConfig(epochs=3, from_probe=True)), [fit, few])
    assert [result.curves.shape[1] for result in results] == [1, 3]
