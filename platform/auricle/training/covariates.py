"""Columns of the label table, such as age and sex, as inputs beside the sound."""

import warnings

import numpy as np

from auricle.training.spec import FitSpec


def centre_and_scale(known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From training rows. A column that doesn't vary among them gets a scale of 0."""
    with warnings.catch_warnings(action="ignore"):  # of a column that they all lack
        mean, deviation = (np.nan_to_num(summary(known, 0, float)) for summary in (np.nanmean, np.nanstd))
    return mean, (deviation > 0) / np.where(deviation > 0, deviation, 1)


def standardised(values: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """What is missing becomes the mean."""
    return np.nan_to_num((values - centre) * scale)


def linear_outputs(known: np.ndarray, targets: np.ndarray, spec: FitSpec) -> np.ndarray:
    """[width + 1, outputs]: a regression of a network's outputs on the standardised columns, with its bias last.

    A network would need far more steps than it gets to learn so few weights, and would lose to the columns alone.
    """
    from sklearn.linear_model import LogisticRegression, Ridge

    task, weights = spec.task, np.zeros((known.shape[1] + 1, spec.task.outputs))

    def fitted(model: LogisticRegression | Ridge, answers: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        model.fit(known, answers, sample_weight=rows)
        return np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])

    labels = targets[:, task.class_columns]
    class_weights = spec.training.class_weights(labels, task.multilabel) if task.classes else np.zeros(0)
    if task.single_label and len(seen := np.unique(labels.argmax(1))) > 1:
        found = fitted(LogisticRegression(max_iter=1000), labels.argmax(1), labels @ class_weights)
        weights[:, seen[-found.shape[1] :]] = found  # of two classes, only the second has weights
    for at in np.flatnonzero(np.ptp(labels, 0)) if task.multilabel else ():
        rows = np.where(labels[:, at], class_weights[at], 1)
        weights[:, [at]] = fitted(LogisticRegression(max_iter=1000), labels[:, at], rows)
    if task.rating:
        ratings = targets[:, -1]
        weights[:, [-1]] = fitted(Ridge(), (ratings - ratings.mean()) / (ratings.std() or 1))
    return weights
