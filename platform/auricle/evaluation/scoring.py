"""From the results of fits to a run's scores and tables."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from auricle.corpus.task import Task
from auricle.errors import RunFailed
from auricle.evaluation.built_in_metrics import metric_names
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import CHECKPOINTS, Predictions, pool_chunks, to_frame
from auricle.evaluation.record import DataRecord, Estimates, Scores
from auricle.evaluation.splits import Fold, FoldSeed
from auricle.evaluation.statistics import estimates
from auricle.storage.code import versions
from auricle.storage.keys import fingerprint
from auricle.storage.provenance import distinct
from auricle.training.spec import FitResult

CURVES = ("training_loss", "validation_loss", "validation_accuracy")
_STACK = ("auricle", "torch", "ray", "optuna", "sklearn")


@dataclass(frozen=True)
class Fitted:
    """One result for each fold and seed."""

    dataset: Dataset
    task: Task
    places: list[FoldSeed]
    results: list[FitResult]
    checkpoint: str

    @property
    def folds(self) -> list[Fold]:
        return [fold for fold, seed in self.places if seed == self.places[0].seed]

    def chunk_predictions(self, checkpoint: str | None = None) -> Predictions:
        return pool_chunks(self.dataset, self.task, self.places, self.results, checkpoint or self.checkpoint)

    def without_coarse(self) -> "Fitted":
        coarse = np.r_[self.task.coarse_columns]
        results = [replace(result, scores=np.delete(result.scores, coarse, -1)) for result in self.results]
        return replace(self, task=self.task.keep(rating=True), results=results)

    def require_success(self) -> None:
        """A score from the fits that happened to survive would flatter the model."""
        if failed := [result for result in self.results if result.error]:
            raise RunFailed(
                f"{len(failed)} of {len(self.results)} fits failed, so there is no score. The others are kept. "
                f"Fold {failed[0].fold}, seed {failed[0].seed}: {failed[0].error}"
            )


class _Estimator:
    """Levels and checkpoints often coincide, and each bootstrap is done once."""

    def __init__(self, own: Sequence[Metric]) -> None:
        self.own, self.known = own, list[tuple[np.ndarray, Estimates]]()

    def everything(self, predictions: Predictions) -> Estimates:
        for scores, found in self.known:
            if np.array_equal(scores, predictions.scores):
                return found
        self.known.append((predictions.scores, estimates(predictions, own=self.own)))
        return self.known[-1][1]

    def overall(self, predictions: Predictions) -> Estimates:
        found = self.everything(predictions)
        return {name: found[name] for name in [*metric_names(predictions.task), *found] if "/" not in name}

    def by_class(self, predictions: Predictions) -> dict[str, Estimates]:
        classes: dict[str, Estimates] = {name: {} for name in predictions.task.classes}
        for name, estimate in self.everything(predictions).items():
            metric, _, one_class = name.partition("/")
            if one_class:
                classes[one_class][metric] = estimate
        return classes


def score(fitted: Fitted, own: Sequence[Metric] = ()) -> Scores:
    """`own` are the user's metrics."""
    corpus, estimator = fitted.dataset.corpus, _Estimator(own)
    pooled = {name: fitted.chunk_predictions(name) for name in CHECKPOINTS}
    chunks = pooled[fitted.checkpoint]
    recordings = chunks.averaged(chunks.rows)
    for metric in own:  # a faulty one is an error, not a row of blanks
        metric.values(recordings, strict=True)
    levels = {"chunk": chunks, "recording": recordings}
    if corpus.subjects_have_one_label():
        levels["subject"] = recordings.averaged(recordings.units)
    made = {"features": fitted.dataset.table.provenance(), "fits": distinct(one.provenance for one in fitted.results)}
    return Scores(
        metrics=estimator.overall(recordings),
        levels={name: estimator.overall(level) for name, level in levels.items()},
        checkpoints={
            name: {"chunk": estimator.overall(one), "recording": estimator.overall(one.averaged(one.rows))}
            for name, one in pooled.items()
        },
        by_class={name: estimator.by_class(level) for name, level in levels.items()},
        by_subject=_by_subject(recordings, corpus.subjects),
        task=asdict(fitted.task),
        data=_data(fitted, recordings),
        parameters=fitted.results[0].parameters,
        curves=mean_curves(fitted.results),
        details=_mean_details(fitted.results),
        left_out=[{"file": name, "cause": cause} for name, cause in corpus.left_out],
        provenance=made,
        versions=versions(_STACK) | made["fits"][0]["versions"],
    )


def _data(fitted: Fitted, recordings: Predictions) -> DataRecord:
    dataset, subjects = fitted.dataset, fitted.dataset.corpus.subjects
    return DataRecord(
        content=fingerprint(sorted(dataset.clips)),
        recordings=len(dataset.corpus),
        tested=len(recordings.rows),
        chunks=len(dataset.table.recording),
        subjects=None if subjects is None else len(set(subjects)),
        folds=len(fitted.folds),
        seeds=len(recordings.scores),
    )


def tables(fitted: Fitted) -> dict[str, pd.DataFrame]:
    """predictions, chunks and folds, with recordings in the order of the user's table."""
    dataset, chunks = fitted.dataset, fitted.chunk_predictions()
    recordings = chunks.averaged(chunks.rows)
    fold_names = np.empty(len(dataset.corpus), object)
    for fold in fitted.folds:
        fold_names[fold.test] = fold.name
    listed = dataset.corpus.as_listed(chunks.rows)
    by_chunk = to_frame(chunks.take(listed), dataset, fold_names)
    starts = dataset.table.starts[dataset.chunks_of(recordings.rows)][listed]
    by_chunk.insert(3, "chunk_start", np.tile(starts, len(chunks.scores)))
    return {
        "predictions": to_frame(recordings.take(dataset.corpus.as_listed(recordings.rows)), dataset, fold_names),
        "chunks": by_chunk,
        "folds": _folds_frame(dataset, fitted.folds),
    }


def _folds_frame(dataset: Dataset, folds: list[Fold]) -> pd.DataFrame:
    corpus = dataset.corpus
    sides = [(fold.name, side, getattr(fold, side)) for fold in folds for side in ("train", "validation", "test")]
    rows = np.concatenate([rows[corpus.as_listed(rows)] for _, _, rows in sides])
    sizes = [len(rows) for _, _, rows in sides]
    return pd.DataFrame(
        {
            "fold": pd.Categorical([name for name, _, _ in sides]).repeat(sizes),
            "side": pd.Categorical([side for _, side, _ in sides]).repeat(sizes),
            "file": pd.Categorical(list(map(str, corpus.recordings)))[rows],
            **({} if corpus.subjects is None else {"subject": pd.Categorical(corpus.subjects)[rows]}),
        }
    )


def mean_curves(results: Iterable[FitResult]) -> dict[str, list[float]]:
    """At each epoch, the mean over the fits that were still training."""
    curves = [result.curves for result in results]
    longest = max((curve.shape[1] for curve in curves), default=0)
    total, count = np.zeros((len(CURVES), longest)), np.zeros(longest)
    for curve in curves:
        total[:, : curve.shape[1]] += curve
        count[: curve.shape[1]] += 1
    return {name: row.tolist() for name, row in zip(CURVES, total / count) if longest and np.isfinite(row).all()}


def _mean_details(results: list[FitResult]) -> dict[str, list[float]]:
    # Each fit numbers its slots at random, so they are matched by rank of use.
    found = {name: [result.details.get(name, np.zeros(0)) for result in results] for name in results[0].details}
    return {
        name: np.mean([-np.sort(-one) if name.startswith("slots/") else one for one in values], 0).tolist()
        for name, values in found.items()
        if len({np.shape(one) for one in values}) == 1
    }


def row_scores(predictions: Predictions) -> np.ndarray:
    """How well each row did over seeds: the share of right decisions, or with only a rating, minus its error."""
    task = predictions.task
    scores, truth = predictions.scores[..., task.class_columns], predictions.targets[:, task.class_columns]
    if task.single_label:
        return (scores.argmax(-1) == truth.argmax(-1)).mean(0)
    if task.multilabel:
        return ((scores > 0.5) == (truth > 0.5)).mean((0, 2))
    return -np.abs(predictions.scores[..., -1] - predictions.targets[:, -1]).mean(0)


def _by_subject(recordings: Predictions, subjects: np.ndarray | None) -> dict[str, float]:
    if subjects is None:
        return {}
    return (
        pd.Series(row_scores(recordings), dtype=float).groupby(subjects[recordings.rows], sort=False).mean().to_dict()
    )
