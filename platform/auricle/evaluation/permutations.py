"""A score among those that the same procedure gets on labels dealt at random."""

from typing import NamedTuple

import numpy as np

from auricle.corpus.shuffling import deal
from auricle.evaluation.config import Level
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.splits import Split, Splitter
from auricle.evaluation.statistics import number
from auricle.settings import Tree

TIE = 1e-6  # scores that are equal but for rounding


class Outcome(NamedTuple):
    score: float
    # Few subjects allow few scores. Were all ties counted against the run, p-values would be too large.
    closeness: float

    @classmethod
    def of(cls, predictions: Predictions, metric: Metric) -> "Outcome":
        errors = np.square(predictions.scores - predictions.targets, dtype=float)
        return cls(float(metric.values(predictions).mean()), -float(errors.mean()))


def permuted(splitter: Splitter, number: int) -> Split:
    """Folds are made again, since they depend on the labels."""
    corpus, protocol = splitter.corpus, splitter.protocol
    rng = np.random.default_rng([protocol.seed, 1, number])
    other = splitter.permuted(deal(corpus, splitter.groups, protocol.given_sides(corpus), rng))
    return Split(other, other.folds())


def permutation_test(real: Outcome, permutations: list[Outcome], metric: Metric, level: Level) -> Tree:
    """The real labels count as one of the permutations, so p is never 0. An undefined score counts against them."""
    scores, closeness = np.array(permutations).T
    lead = metric.sign * (real.score - scores)
    beaten = (lead > TIE) | ((lead >= -TIE) & (real.closeness > closeness + TIE))
    defined = scores[np.isfinite(scores)] if np.isfinite(scores).any() else scores
    low, high = np.quantile(defined, [0.025, 0.975])
    return {
        "metric": metric.name,
        "level": level,
        "permutations": len(scores),
        "score": number(real.score),
        "p_value": float((1 + (~beaten).sum()) / (1 + len(scores))),
        "chance": {"mean": number(defined.mean()), "low": number(low), "high": number(high)},
        "scores": list(map(number, scores)),
    }
