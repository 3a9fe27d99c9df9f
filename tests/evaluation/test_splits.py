from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auricle import UserError
from auricle.evaluation.splits import Protocol, Splitter, class_balanced_order
from auricle.testing.generated import labelled
from support import keys


def folds(corpus, name, clips=None, **settings):
    return Splitter(corpus, keys(corpus) if clips is None else clips, Protocol(name=name, **settings)).folds()


def patients(count=74):
    subject = np.repeat(np.arange(count), 2)
    return labelled(subject % 2, subject.astype(str))


@given(
    st.sampled_from(["loso", "losgo", "kfold"]),
    st.integers(6, 25),
    st.integers(2, 5),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_recording_is_tested_once_and_no_subject_is_on_two_sides(name, count, classes, by_subject, seed):
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(count), rng.integers(1, 6, count))
    corpus = labelled(
        subject % classes if by_subject else rng.integers(classes, size=len(subject)), subject.astype(str)
    )
    found = folds(corpus, name, seed=seed)
    assert sorted(np.concatenate([fold.test for fold in found])) == list(range(len(corpus)))
    for fold in found:
        sides = [set(subject[rows]) for rows in (fold.train, fold.validation, fold.test)]
        assert all(sides) and sum(map(len, sides)) == len(set.union(*sides)) == count


def test_default_loso_validates_on_every_class():
    corpus = patients()
    assert all(corpus.labels[fold.validation].sum(0).min() > 0 for fold in folds(corpus, "loso"))


def test_the_papers_loso_uses_the_test_class_and_says_so():
    corpus = patients()
    splitter = Splitter(corpus, keys(corpus), Protocol(name="loso", validation_subject="same_class"))
    for fold in splitter.folds():
        assert (len(fold.train), len(fold.validation)) == (144, 2)
        assert (corpus.labels[fold.validation] == corpus.labels[fold.test]).all()
    assert "uses the test label" in splitter.notes[0]


def test_losgo_is_ten_stratified_groups_at_eight_one_one():
    corpus = patients()
    found = folds(corpus, "losgo")
    assert sorted(len(fold.test) // 2 for fold in found) == [7] * 6 + [8] * 4
    assert all(np.ptp(corpus.labels[fold.test].sum(0)) <= 2 for fold in found)
    assert {tuple(fold.validation) for fold in found} == {tuple(fold.test) for fold in found}


@pytest.mark.parametrize(("name", "column"), [("split", "splits"), ("folds", "folds")])
def test_a_subject_on_both_sides_is_an_error(name, column):
    corpus = labelled([0, 1] * 3, list("abcdea"), **{column: ["train"] * 4 + ["test"] * 2})
    with pytest.raises(UserError, match="subjects a are in more than one"):
        folds(corpus, name)


def test_a_split_without_validation_takes_it_from_training():
    (fold,) = folds(labelled([0, 1] * 10, splits=["train"] * 16 + ["test"] * 4), None)
    assert (len(fold.train), len(fold.validation), fold.test.tolist()) == (14, 2, [16, 17, 18, 19])


def test_stretches_of_one_file_stay_together():
    clips = np.array([f"file{row // 4}@{row % 4}" for row in range(40)], object)
    for fold in folds(labelled(np.arange(40) % 2), "kfold", clips):
        assert not set(fold.test // 4) & set(np.r_[fold.train, fold.validation] // 4)


def test_a_copy_of_a_test_recording_is_never_trained_on():
    corpus = patients(10)
    clips = keys(corpus)
    clips[8] = clips[0]
    fold = folds(corpus, "loso", clips)[0]
    assert 8 not in np.r_[fold.train, fold.validation]


def test_a_protocol_names_what_it_lacks():
    with pytest.raises(UserError, match="--subject"):
        folds(replace(patients(), subjects=None), "loso")
    with pytest.raises(UserError, match="too few distinct subjects"):
        folds(patients(2), "loso")


def test_racing_order_alternates_classes():
    corpus = patients()
    order = class_balanced_order(folds(corpus, "loso"), corpus, 0)
    assert np.abs(np.cumsum([2 * (int(fold.name) % 2) - 1 for fold in order])).max() == 1
