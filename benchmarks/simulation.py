"""Generated predictions whose true scores are known, for checking intervals, tests and the correction."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from auricle.corpus.task import Task
from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.comparison import difference
from auricle.evaluation.metrics import METRICS
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.statistics import estimates
from auricle.search.correction import Draws, without_luck

BINARY = Task(("a", "b"))
CHECKED = ("accuracy", "balanced_accuracy", "roc_auc")


@dataclass(frozen=True)
class Design:
    subjects: int
    takes: int
    right: tuple[float, float]  # how often the ill and the healthy are
    spread: float = 0.0  # between subjects, in probits; if infinite, each is wholly right or wholly wrong
    ill: int | None = None  # by default half
    both_classes: bool = False
    hopeless: float = 0.0  # the share of subjects on whom the model is always wrong

    def draw(self, rng):
        units = np.repeat(np.arange(self.subjects), self.takes)
        ill = np.arange(self.subjects) < (self.ill or self.subjects // 2)
        truth = np.arange(len(units)) % 2 if self.both_classes else ill[units] * 1
        ease, noise = special.ndtri(np.where(ill, *self.right)), rng.normal(size=len(units))
        if np.isinf(self.spread):
            margin = np.sign(ease + rng.normal(size=self.subjects))[units] * np.abs(noise)
        else:
            own = ease * np.hypot(1, self.spread) + rng.normal(0, self.spread, self.subjects)
            margin = np.where(rng.random(self.subjects) < self.hopeless, -5, own)[units] + noise
        risk = special.expit(margin * (2 * truth - 1))
        return Predictions(BINARY, np.eye(2)[truth], np.c_[1 - risk, risk][None], units, np.arange(len(units)))

    def truth(self, rng):
        times = 200_000 // self.subjects
        large = replace(
            self, subjects=self.subjects * times, takes=min(self.takes, 2), ill=self.ill and self.ill * times
        )
        measured = measure(large.draw(rng))
        return [measured[name].item() for name in CHECKED]


FEW_WHOLE = [Design(n, 30, (p, p), np.inf) for n in (4, 6, 10) for p in (0.5, 0.7, 0.9)]
THREE_WITH_BOTH = [Design(3, 40, (0.75, 0.75), spread, both_classes=True) for spread in (0.3, 0.6, 1.5)]
RARE = [Design(200, 1, right, ill=ill) for ill in (3, 5) for right in ((0.5, 0.9), (0.75, 0.75), (0.9, 0.6))]
ORDINARY = [Design(n, takes, (0.726, 0.726), 0.6) for n, takes in ((74, 1), (30, 10), (10, 30), (6, 100))]
SOME_HOPELESS = [Design(n, 30, (0.85, 0.85), hopeless=0.12) for n in (20, 40)]
DESIGNS = {
    "4, 6 or 10 subjects, each wholly right or wrong": FEW_WHOLE,
    "3 subjects who hold both classes": THREE_WITH_BOTH,
    "3 or 5 ill among 200": RARE,
    "6 to 74 subjects of varying ease": ORDINARY,
    "20 or 40 subjects, an eighth of them always wrong": SOME_HOPELESS,
}


def coverage_and_false_positives(design, repeats, seed=0):
    """Each for every metric in CHECKED."""
    rng = np.random.default_rng(seed)
    truths, covered, differed = design.truth(rng), [], []
    for _ in range(repeats):
        first, second = design.draw(rng), design.draw(rng)
        found = estimates(first)
        covered.append([found[name]["low"] <= truth <= found[name]["high"] for name, truth in zip(CHECKED, truths)])
        differed.append([difference(first, second, METRICS[name])["p_value"] < 0.05 for name in CHECKED])
    return np.mean(covered, 0), np.mean(differed, 0)


def noise_trials(rng, kind, rows, trials=20):
    """`kind` is several, eight, rating, or the number of ill."""
    if kind == "several":
        task, truth = Task(tuple("abcdefgh"), True), rng.random((rows, 8)) < 0.1
    elif kind == "eight":
        task, truth = Task(tuple("abcdefgh")), np.eye(8)[rng.integers(8, size=rows)]
    elif kind == "rating":
        task, truth = Task((), rating=True), rng.normal(size=(rows, 1))
    else:
        task, truth = replace(BINARY, positive="b"), np.eye(2)[(np.arange(rows) < kind) * 1]
    noise = rng.normal(size=(trials, 1, *truth.shape))
    scores = noise / 2 if task.rating else special.expit(noise) if task.multilabel else special.softmax(noise, -1)
    return [Predictions(task, truth * 1.0, own, np.arange(rows), np.arange(rows)) for own in scores]


def search(trials, metric):
    """The winner's place, and its score before and after the correction."""
    own = [metric] if metric.function else []
    winner = int(np.nanargmax([metric.sign * metric.values(trial).mean() for trial in trials]))
    plain = estimates(trials[winner], own=own)[metric.name]
    return (
        winner,
        plain,
        without_luck(plain, Draws.choose(trials, metric).luck(trials, winner, own)[metric.name], metric),
    )


def optimism_removed(kind, rows, metric, repeats, seed=0):
    """The share of it, and how often the corrected interval holds the truth."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(repeats):
        trials = noise_trials(rng, kind, rows)
        _, plain, honest = search(trials, metric)
        truth = np.nanmean([metric.values(trial).item() for trial in trials])
        found.append([truth, plain["mean"], honest["mean"], honest["low"], honest["high"]])
    truth, plain, honest, low, high = np.array(found, float).T
    return (plain - honest).mean() / (plain - truth).mean(), np.mean((low <= truth.mean()) & (truth.mean() <= high))


SEARCHES = [
    *(("several", 100, name) for name in ("map", "roc_auc", "f1", "accuracy", "balanced_accuracy")),
    *(("eight", 100, name) for name in ("map", "roc_auc", "f1", "accuracy", "balanced_accuracy")),
    *(("rating", rows, name) for rows in (100, 12) for name in ("r2", "mse", "mae")),
    *((37, 74, name) for name in ("balanced_accuracy", "sensitivity", "specificity", "ppv", "npv", "brier")),
    *((ill, rows, name) for ill, rows in ((5, 200), (5, 10)) for name in ("balanced_accuracy", "roc_auc", "map")),
]
