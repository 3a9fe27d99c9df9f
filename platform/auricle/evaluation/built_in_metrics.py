"""Metrics under many weightings of the subjects at once, which is what makes resampling cheap.

Each equals scikit-learn's with the same sample weights.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

from auricle.corpus.task import Task
from auricle.evaluation import ranking
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.resampling import Resampling

OF_VERDICTS = ("sensitivity", "specificity", "ppv", "npv")  # on the positive class
SCREENING = (*OF_VERDICTS, "brier")
ERRORS = ("mse", "mae", "mean_rating_mse")
NAMES = (
    *("balanced_accuracy", "accuracy", "f1", "roc_auc", "map", *SCREENING, "r2", *ERRORS),
    *("coarse_accuracy", "all_absent_accuracy"),
)
LOWER_IS_BETTER = frozenset({"mse", "mae", "brier"})
_RANKING = ("roc_auc", "map")

Totals = Callable[[np.ndarray], np.ndarray]  # [rows, columns] to [draws, columns]
Values = Iterator[tuple[str, np.ndarray]]


def metric_names(task: Task) -> list[str]:
    """The headline metric comes first."""
    names = []
    if task.multilabel:
        names += ["map", "roc_auc", "f1", "accuracy", "balanced_accuracy"]
    elif task.classes:
        names += ["balanced_accuracy", "accuracy", "f1", *_RANKING]
    if task.positive is not None:
        names += SCREENING
    if task.rating:
        names += ["r2", "mse", "mae"]
    return names


def measure(
    predictions: Predictions, weights: np.ndarray | None = None, only: str | None = None
) -> dict[str, np.ndarray]:
    """Each metric as [draws, seeds]. `weights` is [draws, units], for the units in ascending order.

    A metric that a draw leaves undefined is NaN; a class that it lacks is left out of averages.
    With `only`, what comes with that metric at no cost is returned too.
    """
    task, units = predictions.task, np.unique(predictions.units, return_inverse=True)[1]
    by_unit = np.ones((units.max() + 1, 1)) if weights is None else np.ascontiguousarray(weights.T, float)
    membership = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    truth = predictions.truth
    if _is_jackknife(weights):
        rank = partial(ranking.leaving_each_out, units=units, count=len(by_unit))
    else:
        rank = partial(ranking.weighted, units=units, by_unit=by_unit)

    def totals(columns: np.ndarray) -> np.ndarray:
        return by_unit.T @ (membership @ columns.astype(float))

    def of_seed(seed: int) -> Values:
        scores = predictions.scores[seed]
        if task.classes and only not in _RANKING:
            yield from _decisions(task, truth, predictions.decisions[seed], totals)
        if task.positive is not None and only in (None, "brier"):
            yield "brier", _mean((predictions.risks[seed] - truth[:, task.positive_column].astype(float)) ** 2, totals)
        if task.classes and only in (None, *_RANKING):
            columns = [rank(truth[:, at].copy(), scores[:, at].copy()) for at in range(len(task.classes))]
            areas, precisions = np.stack(columns, -1)
            yield from {"roc_auc": np.nanmean(areas, 1), "map": np.nanmean(precisions, 1)}.items()
            yield from zip((f"roc_auc/{name}" for name in task.classes), areas.T)
            if task.multilabel:
                yield from zip((f"average_precision/{name}" for name in task.classes), precisions.T)
        if task.coarse:
            right = (scores[:, task.coarse_columns] > 0.5) == (predictions.targets[:, task.coarse_columns] > 0.5)
            yield "coarse_accuracy", _mean(right.mean(1), totals)
        if task.rating:
            yield from _regression(predictions.targets[:, -1].astype(float), scores[:, -1], totals)

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        seeds = [dict(of_seed(seed)) for seed in range(len(predictions.scores))]
    return {name: np.stack([seed[name] for seed in seeds], 1) for name in seeds[0]}


def _mean(values: np.ndarray, totals: Totals) -> np.ndarray:
    total, count = totals(np.c_[values, np.ones(len(values))]).T
    return total / count


def _decisions(task: Task, truth: np.ndarray, said: np.ndarray, totals: Totals) -> Values:
    hits, actual, claimed = totals(truth & said), totals(truth), totals(said)
    count = totals(np.ones((len(truth), 1)))
    rejections = count - actual - claimed + hits
    recall, specificity = hits / actual, rejections / (count - actual)
    if task.multilabel:
        yield "f1", 2 * hits.sum(1) / (actual + claimed).sum(1)
        yield "accuracy", ((hits + rejections) / count).mean(1)
        yield "balanced_accuracy", np.nanmean((recall + specificity) / 2, 1)
        yield "all_absent_accuracy", 1 - (actual / count).mean(1)
    else:
        yield "balanced_accuracy", np.nanmean(recall, 1)
        yield "accuracy", hits.sum(1) / count[:, 0]
        yield "f1", np.nanmean(2 * hits / (actual + claimed), 1)
    yield from zip((f"recall/{name}" for name in task.classes), recall.T)
    yield from zip((f"specificity/{name}" for name in task.classes), specificity.T)
    if task.positive is not None:
        shares = recall, specificity, hits / claimed, rejections / (count - claimed)
        yield from zip(OF_VERDICTS, (share[:, task.positive_column] for share in shares))


def _is_jackknife(weights: np.ndarray | None) -> bool:
    if weights is None or len(weights) != weights.shape[1] + 1:
        return False
    return np.array_equal(weights, Resampling.jackknife(weights.shape[1]).weights)


def _regression(truth: np.ndarray, guess: np.ndarray, totals: Totals) -> Values:
    error, centred = _mean((guess - truth) ** 2, totals), truth - truth.mean()
    variance = _mean(centred**2, totals) - _mean(centred, totals) ** 2
    yield "mse", error
    yield "mae", _mean(np.abs(guess - truth), totals)
    yield "r2", np.where(variance > 1e-12, 1 - error / variance, np.nan)
    yield "mean_rating_mse", variance
