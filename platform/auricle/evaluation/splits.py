"""Dividing recordings into folds. Chunks follow their recording, and recordings their subject."""

import warnings
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from auricle.corpus.corpus import Corpus
from auricle.corpus.overlaps import Timeline
from auricle.corpus.values import natural
from auricle.errors import UserError, listing
from auricle.evaluation.dataset import unit_numbers
from auricle.settings import Settings
from auricle.storage.keys import fold_key

MAX_FITS = 1_000_000
Name = Literal["loso", "losgo", "kfold", "split", "folds", "nested"]
SAME_CLASS_NOTE = (
    "Paper protocol: each validation subject is chosen for having the test subject's class. "
    "That uses the test label, so the score is optimistic."
)


class Protocol(Settings):
    name: Name | None = None
    folds: int | None = Field(None, ge=2, le=10_000)
    inner_folds: int = Field(4, ge=2, le=100)
    validation: float = Field(0.12, gt=0, lt=1)
    validation_subject: Literal["every_class", "same_class"] = "every_class"
    seed: int = Field(0, ge=0, lt=2**32)

    def resolved(self, corpus: Corpus) -> Name:
        given = {"split": corpus.splits, "folds": corpus.folds, "loso": corpus.subjects}
        name: str = self.name or next((name for name, column in given.items() if column is not None), "kfold")
        column = {"split": "split", "folds": "fold", "loso": "subject", "losgo": "subject"}.get(name)
        if column and given[name.replace("losgo", "loso")] is None:
            option = "--subject COLUMN" if column == "subject" else f"--set data.{column}=COLUMN"
            raise UserError(f"The protocol {name} needs a {column} column. Name it with {option}, or use kfold.")
        return name  # type: ignore[return-value]


@dataclass(frozen=True)
class Fold:
    """Recordings, by their row in the corpus."""

    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @cached_property
    def key(self) -> str:
        return fold_key(self.name, self.train, self.validation, self.test)


class FoldSeed(NamedTuple):
    """Where one fit of a configuration is trained."""

    fold: Fold
    seed: int


def fold_seeds(folds: list[Fold], seeds: int) -> list[FoldSeed]:
    """All folds with one seed, then all with the next."""
    if len(folds) * seeds > MAX_FITS:
        raise UserError(f"{len(folds)} folds and {seeds} seeds are past the limit of {MAX_FITS:,} fits. Lower --seeds.")
    return [FoldSeed(fold, seed) for seed in range(seeds) for fold in folds]


class Splitter:
    def __init__(self, corpus: Corpus, clips: np.ndarray, protocol: Protocol) -> None:
        """`clips` has a key for each recording, which a file's copies share."""
        self.corpus, self.protocol = corpus, protocol
        self.timeline = Timeline(corpus.recordings, unit_numbers(None, clips))
        self.groups = unit_numbers(corpus.subjects, clips)
        self.unit = "recordings" if corpus.subjects is None else "subjects"
        self.notes: list[str] = []

    def folds(self) -> list[Fold]:
        name, corpus, everything = self.protocol.resolved(self.corpus), self.corpus, np.arange(len(self.corpus))
        if name == "split":
            return [self._given_split()]
        if name == "losgo":
            parts = self._deal(everything, self.protocol.folds or min(10, self.groups.max() + 1), fewest=3)
            return [
                self._fold(str(n + 1), everything, test, parts[(n + 1) % len(parts)]) for n, test in enumerate(parts)
            ]
        if name in ("kfold", "nested"):
            return self.kfold(everything, self.protocol.folds or min(5, self.groups.max() + 1))
        column = corpus.subjects if name == "loso" else corpus.folds
        assert column is not None
        self._refuse_shared_subjects(column, "folds")
        tests = pd.Series(everything).groupby(column).indices
        if name == "loso" and self.protocol.validation_subject == "same_class":
            self.notes.append(SAME_CLASS_NOTE)
            return [
                self._fold(one, everything, tests[one], self._same_class(one, tests))
                for one in sorted(tests, key=natural)
            ]
        return [self._fold(one, everything, tests[one]) for one in sorted(tests, key=natural)]

    def kfold(self, rows: np.ndarray, count: int, prefix: str = "") -> list[Fold]:
        return [self._fold(f"{prefix}{n + 1}", rows, test) for n, test in enumerate(self._deal(rows, count))]

    def _rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.protocol.seed, zlib.crc32(name.encode())])

    def _fold(self, name: str, rows: np.ndarray, test: np.ndarray, validation: np.ndarray | None = None) -> Fold:
        rest = self._without_copies(np.setdiff1d(rows, test, assume_unique=True), test)
        validation = self._hold_out(name, rest) if validation is None else np.intersect1d(validation, rest)
        train = self._without_copies(np.setdiff1d(rest, validation, assume_unique=True), validation)
        if not len(train) or not len(validation):
            raise UserError(
                f"Fold {name} leaves too few distinct {self.unit} to train and validate. Add some, or use more folds."
            )
        return Fold(name, train, validation, test)

    def _without_copies(self, rows: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        copies = self.timeline.overlapped(rows, held_out)
        if copies.any() and not any(note.startswith("Some recordings") for note in self.notes):
            example = self.corpus.recordings[rows[copies][0]]
            self.notes.append(
                f"Some recordings, such as {example}, are copies of held-out ones or overlap them; "
                "those folds don't train on them."
            )
        return rows[~copies]

    def _strata(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The groups among `rows`, and each one's class if each has just one."""
        groups, first, group = np.unique(self.groups[rows], return_index=True, return_inverse=True)
        if not self.corpus.task.single_label:
            return groups, None
        classes = self.corpus.labels[rows].argmax(1)
        return groups, classes[first] if (classes == classes[first][group]).all() else None

    def _hold_out(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Validation rows of every class. Nothing outside `rows` is looked at."""
        (groups, classes), rng = self._strata(rows), self._rng(name)
        strata = [groups] if classes is None else [groups[classes == one] for one in np.unique(classes)]
        chosen = [
            rng.choice(stratum, np.clip(round(self.protocol.validation * len(stratum)), 1, len(stratum) - 1), False)
            for stratum in strata
            if len(stratum) > 1
        ]
        return rows[np.isin(self.groups[rows], np.concatenate(chosen) if chosen else rng.permutation(groups)[:1])]

    def _same_class(self, subject: str, tests: dict[str, np.ndarray]) -> np.ndarray:
        labels = self.corpus.labels
        peers = [
            name
            for name, rows in tests.items()
            if name != subject and (labels[rows] == labels[tests[subject][0]]).all()
        ]
        if not peers or not self.corpus.subjects_have_one_label():
            raise UserError(
                f"The paper's LOSO needs one label a subject, and another subject with {subject}'s. "
                "Set protocol.validation_subject=every_class."
            )
        return tests[peers[self._rng(subject).integers(len(peers))]]

    def _deal(self, rows: np.ndarray, count: int, fewest: int = 2) -> list[np.ndarray]:
        from sklearn import model_selection

        groups, classes = self._strata(rows)
        if not fewest <= count <= len(groups):
            raise UserError(f"{len(groups)} {self.unit} can't make {max(count, fewest)} folds. Lower protocol.folds.")
        options = {"n_splits": count, "shuffle": True, "random_state": self.protocol.seed}
        row_classes = self._rarest_label(rows)
        with warnings.catch_warnings(action="ignore"):  # of classes with fewer members than folds
            if classes is None and len(groups) < len(rows) and np.bincount(row_classes).max() >= count:
                splits = model_selection.StratifiedGroupKFold(**options).split(rows, row_classes, self.groups[rows])
                parts = [rows[test] for _, test in splits]
                if all(map(len, parts)):
                    return parts
            classes = row_classes[np.unique(self.groups[rows], return_index=True)[1]]
            kind = model_selection.StratifiedKFold if np.bincount(classes).max() >= count else model_selection.KFold
            return [
                rows[np.isin(self.groups[rows], groups[test])] for _, test in kind(**options).split(groups, classes)
            ]

    def _rarest_label(self, rows: np.ndarray) -> np.ndarray:
        labels = np.c_[self.corpus.labels[rows], np.ones(len(rows))]  # the last column is for rows with none
        return (labels / labels.sum(0).clip(min=1)).argmax(1)

    def _given_split(self) -> Fold:
        splits = self.corpus.splits
        assert splits is not None
        self._refuse_shared_subjects(splits, "splits")
        for side in ("train", "test"):
            if side not in splits:
                raise UserError(f"The split column has no {side} rows. Add some, or use --protocol kfold.")
        validation = np.flatnonzero(splits == "validation")
        return self._fold(
            "test", np.arange(len(splits)), np.flatnonzero(splits == "test"), validation if len(validation) else None
        )

    def _refuse_shared_subjects(self, sides: np.ndarray, what: str) -> None:
        if self.corpus.subjects is not None:
            counts = pd.Series(sides).groupby(self.corpus.subjects).nunique()
            if len(shared := counts.index[counts > 1]):
                raise UserError(
                    f"The subjects {listing(shared)} are in more than one of the given {what}, so their voices would "
                    "leak into the test. Keep each subject on one side, or use --protocol loso or kfold. "
                    "If known voices are what you mean to test, give --subject none."
                )


@dataclass(frozen=True)
class Split:
    splitter: Splitter
    folds: list[Fold]
    notes: tuple[str, ...] = ()  # on classes that the folds can't learn or score


def class_balanced_order(folds: list[Fold], corpus: Corpus, seed: int) -> list[Fold]:
    """The folds shuffled so that every stretch of them holds the classes in proportion."""
    rng = np.random.default_rng(seed)
    main = np.array([np.append(corpus.labels[fold.test].sum(0), 0).argmax() for fold in folds])
    place = np.zeros(len(folds))
    for one in np.unique(main):
        place[main == one] = (rng.permutation(count := (main == one).sum()) + 0.5) / count
    return [folds[at] for at in np.lexsort((rng.random(len(folds)), place))]
