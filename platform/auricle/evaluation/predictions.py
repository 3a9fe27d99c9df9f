"""Held-out predictions pooled over folds, at the level of chunks, recordings or subjects."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from auricle.corpus.task import Task
from auricle.evaluation.dataset import Dataset, unit_numbers
from auricle.evaluation.splits import FoldSeed
from auricle.training.spec import FitResult

CHECKPOINTS = ("first", "last")


@dataclass(frozen=True)
class Predictions:
    task: Task
    targets: np.ndarray  # [rows, outputs]
    scores: np.ndarray  # [seeds, rows, outputs]
    units: np.ndarray  # [rows]: what is resampled as one, a subject or else a file
    rows: np.ndarray  # [rows]: each one's recording in the corpus

    def averaged(self, by: np.ndarray) -> "Predictions":
        """One row for each distinct value of `by`, with the mean of its scores."""
        order = np.argsort(by, kind="stable")
        _, starts, counts = np.unique(by[order], return_index=True, return_counts=True)
        scores, targets = (
            np.add.reduceat(values[..., order, :], starts, -2, dtype=float) / counts[:, None]
            for values in (self.scores, self.targets)
        )
        first = order[starts]
        return Predictions(self.task, targets.astype("f4"), scores.astype("f4"), self.units[first], self.rows[first])

    def take(self, order: np.ndarray) -> "Predictions":
        return Predictions(self.task, self.targets[order], self.scores[:, order], self.units[order], self.rows[order])

    def without_coarse(self) -> "Predictions":
        coarse = np.r_[self.task.coarse_columns]
        targets, scores = np.delete(self.targets, coarse, -1), np.delete(self.scores, coarse, -1)
        return replace(self, task=self.task.keep(rating=True), targets=targets, scores=scores)


def pool_chunks(
    dataset: Dataset, task: Task, places: list[FoldSeed], results: list[FitResult], checkpoint: str
) -> Predictions:
    """Every seed must have met the same folds."""
    by_seed: dict[int, list[np.ndarray]] = {}
    for (_, seed), result in zip(places, results):
        by_seed.setdefault(seed, []).append(result.scores[CHECKPOINTS.index(checkpoint)])
    chunks = np.concatenate([dataset.chunks_of(fold.test) for fold, seed in places if seed == places[0][1]])
    order = np.argsort(chunks)
    rows = dataset.table.recording[chunks[order]]
    scores = np.stack([np.concatenate(parts)[order] for parts in by_seed.values()])
    return Predictions(task, dataset.targets(task)[rows], scores, dataset.units[rows], rows)


def named(task: Task, values: np.ndarray) -> list[str] | list[list[str]] | list[None]:
    """The class, or the list of classes, that targets or scores stand for."""
    classes, values = np.array(task.classes, object), values[:, task.class_columns]
    if task.multilabel:
        return [list(classes[row > 0.5]) for row in values]
    return list(classes[values.argmax(1)]) if task.classes else [None] * len(values)


def score_columns(task: Task) -> list[str]:
    rating = ["predicted_rating"] if task.rating else []
    return [*(f"score_{name}" for name in task.classes), *(f"coarse_{name}" for name in task.coarse), *rating]


def score_frame(task: Task, scores: np.ndarray) -> pd.DataFrame:
    frame = pd.DataFrame(scores, columns=score_columns(task))
    frame.insert(0, "prediction", named(task, scores))
    return frame


def to_frame(predictions: Predictions, dataset: Dataset, fold_names: np.ndarray) -> pd.DataFrame:
    """A row for each prediction and seed."""
    corpus, rows, task = dataset.corpus, predictions.rows, predictions.task
    recordings = [corpus.recordings[row] for row in rows]
    known = pd.DataFrame(
        {
            "file": [recording.name for recording in recordings],
            "start": [recording.start for recording in recordings],
            "end": np.array([recording.end for recording in recordings], float),
            "clip": dataset.clips[rows],
            "subject": pd.array([None] * len(rows) if corpus.subjects is None else corpus.subjects[rows], "string"),
            "fold": fold_names[rows],
            "seed": 0,
            "label": named(task, predictions.targets),
            **({"rating": predictions.targets[:, -1]} if task.rating else {}),
        }
    )
    seeds = [known.assign(seed=seed).join(score_frame(task, scores)) for seed, scores in enumerate(predictions.scores)]
    return pd.concat(seeds, ignore_index=True)


def from_frame(frame: pd.DataFrame, task: Task) -> Predictions:
    known = frame[frame["seed"] == 0]
    column = {name: at for at, name in enumerate(task.classes)}
    labels = np.zeros((len(known), len(task.classes)), np.uint8)
    for row, label in enumerate(known["label"] if task.classes else ()):
        labels[row, [column[name] for name in (label if task.multilabel else [label])]] = 1
    targets = task.targets(labels, known["rating"].to_numpy() if task.rating else None)
    scores = frame[score_columns(task)].to_numpy(np.float32).reshape(-1, len(known), task.outputs)
    subjects = None if known["subject"].isna().any() else known["subject"].to_numpy(object)
    return Predictions(task, targets, scores, unit_numbers(subjects, known["clip"].to_numpy()), np.arange(len(known)))
