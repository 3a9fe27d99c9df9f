"""A fold, and the fits that are trained on it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from auricle.errors import UserError
from auricle.evaluation.dataset import Dataset
from auricle.storage.keys import fold_key
from auricle.training.spec import Fit, with_copies

MAX_FITS = 1_000_000


@dataclass(frozen=True)
class Fold:
    """Recordings, by their row in the corpus."""

    name: str
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    spare: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # validation rows that nothing trains on
    repeat: int = 0
    labels_from: np.ndarray | None = None  # in a permutation: for each recording, the one whose label it takes

    @cached_property
    def key(self) -> str:
        return fold_key(self.name, [self.train, self.validation, self.test, self.spare], self.labels_from)


class FoldSeed(NamedTuple):
    """Where one fit of a configuration is trained."""

    fold: Fold
    seed: int


def fold_seeds(folds: list[Fold], seeds: int) -> list[FoldSeed]:
    """All folds with one seed, then all with the next."""
    if len(folds) * seeds > MAX_FITS:
        raise UserError(f"{len(folds)} folds and {seeds} seeds are past the limit of {MAX_FITS:,} fits. Lower --seeds.")
    return [FoldSeed(fold, seed) for seed in range(seeds) for fold in folds]


def fits_at(dataset: Dataset, places: dict[str, FoldSeed]) -> list[Fit]:
    """A fit for each key. Those of one fold, or of one permutation, share their arrays."""
    folds = {fold.key: fold for fold, _ in places.values()}
    table = dataset.table
    sides = {key: _sides(dataset, fold) for key, fold in folds.items()}
    permutations = {id(fold.labels_from): fold.labels_from for fold in folds.values() if fold.labels_from is not None}
    labels_from = {key: dataset.first_chunks[source][table.row_recordings] for key, source in permutations.items()}
    units = dataset.units[table.row_recordings]
    return [
        Fit(key, fold.name, seed, *sides[fold.key], labels_from.get(id(fold.labels_from)), units, table.copies)
        for key, (fold, seed) in places.items()
    ]


def _sides(dataset: Dataset, fold: Fold) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    train, validation, test, spare = map(dataset.chunks_of, (fold.train, fold.validation, fold.test, fold.spare))
    return with_copies(train, len(dataset.table.recording), dataset.table.copies), validation, test, spare
