"""Weightings of the subjects (or files, where there are none), from which a score's variance is read."""

from dataclasses import dataclass, replace

import numpy as np

from auricle.evaluation.predictions import Predictions

DRAWS = 1000
MOST_UNITS = 500  # more are merged into this many random groups, so that time and memory grow only with the rows


@dataclass(frozen=True)
class Resampling:
    weights: np.ndarray  # [1 + draws, units]; the first row is the whole sample
    scale: float  # from the variance over draws to that of the score

    @classmethod
    def jackknife(cls, units: int) -> "Resampling":
        """Each unit is left out in turn. No draw loses a rare class, as a bootstrap's often does."""
        return cls(np.r_[np.ones((1, units)), 1 - np.eye(units)], units - 1)

    @classmethod
    def bootstrap(cls, units: int, draws: int = DRAWS) -> "Resampling":
        """For a metric that may move in steps, as a median does, which the jackknife misjudges."""
        taken = np.random.default_rng(0).integers(units, size=(draws, units), dtype="i4")
        counts = [np.bincount(row, minlength=units) for row in taken]
        return cls(np.r_[np.ones((1, units)), counts], units / max(1, units - 1))

    def variance(self, values: np.ndarray) -> float:
        """From a score under each of the weights. NaN if it is too often undefined."""
        defined = values[1:][np.isfinite(values[1:])]
        return float(self.scale * defined.var()) if len(defined) > 1 else np.nan


def count_units(predictions: Predictions) -> int:
    return len(np.unique(predictions.units))


def in_groups(predictions: Predictions) -> Predictions:
    """With at most MOST_UNITS units, numbered from 0."""
    units = np.unique(predictions.units, return_inverse=True)[1]
    if (count := units.max() + 1) > MOST_UNITS:
        units = np.random.default_rng(0).permutation(count)[units] % MOST_UNITS
    return replace(predictions, units=units)
