"""A 95% interval from a score, its variance over subjects and what it rests on."""

import numpy as np
from scipy import special

from auricle.evaluation.support import Support

ALPHA = 0.05
UNKNOWN = (np.nan, np.nan)
WIDEST_RATIO = 1000  # of an error's bound to the error; past it, the interval says nothing

Interval = tuple[float, float]


def student(support: Support) -> float:
    return float(special.stdtrit(support.freedom, 1 - ALPHA / 2))


def _missed(units: np.ndarray | float) -> np.ndarray:
    """The share of people of whom a sample this size may hold none."""
    return 1 - (ALPHA / 2) ** (1 / np.asarray(units))


def of_share(mean: float, variance: float, support: Support, parts: np.ndarray | None = None) -> Interval:
    """For a score from 0 to 1. `parts` has its value on each of the support's parts, if that is known.

    It is Korn and Graubard's (1998): Clopper and Pearson's, for as many coin tosses as would have this variance.
    """
    mean, tosses = float(np.clip(mean, 0, 1)), support.fewest
    if np.isfinite(variance):
        doubt = (student(support) / special.ndtri(1 - ALPHA / 2)) ** 2
        tosses = max(tosses, mean * (1 - mean) / max(variance * doubt, 1e-10))
    hits, misses = mean * tosses, (1 - mean) * tosses
    low = special.betaincinv(hits, misses + 1, ALPHA / 2) if hits > 1e-9 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - ALPHA / 2) if misses > 1e-9 else 1.0

    # No variance shows a kind of subject that the sample lacks, among all subjects or in one class.
    overall, in_part = _missed(support.units), support.reach * _missed(support.sizes)
    values = mean if parts is None else parts
    loss = max(overall * mean, np.nanmax(in_part * values))
    gain = max(overall * (1 - mean), np.nanmax(in_part * (1 - values)))
    return max(0.0, min(low, mean - loss)), min(1.0, max(high, mean + gain))


def of_error(mean: float, variance: float, support: Support, squared: bool) -> Interval:
    """For a mean of errors: Student's interval for its logarithm."""
    if mean <= 0:
        return UNKNOWN  # nothing says how large an error might be
    downward = student(support) * np.sqrt(variance) / mean
    # A few large errors make much of such a mean, and a sample may lack them. So the upper bound allows for one more
    # subject, with the largest error that as many normal ones would show.
    largest = np.sqrt(2 * np.log(support.units)) ** (1 + squared)
    upward = downward + largest / support.units
    return (mean / np.exp(downward), mean * np.exp(upward)) if upward < np.log(WIDEST_RATIO) else UNKNOWN


def of_anything(mean: float, variance: float, support: Support) -> Interval:
    """Student's interval."""
    reach = student(support) * np.sqrt(variance)
    return (mean - reach, mean + reach) if reach > 1e-9 * abs(mean) else UNKNOWN
