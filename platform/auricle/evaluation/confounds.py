"""How well something other than the sound's content predicts the label."""

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.splits import Fold
from auricle.evaluation.statistics import estimates
from auricle.settings import Tree

BINS = 6
WORTH_A_WARNING = 0.05  # above chance


def _bins(values: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.notna().mean() > 0.9 and numbers.nunique() > 2 * BINS:
        values = pd.qcut(numbers, BINS, labels=False, duplicates="drop")
    return pd.factorize(values, use_na_sentinel=False)[0]


def predictive_power(values: pd.Series, corpus: Corpus, folds: list[Fold], units: np.ndarray) -> Tree:
    """Score a lookup from a value, or its bin, to the classes seen with it in the other folds."""
    task, bins = corpus.task.keep(), _bins(values)
    scores = np.zeros(corpus.labels.shape, np.float32)
    for fold in folds:
        known = np.r_[fold.train, fold.validation]
        counts = np.zeros((bins.max() + 1, len(task.classes)))
        np.add.at(counts, bins[known], corpus.labels[known])
        totals = np.bincount(bins[known], minlength=len(counts))[:, None] if task.multilabel else counts.sum(0)
        scores[fold.test] = (counts / totals.clip(min=1))[bins[fold.test]]
    metric, chance = ("roc_auc", 0.5) if task.multilabel else ("balanced_accuracy", 1 / len(task.classes))
    predictions = Predictions(task, task.targets(corpus.labels, None), scores[None], units, np.arange(len(corpus)))
    found = estimates(predictions, metric)[metric]
    suspect = (found["low"] or 0) > chance and (found["mean"] or 0) > chance + WORTH_A_WARNING
    return {"metric": metric, "score": found["mean"], "low": found["low"], "chance": chance, "suspect": suspect}
