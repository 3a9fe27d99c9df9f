"""The results of one configuration's fits, and their predictions at any level."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from auricle.corpus.task import Task
from auricle.errors import RunFailed
from auricle.evaluation.calibration import Calibration
from auricle.evaluation.config import Level, OperatingPoint
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.folds import Fold, FoldSeed
from auricle.evaluation.predictions import Predictions, pool_chunks
from auricle.storage.keys import fingerprint
from auricle.training.spec import FitResult


@dataclass(frozen=True)
class Fitted:
    """One result for each fold and seed."""

    dataset: Dataset
    task: Task
    places: list[FoldSeed]
    results: list[FitResult]
    checkpoint: str
    # With a positive class: the names of some folds, and the inner fits that calibrate them.
    inner: list[tuple[list[str], "Fitted"]] = field(default_factory=list)
    point: OperatingPoint | None = None
    notes: tuple[str, ...] = ()

    @property
    def folds(self) -> list[Fold]:
        return [fold for fold, seed in self.places if seed == self.places[0].seed]

    @property
    def passes(self) -> list[tuple[int, int]]:
        """The seed and the repeat of each pass over the test rows. Predictions call them all seeds."""
        return list(dict.fromkeys((seed, fold.repeat) for fold, seed in self.places))

    @cached_property
    def fold_numbers(self) -> np.ndarray:
        """[passes, recordings]: the place in `folds` of the one that tests it."""
        numbers = np.full((self.folds[-1].repeat + 1, len(self.dataset.corpus)), -1)
        for number, fold in enumerate(self.folds):
            numbers[fold.repeat, fold.test] = number
        return numbers[[repeat for _, repeat in self.passes]]

    @cached_property
    def _chunks(self) -> dict[str, Predictions]:
        return {}

    @cached_property
    def _calibrations(self) -> dict[str, Calibration]:
        """By the scores that they were fitted on, which levels and checkpoints often share."""
        return {}

    def uncalibrated(self, level: Level, checkpoint: str | None = None) -> Predictions:
        if (checkpoint := checkpoint or self.checkpoint) not in self._chunks:
            self._chunks[checkpoint] = pool_chunks(self.dataset, self.task, self.places, self.results, checkpoint)
        return self._chunks[checkpoint].at_level(level)

    def predictions(self, level: Level, checkpoint: str | None = None) -> Predictions:
        plain = self.uncalibrated(level, checkpoint)
        if not self.inner:
            return plain
        scores, numbers = plain.scores[..., self.task.positive_column], self.fold_numbers[:, plain.rows]
        calibrations = self.calibrations(level, checkpoint)
        by_fold = Calibration(*(np.array(part)[numbers] for part in zip(*map(astuple, calibrations))))
        thresholds = np.asarray(by_fold.threshold, np.float32) if self.point else None
        return replace(plain, probabilities=by_fold.probabilities(scores).astype(np.float32), thresholds=thresholds)

    def calibrations(self, level: Level, checkpoint: str | None = None) -> list[Calibration]:
        """For each fold."""
        found: dict[str, Calibration] = {}
        for names, inner in self.inner:
            predictions = inner.uncalibrated(level, checkpoint)
            if (key := fingerprint(predictions.rows, predictions.scores)) not in self._calibrations:
                self._calibrations[key] = Calibration.fit(predictions, self.point)
            found |= dict.fromkeys(names, self._calibrations[key])
        return [found[fold.name] for fold in self.folds]

    def parts(self, sizes: list[int]) -> list["Fitted"]:
        """Of fits that were trained together, so many for each part in turn."""
        edges = pairwise(accumulate(sizes, initial=0))
        return [replace(self, places=self.places[at:end], results=self.results[at:end]) for at, end in edges]

    def without_coarse(self) -> "Fitted":
        coarse = np.r_[self.task.coarse_columns]
        results = [replace(result, scores=np.delete(result.scores, coarse, -1)) for result in self.results]
        return replace(self, task=self.task.keep(rating=True), results=results)

    def on_chunks_of(self, dataset: Dataset) -> "Fitted":
        """For the same recordings cut otherwise. Each chunk then has the mean of its recording's scores."""
        if self.dataset.has_chunks_of(dataset):
            return replace(self, dataset=dataset)
        results, counts = [], [np.bincount(one.table.recording) for one in (self.dataset, dataset)]
        for (fold, _), result in zip(self.places, self.results):
            ours, theirs = (chunks[fold.test] for chunks in counts)
            means = np.add.reduceat(result.scores, ours.cumsum() - ours, 1) / ours[:, None].astype(np.float32)
            results.append(replace(result, scores=means.repeat(theirs, 1)))
        return replace(self, dataset=dataset, results=results)

    def require_success(self) -> None:
        """A score from the fits that happened to survive would flatter the model."""
        if failed := [result for result in self.results if result.error]:
            raise RunFailed(
                f"{len(failed)} of {len(self.results)} fits failed, so there is no score. The others are kept. "
                f"Fold {failed[0].fold}, seed {failed[0].seed}: {failed[0].error}"
            )
