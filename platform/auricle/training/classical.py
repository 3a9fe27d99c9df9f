"""A fit of a scikit-learn model."""

import time

import numpy as np

from auricle.features.table import Columns
from auricle.models.baselines.classical import Classical
from auricle.training.config import Fit, Outcome, Recipe


def fit_classical(recipe: Recipe, columns: Columns, targets: np.ndarray, fit: Fit) -> Outcome:
    from sklearn.preprocessing import StandardScaler

    started, model = time.perf_counter(), recipe.model
    assert isinstance(model, Classical)
    # There is no checkpoint to choose, so validation rows train too, unless they are what is scored.
    rows = np.union1d(fit.train, np.setdiff1d(fit.validation, fit.test))
    known, asked = (np.hstack([c.values[c.offsets[part]] for c in columns.values()]) for part in (rows, fit.test))
    if recipe.training.standardise:
        scaler = StandardScaler().fit(known)
        known, asked = scaler.transform(known), scaler.transform(asked)
    labels = targets[rows]
    class_weights = recipe.training.class_weights(labels, recipe.task.multilabel)

    def shares(answers: np.ndarray, weights: np.ndarray, kinds: int) -> np.ndarray:
        result, seen = np.zeros((len(asked), kinds), np.float32), np.unique(answers)
        result[:, seen] = model.scores(known, answers, weights, asked, fit.seed) if len(seen) > 1 else 1
        return result

    if recipe.task.multilabel:
        pairs = zip(labels.T.astype(int), class_weights)
        scores = np.stack([shares(column, np.where(column, weight, 1), 2)[:, 1] for column, weight in pairs], 1)
    else:
        scores = shares(labels.argmax(1), labels @ class_weights, labels.shape[1])
    if not np.isfinite(scores).all():
        return Outcome.failed(fit, f"{model.name} gave scores that are not numbers; do the features vary?")
    curves, seconds = np.zeros((3, 0), np.float32), time.perf_counter() - started
    return Outcome(fit.key, fit.fold, fit.seed, np.stack([scores, scores]), curves, {}, seconds=seconds)
