"""How well something other than the sound's content predicts the label."""

import heapq
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from auricle.corpus.columns import as_values
from auricle.corpus.corpus import Corpus
from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.comparison import difference, luck_of
from auricle.evaluation.folds import Fold
from auricle.evaluation.metrics import choose_metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import RunRecord
from auricle.evaluation.statistics import estimates
from auricle.settings import Tree

MOST_BINS = 64
MOST_REPORTED = 30
WORTH_A_WARNING = 0.05  # above chance
NEAR_PERFECT, ENOUGH_ROWS = 0.9, 20

Candidates = dict[str, pd.Series]  # floats or text, for each recording


def candidates(corpus: Corpus, measured: Mapping[str, list], sides: bool = False) -> Candidates:
    """What is `measured` of the sound, the kind of file, and the table's columns. With `sides`, the given ones too."""
    found = {name: pd.Series(values, dtype=float) for name, values in measured.items()}
    found["file type"] = pd.Series([Path(one.name).suffix.lower() for one in corpus.recordings], dtype=object)
    given = {"split": corpus.splits, "fold": corpus.folds} if sides else {}
    columns = {name: pd.Series(side, dtype=object) for name, side in given.items() if side is not None}
    columns |= {name: as_values(corpus, name) for name in corpus.unused_columns()}
    found |= {f"{name} (column)" if name in found else name: values for name, values in columns.items()}
    return {name: values for name, values in found.items() if values.nunique(dropna=False) > 1}


def yardstick(task: Task, truth: np.ndarray) -> tuple[str, float]:
    """A metric whose chance level is known, with that level."""
    if task.single_label:
        return "balanced_accuracy", 1 / truth.any(0).sum()
    return ("roc_auc", 0.5) if task.multilabel else ("r2", 0.0)


def confounds(
    columns: Candidates, corpus: Corpus, task: Task, folds: list[Fold], units: np.ndarray, by_subject: bool = False
) -> list[Tree]:
    """The columns that predict the label best on these folds, best first."""
    task = replace(task.keep(rating=not task.classes), positive=None)
    targets, tested = task.targets(corpus.labels, corpus.ratings), np.unique(np.concatenate([f.test for f in folds]))
    metric, chance = yardstick(task, targets[tested] > 0.5)

    def scored(name: str) -> tuple[float, str, Predictions]:
        scores = _looked_up(columns[name], task, targets, folds, units.max() + 1)
        rows = Predictions(task, targets, scores, units, np.arange(len(corpus))).take(tested)
        predictions = rows.averaged(rows.units) if by_subject else rows
        return float(measure(predictions, only=metric)[metric].mean()), name, predictions

    defined = (one for one in map(scored, columns) if not np.isnan(one[0]))
    found = []
    for score, name, predictions in heapq.nlargest(MOST_REPORTED, defined, key=itemgetter(0)):
        estimate = estimates(predictions, metric)[metric]
        # With very few subjects no interval excludes chance, so a near-perfect score on enough rows must do.
        is_clear = (estimate["low"] or 0) > chance or (score >= NEAR_PERFECT and len(tested) >= ENOUGH_ROWS)
        bounds = {"low": estimate["low"], "high": estimate["high"]}
        suspect = bool(is_clear and score > chance + WORTH_A_WARNING)
        found.append({"column": name, "metric": metric, "score": score, **bounds, "chance": chance, "suspect": suspect})
    return found


def beyond(both: Predictions, alone: Predictions, record: RunRecord) -> Tree:
    """What a model adds to a simpler one, such as the covariates alone, by the headline metric."""
    metric = choose_metric(alone.task, None)
    gain = difference(both, alone, metric, (luck_of(record, record["level"], metric.name), (0, 1)))
    return {"metric": metric.name, "alone": estimates(alone, metric.name)[metric.name], "gain": gain}


def _looked_up(values: pd.Series, task: Task, targets: np.ndarray, folds: list[Fold], units: int) -> np.ndarray:
    """[repeats, recordings, outputs]: the targets that a value, or those near it, has in the other folds."""
    bins, nearness = _bins(values, units)
    starts = np.arange(len(bins) + 1)  # of a matrix with a column for each row, which marks its bin
    counted, scores = np.c_[targets, np.ones(len(bins))], np.zeros((folds[-1].repeat + 1, *targets.shape), np.float32)
    for fold in folds:
        known = np.zeros(len(bins))
        known[fold.train] = known[fold.validation] = 1
        sums = sparse.csc_array((known, bins, starts)) @ counted
        overall, near = sums.sum(0), (sums if nearness is None else nearness @ sums)[bins[fold.test]]
        # A trace of the overall mean stands in for a value that was never seen.
        mean = overall[:-1] / overall[-1]
        found = (near[:, :-1] + 1e-9 * mean) / (near[:, -1:] + 1e-9)
        if task.single_label:  # each class counts equally
            found = found / mean.clip(min=1e-12)
            found /= found.sum(1, keepdims=True)
        scores[fold.repeat, fold.test] = found
    return scores


def _bins(values: pd.Series, units: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's bin, and for numbers, how much each bin says of each other one. The missing have a bin too."""
    if values.dtype != float:
        return pd.factorize(values, use_na_sentinel=False)[0], None
    ranks = (values.rank(pct=True) * MOST_BINS).round().fillna(-1e3 * MOST_BINS) / MOST_BINS
    places, bins = np.unique(ranks, return_inverse=True)
    width = units ** (-1 / 3) / 4  # in ranks; more subjects allow finer detail
    return bins, np.exp(-np.abs(places[:, None] - places) / width)
