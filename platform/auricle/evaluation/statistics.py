"""Intervals and paired tests, from a bootstrap over subjects (or files, where there are none)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from auricle.evaluation.built_in_metrics import measure
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions

DRAWS = 1000
ALPHA = 0.05
_PROPORTIONS = ("accuracy", "balanced_accuracy", "recall", "f1", "roc_auc", "map", "average_precision")

Estimate = dict[str, float | None]


def bootstrap_weights(units: int, draws: int = DRAWS) -> np.ndarray:
    """[draws, units]: how often each draw takes each unit."""
    rng = np.random.default_rng(0)
    return np.stack([np.bincount(row, minlength=units) for row in rng.integers(units, size=(draws, units), dtype="i4")])


def count_units(predictions: Predictions) -> int:
    return len(np.unique(predictions.units))


def number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def interval(draws: np.ndarray, units: int) -> tuple[float, float]:
    """The percentile interval, widened for a small sample as Student's t widens a normal one."""
    draws = draws[np.isfinite(draws)]
    if units < 2 or not len(draws):
        return np.nan, np.nan
    tail = special.ndtr(np.sqrt(units / (units - 1)) * special.stdtrit(units - 1, ALPHA / 2))
    low, high = np.quantile(draws, [tail, 1 - tail])
    return low, high


def estimates(predictions: Predictions, only: str | None = None, own: Sequence[Metric] = ()) -> dict[str, Estimate]:
    """Each metric's mean over seeds, the 95% interval of that mean, and apart from it the seeds' deviation."""
    units = count_units(predictions)
    weights = np.r_[np.ones((1, units)), bootstrap_weights(units)]
    measured = measure(predictions, weights, only) | {one.name: one.values(predictions, weights) for one in own}
    found = {}
    for name, values in measured.items():
        mean, (low, high) = values[0].mean(), interval(values[1:].mean(1), units)
        kind, _, one_class = name.partition("/")
        if kind in _PROPORTIONS:
            # No draw can show an error that the sample lacks. A sample this size may miss this share of cases.
            members = predictions.targets[:, predictions.task.classes.index(one_class)].sum() if one_class else None
            missed = 1 - (ALPHA / 2) ** (1 / (members or len(predictions.targets)))
            low, high = np.minimum(low, mean * (1 - missed)), np.maximum(high, mean + missed * (1 - mean))
        spread = values[0].std(ddof=1) if values.shape[1] > 1 else np.nan
        found[name] = {"mean": number(mean), "low": number(low), "high": number(high), "seed_std": number(spread)}
    return found


@dataclass(frozen=True)
class Difference:
    mean: float
    error: float
    freedom: int

    def bound(self, level: float) -> float:
        """The value that the true difference is below with probability `level`."""
        return self.mean + self.error * special.stdtrit(self.freedom, level)

    @property
    def p_value(self) -> float:
        if not self.error:
            return float(self.mean == 0)
        return float(2 * special.stdtr(self.freedom, -abs(self.mean / self.error)))


def paired_difference(
    first: Predictions, second: Predictions, metric: Metric, draws: int = DRAWS, count_seeds: bool = True
) -> Difference:
    """`first` less `second` on the same rows. The error counts the choice of subjects and of seeds."""
    units = count_units(first)
    weights = np.r_[np.ones((1, units)), bootstrap_weights(units, draws)]
    values = [metric.values(predictions, weights) for predictions in (first, second)]
    gaps = values[0].mean(1) - values[1].mean(1)
    if units < 2 or np.isfinite(gaps).sum() < 3:
        return Difference(gaps[0], np.inf, 1)
    by_seeds = sum(one[0].var(ddof=1) / one.shape[1] for one in values if count_seeds and one.shape[1] > 1)
    return Difference(gaps[0], np.sqrt(np.nanvar(gaps[1:]) * units / (units - 1) + by_seeds), units - 1)


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()
