"""Dividing recordings into folds. Chunks follow their recording, and recordings their subject."""

import copy
import warnings
import zlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from auricle.corpus.corpus import Corpus
from auricle.corpus.overlaps import Timeline
from auricle.corpus.values import natural
from auricle.errors import UserError, listing
from auricle.evaluation.dataset import unit_numbers
from auricle.evaluation.folds import Fold
from auricle.settings import Settings

Name = Literal["loso", "losgo", "kfold", "split", "folds", "nested"]
DEFAULT_FOLDS = 5
REPEAT_STRIDE = 1_000_003  # so that the repeats of neighbouring seeds differ
FEW_SUBJECTS = 24  # past this, one subject tilts the rest too little to pay for evening them out
SAME_CLASS_NOTE = (
    "Paper protocol: each validation subject is chosen for having the test subject's class. "
    "That uses the test label, so the score is optimistic."
)


class Protocol(Settings):
    name: Name | None = None
    folds: int | None = Field(None, ge=2, le=10_000)
    repeats: int = Field(1, ge=1, le=1000)
    inner_folds: int = Field(4, ge=2, le=100)
    validation: float = Field(0.12, gt=0, lt=1)
    validation_subject: Literal["every_class", "same_class"] = "every_class"
    even_classes: bool = True
    seed: int = Field(0, ge=0, lt=2**32)

    def resolved(self, corpus: Corpus) -> Name:
        given = {"split": corpus.splits, "folds": corpus.folds, "loso": corpus.subjects}
        name: str = self.name or next((name for name, column in given.items() if column is not None), "kfold")
        if self.repeats > 1 and name == "loso" and not self.name:
            name = "kfold"
        if self.repeats > 1 and name in given:
            raise UserError(
                f"The protocol {name} has the same folds every time, so --repeats adds nothing. Use --protocol kfold."
            )
        column = {"split": "split", "folds": "fold", "loso": "subject", "losgo": "subject"}.get(name)
        if column and given[name.replace("losgo", "loso")] is None:
            option = "--subject COLUMN" if column == "subject" else f"--set data.{column}=COLUMN"
            raise UserError(f"The protocol {name} needs a {column} column. Name it with {option}, or use kfold.")
        return name  # type: ignore[return-value]

    def given_sides(self, corpus: Corpus) -> np.ndarray | None:
        """The corpus's own split or folds, if they are what is used."""
        return {"split": corpus.splits, "folds": corpus.folds}.get(self.resolved(corpus))


class Splitter:
    def __init__(self, corpus: Corpus, clips: np.ndarray, protocol: Protocol) -> None:
        """`clips` has a key for each recording, which a file's copies share."""
        self.corpus, self.protocol = corpus, protocol
        self.timeline = Timeline(corpus.recordings, unit_numbers(None, clips))
        self.groups = unit_numbers(corpus.subjects, clips)
        self.unit = "recordings" if corpus.subjects is None else "subjects"
        self.notes: list[str] = []
        self.labels_from: np.ndarray | None = None
        self.evens_classes = protocol.even_classes and self._folds_tilt_classes()

    def _folds_tilt_classes(self) -> bool:
        """Whether there are few subjects, and too few in a test fold for it to hold each class."""
        name, units = self.protocol.resolved(self.corpus), self.groups.max() + 1
        if name == "split" or units > FEW_SUBJECTS:
            return False
        given = self.protocol.given_sides(self.corpus)
        dealt = units if name == "loso" else self.protocol.folds or DEFAULT_FOLDS
        return units < len(self.corpus.task.classes) * (dealt if given is None else len(set(given)))

    def permuted(self, labels_from: np.ndarray) -> "Splitter":
        """For the same recordings, each with the label of another."""
        other = copy.copy(self)
        other.corpus, other.labels_from, other.notes = self.corpus.relabelled(labels_from), labels_from, []
        return other

    def folds(self) -> list[Fold]:
        name, corpus, everything = self.protocol.resolved(self.corpus), self.corpus, np.arange(len(self.corpus))
        if name == "split":
            return [self._given_split()]
        if name in ("losgo", "kfold", "nested"):
            return [fold for repeat in range(self.protocol.repeats) for fold in self._dealt(name, everything, repeat)]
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

    def _dealt(self, name: str, rows: np.ndarray, repeat: int) -> list[Fold]:
        """The first repeat has the folds, and so the fits, of a run without repeats."""
        prefix, units = f"r{repeat + 1}." if repeat else "", self.groups.max() + 1
        if name == "losgo":
            parts = self._deal(rows, self.protocol.folds or min(10, units), repeat, fewest=3)
            pairs = enumerate(zip(parts, [*parts[1:], parts[0]]), 1)
            folds = [self._fold(f"{prefix}{n}", rows, test, validation) for n, (test, validation) in pairs]
        else:
            folds = self.kfold(rows, self.protocol.folds or min(DEFAULT_FOLDS, units), prefix, repeat)
        return [replace(fold, repeat=repeat) for fold in folds]

    def kfold(self, rows: np.ndarray, count: int, prefix: str = "", repeat: int = 0) -> list[Fold]:
        return [self._fold(f"{prefix}{n + 1}", rows, test) for n, test in enumerate(self._deal(rows, count, repeat))]

    def rest(self, test: np.ndarray) -> np.ndarray:
        """All that may be learnt from when `test` is held out."""
        return self._without_copies(np.setdiff1d(np.arange(len(self.corpus)), test), test)

    def _rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.protocol.seed, zlib.crc32(name.encode())])

    def _fold(self, name: str, rows: np.ndarray, test: np.ndarray, validation: np.ndarray | None = None) -> Fold:
        rest = self._without_copies(np.setdiff1d(rows, test, assume_unique=True), test)
        if validation is None:
            validation, spare = self._hold_out(name, rest)
        else:
            validation, spare = np.intersect1d(validation, rest), rest[:0]
        train = self._without_copies(np.setdiff1d(rest, validation, assume_unique=True), validation)
        if not len(train) or not len(validation):
            raise UserError(
                f"Fold {name} leaves too few distinct {self.unit} to train and validate. Add some, or use more folds."
            )
        return Fold(name, train, validation, test, spare, labels_from=self.labels_from)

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

    def _hold_out(self, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Validation rows of every class, and the spare ones among them. Nothing outside `rows` is looked at."""
        (groups, classes), rng = self._strata(rows), self._rng(name)
        strata = [groups] if classes is None else [groups[classes == one] for one in np.unique(classes)]
        spare = _even_out(strata, rng) if self.evens_classes else []
        chosen = [
            group
            for stratum in strata
            if len(stratum) > 1
            for group in rng.choice(
                stratum, np.clip(round(self.protocol.validation * len(stratum)), 1, len(stratum) - 1), False
            )
        ]
        held_out = [*chosen, *spare] or rng.permutation(groups)[:1].tolist()
        return rows[np.isin(self.groups[rows], held_out)], rows[np.isin(self.groups[rows], spare)]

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

    def _deal(self, rows: np.ndarray, count: int, repeat: int, fewest: int = 2) -> list[np.ndarray]:
        from sklearn import model_selection

        groups, classes = self._strata(rows)
        if not fewest <= count <= len(groups):
            raise UserError(f"{len(groups)} {self.unit} can't make {max(count, fewest)} folds. Lower protocol.folds.")
        options = {
            "n_splits": count,
            "shuffle": True,
            "random_state": (self.protocol.seed + repeat * REPEAT_STRIDE) % 2**32,
        }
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


def _even_out(strata: list[np.ndarray], rng: np.random.Generator) -> list[int]:
    """Cut each class down to the size of the smallest, and return the subjects that are spared.

    Holding a subject out leaves its class one short, and a new voice tends to the class with more voices, whatever
    the class weights. So chance would score below a half. Evening out the rest needs no test label.
    """
    sizes = [len(stratum) for stratum in strata]
    if len(sizes) > 2 and 2 * min(sizes) * len(sizes) < sum(sizes):  # one rare class must not starve all others
        return []
    spare: list[int] = []
    for at, stratum in enumerate(strata):
        if surplus := len(stratum) - min(sizes):
            spare += rng.choice(stratum, surplus, replace=False).tolist()
            strata[at] = np.setdiff1d(stratum, spare)
    return spare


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
