"""Which members an ensemble gets, and how their scores are joined. It is pure, and never sees a test row's label."""

from dataclasses import replace

import numpy as np
from scipy import special

from auricle.corpus.task import Task
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions

SUREST = 1e-7  # a tree's scores of 0 and 1 have no logit
CLEAR_SIGNAL = 0.1  # of the labels' variance
MOST_TRIALS = 3
SHARES = (0.5, 1.0)  # that the trials may get beside the probes
SURE = 0.975


def blend(task: Task, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of [members, rows, outputs]: of logits for classes, and of ratings as they are."""
    weights, classes = weights / weights.sum(), scores[..., task.class_columns].astype(float).clip(SUREST, 1 - SUREST)
    blended = np.tensordot(weights, scores, 1)
    if task.single_label:
        blended[:, task.class_columns] = special.softmax(np.tensordot(weights, np.log(classes), 1), 1)
    else:
        blended[:, task.class_columns] = special.expit(np.tensordot(weights, special.logit(classes), 1))
    return blended.astype(np.float32)


def view_weights(explained: np.ndarray, is_joint: np.ndarray, default: int, units: int) -> np.ndarray:
    """From the share of the training labels' variance that each view's probe explains with each subject left out.

    The best third of the single views share one half, and the best third of the joint ones the other. Where the signal
    is weak, the best of many views is only the luckiest, so the default stays alone.
    """
    weights, is_useful = np.zeros(len(explained)), explained >= explained.max() / 2
    for family in map(np.flatnonzero, (is_joint, ~is_joint)):
        best = family[np.argsort(-explained[family], kind="stable")][: max(1, len(family) // 3)]
        if len(chosen := best[is_useful[best]]):
            weights[chosen] = 1 / len(chosen)
    if weights.any():
        share = np.average(explained, weights=weights)
        # By chance, a share varies by about one over the root of the number of subjects.
        is_clear = np.median(explained) >= CLEAR_SIGNAL or share - max(0, explained[default]) > 2 / np.sqrt(units)
        if is_clear:
            return weights / weights.sum()
    return (np.arange(len(explained)) == default).astype(float)


def blended(members: list[Predictions], weights: list[float]) -> Predictions:
    """Each member's seeds share its weight."""
    shares = np.concatenate([np.full(len(one.scores), w / len(one.scores)) for one, w in zip(members, weights)])
    scores = blend(members[0].task, np.concatenate([one.scores for one in members]), shares)
    return replace(members[0], scores=scores[None])


def best_together(ranking: list[Predictions]) -> list[int]:
    """The first, and each of the next few that lowers the error of their mean."""
    chosen, error = [0], _errors(blended(ranking[:1], [1])).sum()
    for at in range(1, min(MOST_TRIALS, len(ranking))):
        members = [ranking[one] for one in (*chosen, at)]
        if (together := _errors(blended(members, [1] * len(members))).sum()) < error:
            chosen, error = [*chosen, at], together
    return chosen


def earned_share(default: Predictions, rival: Predictions, metric: Metric) -> float:
    """The rival's weight beside the default: none, unless a test paired by subject shows that it helps."""
    mixes = {share: blended([default, rival], [1 - share, share]) for share in SHARES}
    share = min(mixes, key=lambda one: _errors(mixes[one]).sum())
    gains = _errors(default) - _errors(mixes[share])
    if len(gains) < 2 or metric.sign * (metric.values(mixes[share]) - metric.values(default)).item() < 0:
        return 0.0
    doubt = special.stdtrit(len(gains) - 1, SURE) * gains.std(ddof=1) / np.sqrt(len(gains))
    return share if gains.mean() > doubt else 0.0


def _errors(predictions: Predictions) -> np.ndarray:
    """Each subject's squared error in the classes, which count equally, or without classes, in the rating."""
    task, truth = predictions.task, predictions.truth
    columns = task.class_columns if task.classes else slice(None)
    errors = np.square(predictions.scores[0, :, columns] - predictions.targets[:, columns], dtype=float).sum(1)
    if task.single_label:
        errors /= truth @ truth.sum(0)
    return np.bincount(np.unique(predictions.units, return_inverse=True)[1], errors)
