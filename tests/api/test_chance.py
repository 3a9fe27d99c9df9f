"""What labels dealt at random score, and what a search adds to that."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import auricle
from auricle import UserError
from auricle.corpus.shuffling import deal
from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import fold_seeds
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.permutations import Outcome, permutation_test, permuted
from auricle.evaluation.splits import Protocol, Splitter
from auricle.testing.generated import dataset_of, fit_here, fits_of, labelled, places_of, spec_of
from auricle.testing.models import config_of
from auricle.training.config import TrainingConfig
from cohorts import cohort

TRAINING = TrainingConfig(epochs=8, batch_size=16, learning_rate=0.01, precision="float32")
SPACE = {"model.c": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]}


@pytest.fixture
def linear(tmp_path):
    return {"model": "linear", "encoder": "precomputed", "seeds": 1, "local": True, "workspace": tmp_path / "w"}


def voices(rng, model, classes, subjects):
    """Each subject, and each of its classes, sounds unlike the others, in no way that has to do with the class."""
    visits = pd.MultiIndex.from_arrays([subjects, classes]).factorize()[0]
    features = rng.normal(size=(visits.max() + 1, 1, 3, 12))[visits] + rng.normal(0, 0.5, (len(visits), 1, 3, 12))
    return dataset_of(labelled(classes, subjects.astype(str)), model, features)


def fitted(dataset, model, places):
    spec = spec_of(dataset, model, TRAINING)
    return Fitted(dataset, spec.task, places, fit_here(dataset, spec, fits_of(dataset, places)), "last")


@pytest.mark.parametrize(
    ("name", "sizes", "protocol"),
    [
        ("svm", (3, 3), "loso"),
        pytest.param("svm", (3, 7), "loso", marks=pytest.mark.cluster),
        pytest.param("svm", (3, 3, 3), "loso", marks=pytest.mark.cluster),
        pytest.param("linear", (3, 3), "kfold", marks=pytest.mark.cluster),
        pytest.param("memory", (3, 3), "loso", marks=pytest.mark.cluster),
    ],
)
def test_with_few_subjects_chance_scores_chance(name, sizes, protocol):
    rng, model, scores = np.random.default_rng(0), config_of(name), []
    subjects = np.repeat(np.arange(sum(sizes)), 6)
    for _ in range(150):
        dataset = voices(rng, model, rng.permutation(np.repeat(np.arange(len(sizes)), sizes))[subjects], subjects)
        found = measure(fitted(dataset, model, places_of(dataset, protocol)).predictions("recording"))
        scores.append([found["balanced_accuracy"].item(), found["roc_auc"].item()])
    assert np.mean(scores, 0) == pytest.approx([1 / len(sizes), 0.5], abs=0.06)


def test_spare_subjects_are_marked_and_said_to_be(tmp_path, linear):
    table = cohort(tmp_path, 5, 3)
    run, plain = (auricle.evaluate(table, **linear, set={"protocol.even_classes": even}) for even in (True, False))
    learnt = run.folds.query("side != 'test' and not spare").merge(pd.read_csv(table)[["file", "label"]])
    counts = pd.crosstab(learnt["fold"], learnt["label"])
    assert counts["ill"].equals(counts["healthy"]) and set(run.folds.query("spare")["side"]) == {"validation"}
    assert "of each class" in run.methods and "of each class" not in plain.methods and not plain.folds["spare"].any()


@pytest.mark.parametrize(("ill", "healthy"), [(16, 20), (20, 16), (8, 8), (9, 11), (30, 4)])
def test_the_majority_guess_is_at_chance_and_at_the_prevalence(tmp_path, linear, ill, healthy):
    found = auricle.evaluate(cohort(tmp_path, ill, healthy, takes=1), **linear | {"model": "majority"}).metrics
    assert found["balanced_accuracy"].mean == found["roc_auc"].mean == 0.5
    assert found["accuracy"].mean == pytest.approx(max(ill, healthy) / (ill + healthy))


def test_the_majority_of_a_split_is_that_of_its_training_rows(tmp_path, linear):
    table = pd.read_csv(cohort(tmp_path, 20, 8, takes=1)).assign(split=["train"] * 3 + ["test"] * 18 + ["train"] * 7)
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = auricle.evaluate(tmp_path / "labels.csv", **linear | {"model": "majority"})
    assert set(run.predictions["prediction"]) == {"healthy"}


@pytest.mark.cluster
@pytest.mark.parametrize(("count", "both_classes"), [(12, False), (10, True)])
def test_under_the_null_p_values_are_uniform(count, both_classes):
    rng, model, metric, p_values = np.random.default_rng(0), config_of("naive_bayes"), METRICS["balanced_accuracy"], []
    subjects = np.repeat(np.arange(count), 4)
    for seed in range(150):
        classes = np.arange(len(subjects)) % 2 if both_classes else rng.permutation(np.arange(count) % 2)[subjects]
        dataset = voices(rng, model, classes, subjects)
        splitter = Splitter(dataset.corpus, dataset.clips, Protocol(name="kfold", folds=3, seed=seed))
        real, *others = (
            Outcome.of(fitted(dataset, model, fold_seeds(folds, 1)).predictions("recording"), metric)
            for folds in [splitter.folds(), *(permuted(splitter, number).folds for number in range(9))]
        )
        p_values.append(permutation_test(real, others, metric, "recording")["p_value"])
    assert stats.chisquare(np.bincount(np.round(np.multiply(p_values, 10)).astype(int), minlength=11)[1:]).pvalue > 0.01


@pytest.mark.parametrize("name", ["memory", "linear"])
def test_a_permutation_among_others_is_the_fit_of_a_relabelled_corpus(name):
    rng, model, subjects = np.random.default_rng(0), config_of(name), np.repeat(np.arange(12), 2)
    dataset = voices(rng, model, subjects % 2, subjects)
    splitter = Splitter(dataset.corpus, dataset.clips, Protocol(name="kfold", folds=3))
    splits = [permuted(splitter, number) for number in range(3)]
    together = fitted(dataset, model, [place for split in splits for place in fold_seeds(split.folds, 1)])
    for split, part in zip(splits, together.parts([3] * 3)):
        alone = replace(dataset, corpus=split.splitter.corpus)
        expected = fitted(alone, model, places_of(alone, "kfold", folds=3)).predictions("recording")
        np.testing.assert_allclose(part.predictions("recording").scores, expected.scores, atol=1e-4)
        np.testing.assert_array_equal(part.predictions("recording").targets, expected.targets)


def test_labels_are_dealt_to_whole_subjects_and_stay_on_their_side():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(20), rng.integers(1, 5, 20))
    corpus, sides = labelled(subjects % 3, subjects.astype(str)), np.where(subjects < 12, "train", "test")
    dealt = corpus.relabelled(deal(corpus, subjects, sides, rng))
    assert dealt.subjects_have_one_label() and (dealt.labels != corpus.labels).any()
    before, after = (
        pd.DataFrame(one.labels).groupby([sides, subjects]).first().groupby(level=0).sum() for one in (corpus, dealt)
    )
    assert before.equals(after)
    rated = replace(corpus, task=Task((), rating=True), labels=corpus.labels[:, :0], ratings=subjects * 1.5)
    assert pd.Series(rated.ratings[deal(rated, subjects, None, rng)]).groupby(subjects).nunique().max() == 1


def test_a_rare_class_within_subjects_stays_rare():
    subjects = np.repeat(np.arange(10), 20)
    corpus = labelled(np.arange(200) % 10 == 0, subjects.astype(str))
    dealt = corpus.labels[deal(corpus, subjects, None, np.random.default_rng(0))]
    assert dealt[:, 1].sum() == 20 and (dealt[:, 1] & corpus.labels[:, 1]).sum() < 7


def test_a_real_signal_beats_its_permutations_and_more_of_them_reuse_the_first(tmp_path, linear):
    table, options = cohort(tmp_path, 15, 15, signal=2), linear | {"protocol": "kfold"}
    few, more = (auricle.evaluate(table, **options, permutations=count) for count in (9, 39))
    assert (few["permutation"]["p_value"], more.permutation.p_value) == (0.1, 0.025)
    assert more.permutation.scores[:9] == few.permutation.scores and more.fits.reused == few.fits.total == 50
    assert np.mean(more.permutation.scores) == pytest.approx(0.5, abs=0.05)
    assert more.permutation.score == more.metrics["balanced_accuracy"].mean


def test_repeats_are_other_partitions_that_add_to_the_first(tmp_path, linear):
    table = cohort(tmp_path, 15, 15)
    once, thrice = auricle.evaluate(table, **linear, protocol="kfold"), auricle.evaluate(table, **linear, repeats=3)
    rows = thrice.predictions
    assert (thrice.fits.total, thrice.fits.reused) == (15, 5) and "repeated 3 times" in thrice.methods
    assert len({frozenset(own["subject"]) for _, own in rows.groupby("fold")}) == 15
    pd.testing.assert_frame_equal(rows.query("repeat == 0").drop(columns="repeat"), once.predictions)
    each = (rows["label"] == rows["prediction"]).groupby(rows["repeat"]).mean()
    assert (thrice.metrics["accuracy"].mean, thrice.metrics["accuracy"].seed_std) == pytest.approx(
        [each.mean(), each.std()]
    )
    widths = [run.metrics["accuracy"].high - run.metrics["accuracy"].low for run in (once, thrice)]
    assert widths[1] > 0.8 * widths[0]  # they are the same thirty people
    with pytest.raises(UserError, match="1 and 3 repeats"):
        auricle.compare([once, thrice])


@pytest.mark.parametrize("options", [{}, {"level": "subject", "repeats": 2}])
def test_a_sweep_never_differs_from_its_winner_and_is_corrected_at_every_level(tmp_path, linear, options):
    table, options = cohort(tmp_path, 15, 15, signal=0.3), linear | {"model": "svm", "protocol": "kfold"} | options
    swept = auricle.sweep(table, **options, space=SPACE, trials=6, positive="ill", permutations=2)
    same = auricle.evaluate(table, **options | {"seeds": 2}, set=swept.best_parameters, positive="ill")
    assert swept.metrics["balanced_accuracy"].mean < swept.uncorrected["balanced_accuracy"].mean
    assert swept["corrected_levels"][swept.level] == swept["metrics"] and len(swept["corrected_levels"]) == 3
    for metric in ("balanced_accuracy", "map", "brier"):
        for pair in ([swept, same], [same, swept]):
            (found,) = auricle.compare(pair, metric=metric)["comparisons"]
            assert (found["difference"], found["p_value"], found["significant"]) == (0, 1, False)
    assert swept.permutation.score == swept.uncorrected["balanced_accuracy"].mean
    assert len(swept.permutation.scores) == 2 and "whole search was repeated" in swept.methods


def test_a_sweep_searches_at_its_level_and_a_real_gain_over_its_defaults_is_found(tmp_path, linear):
    table = cohort(tmp_path, 20, 20, signal=2)
    options = linear | {"model": "memory", "protocol": "kfold", "level": "subject"}
    options["defaults"] = {"training.learning_rate": 1e-7, "training.epochs": 6, "protocol.folds": 3}
    options["defaults"]["training.from_probe"] = False  # so that the defaults learn nothing
    swept = auricle.sweep(table, **options, space={"training.learning_rate": [1e-7, 0.005, 0.01, 0.02]}, trials=4)
    (found,) = auricle.compare([swept, auricle.evaluate(table, **options)])["comparisons"]
    assert found["significant"] and found["low"] > 0.1
    assert swept.trials["score"].max() == pytest.approx(swept.levels["subject"]["balanced_accuracy"].mean)


def test_a_nested_sweep_calibrates_each_fold_with_its_own_winner(tmp_path, linear):
    options = linear | {"protocol": "nested", "positive": "ill", "operating_point": "sensitivity=0.8"}
    swept = auricle.sweep(cohort(tmp_path, 20, 20), **options, space=SPACE, trials=3, set={"protocol.folds": 3})
    assert swept.predictions["threshold"].nunique() == 3 and swept.metrics["sensitivity"].high > 0.8
    with pytest.raises(UserError, match="Search for roc_auc"):
        auricle.sweep(tmp_path / "labels.csv", **options, space=SPACE, metric="specificity")
