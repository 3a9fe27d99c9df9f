"""Held-out predictions pooled over folds, at the level of chunks, recordings or subjects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from auricle.corpus.task import Task
from auricle.evaluation.config import Level
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.folds import FoldSeed
from auricle.training.spec import FitResult

CHECKPOINTS = ("first", "last")


@dataclass(frozen=True)
class Predictions:
    task: Task
    targets: np.ndarray  # [rows, outputs]
    scores: np.ndarray  # [seeds, rows, outputs]
    units: np.ndarray  # [rows]: what is resampled as one, a subject or else a file
    rows: np.ndarray  # [rows]: each one's recording in the corpus
    # Of the positive class, [seeds, rows], once it is calibrated and has an operating point.
    probabilities: np.ndarray | None = None
    thresholds: np.ndarray | None = None

    @property
    def truth(self) -> np.ndarray:
        """[rows, classes]"""
        return self.targets[:, self.task.class_columns] > 0.5

    @cached_property
    def decisions(self) -> np.ndarray:
        """[seeds, rows, classes]: what is predicted."""
        return decide(self.task, self.scores, self.thresholds)

    @property
    def risks(self) -> np.ndarray:
        """[seeds, rows]: the probability of the positive class, calibrated if it can be."""
        return self.scores[..., self.task.positive_column] if self.probabilities is None else self.probabilities

    def at_level(self, level: Level) -> "Predictions":
        """From the predictions for chunks. A recording's scores are the mean of its chunks', and so on up."""
        if level == "chunk":
            return self
        recordings = self.averaged(self.rows)
        return recordings if level == "recording" else recordings.averaged(recordings.units)

    def averaged(self, by: np.ndarray) -> "Predictions":
        """One row for each distinct value of `by`, with the mean of its scores."""
        if (np.diff(by) > 0).all():  # each row is alone, so nothing need be copied
            targets, scores = (values.astype("f4", copy=False) for values in (self.targets, self.scores))
            return Predictions(self.task, targets, scores, self.units, self.rows)
        order = np.argsort(by, kind="stable")
        _, starts, counts = np.unique(by[order], return_index=True, return_counts=True)

        def mean(values: np.ndarray) -> np.ndarray:
            return (np.add.reduceat(values[order], starts, dtype=float) / counts[:, None]).astype("f4")

        first, scores = order[starts], np.stack([mean(of_seed) for of_seed in self.scores])
        return Predictions(self.task, mean(self.targets), scores, self.units[first], self.rows[first])

    def take(self, order: np.ndarray) -> "Predictions":
        screened = (None if values is None else values[:, order] for values in (self.probabilities, self.thresholds))
        return Predictions(
            self.task, self.targets[order], self.scores[:, order], self.units[order], self.rows[order], *screened
        )

    def without_coarse(self) -> "Predictions":
        coarse = np.r_[self.task.coarse_columns]
        targets, scores = np.delete(self.targets, coarse, -1), np.delete(self.scores, coarse, -1)
        return replace(self, task=self.task.keep(rating=True), targets=targets, scores=scores)


def decide(task: Task, scores: np.ndarray, thresholds: np.ndarray | None = None) -> np.ndarray:
    """Whether each class is predicted. With `thresholds`, the positive class is where its score reaches them."""
    own = scores[..., task.class_columns]
    if thresholds is not None:
        own = own.copy()
        own[..., task.positive_column] = np.where(own[..., task.positive_column] >= thresholds, np.inf, -np.inf)
    if not task.single_label:
        return own > 0.5
    return own.argmax(-1)[..., None] == np.arange(len(task.classes))


def pool_chunks(
    dataset: Dataset, task: Task, places: list[FoldSeed], results: list[FitResult], checkpoint: str
) -> Predictions:
    """Every seed must have met the same folds. Each repeat of them counts as a seed."""
    scores: dict[tuple[int, int], list[np.ndarray]] = {}
    tested: dict[int, list[np.ndarray]] = {}
    for (fold, seed), result in zip(places, results):
        scores.setdefault((seed, fold.repeat), []).append(result.scores[CHECKPOINTS.index(checkpoint)])
        if seed == places[0].seed:
            tested.setdefault(fold.repeat, []).append(fold.test)
    chunks = {repeat: dataset.chunks_of(np.concatenate(rows)) for repeat, rows in tested.items()}
    orders = {repeat: np.argsort(own) for repeat, own in chunks.items()}
    first = places[0].fold
    rows = dataset.table.recording[np.sort(chunks[first.repeat])]
    pooled = np.empty((len(scores), len(rows), results[0].scores.shape[-1]), results[0].scores.dtype)
    for of_pass, ((_, repeat), parts) in zip(pooled, scores.items()):
        of_pass[:] = np.concatenate(parts)[orders[repeat]]
    targets = dataset.targets(task)[rows if first.labels_from is None else first.labels_from[rows]]
    return Predictions(task, targets, pooled, dataset.units[rows], rows)
