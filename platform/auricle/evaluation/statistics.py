"""Scores with their intervals, and paired tests. Subjects are the sample, or files where there are none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from auricle.evaluation import intervals
from auricle.evaluation.built_in_metrics import ERRORS, measure
from auricle.evaluation.intervals import UNKNOWN, Interval
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.resampling import Resampling, count_units, in_groups
from auricle.evaluation.support import Support, Supports

FEWEST_UNITS = 2  # one subject says nothing of how people differ

Estimate = dict[str, float | None]


def number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def estimates(predictions: Predictions, only: str | None = None, own: Sequence[Metric] = ()) -> dict[str, Estimate]:
    """Each metric's mean over seeds, the 95% interval of that mean, and apart from it the seeds' deviation."""
    grouped, supports = in_groups(predictions), Supports(predictions)
    units, found = count_units(grouped), {}
    jackknife = Resampling.jackknife(units)
    measured = measure(grouped, jackknife.weights, only)
    for name, values in measured.items():
        mean, interval = values[0].mean(), UNKNOWN
        if units >= FEWEST_UNITS and np.isfinite(mean):
            parts = _recalls(measured) if name == "balanced_accuracy" and predictions.task.single_label else None
            interval = _interval(name, mean, jackknife.variance(values.mean(1)), supports.of(name), parts)
        found[name] = _estimate(values[0], interval)
    return found | {metric.name: _users_estimate(metric, grouped, supports) for metric in own}


def _recalls(measured: dict[str, np.ndarray]) -> np.ndarray:
    return np.array([values[0].mean() for name, values in measured.items() if name.startswith("recall/")])


def _estimate(by_seed: np.ndarray, interval: Interval) -> Estimate:
    spread = by_seed.std(ddof=1) if len(by_seed) > 1 else np.nan
    return dict(zip(("mean", "low", "high", "seed_std"), map(number, (by_seed.mean(), *interval, spread))))


def _interval(name: str, mean: float, variance: float, support: Support, parts: np.ndarray | None) -> Interval:
    if name == "r2":
        low, high = intervals.of_error(1 - mean, variance, support, squared=True)
        return 1 - high, 1 - low
    if name in ERRORS:
        return intervals.of_error(mean, variance, support, squared=name != "mae")
    return intervals.of_share(mean, variance, support, parts)


def _users_estimate(metric: Metric, grouped: Predictions, supports: Supports) -> Estimate:
    """Where the metric has a worst and a best value, it is treated as a share of the way between them."""
    bootstrap = Resampling.bootstrap(units := count_units(grouped))
    values = metric.values(grouped, bootstrap.weights)
    mean, variance = values[0].mean(), bootstrap.variance(values.mean(1))
    if units < FEWEST_UNITS or not np.isfinite(mean):
        return _estimate(values[0], UNKNOWN)
    support, ends = _support(metric, supports), np.array([*metric.extremes(grouped), mean])
    if not np.ptp(ends[:2]) > 0:
        return _estimate(values[0], intervals.of_anything(mean, variance, support))
    least, width = ends.min(), np.ptp(ends)
    low, high = intervals.of_share((mean - least) / width, variance / width**2, support)
    return _estimate(values[0], (least + low * width, least + high * width))


def _support(metric: Metric, supports: Supports) -> Support:
    """A user's metric may weigh the classes equally, and so is taken to."""
    if metric.function is None:
        return supports.of(metric.name)
    return supports.of({"classes": "balanced_accuracy", "scores": "roc_auc", "rating": "mse"}[metric.takes])


@dataclass(frozen=True)
class Difference:
    mean: float
    error: float
    freedom: float
    by_subjects: float = np.inf  # the part of the error that more seeds wouldn't remove

    def bound(self, level: float) -> float:
        """The value that the true difference is below with probability `level`."""
        return self.mean + self.error * special.stdtrit(self.freedom, level)

    @property
    def p_value(self) -> float:
        if not self.mean or not np.isfinite([self.mean, self.error]).all():
            return 1.0
        return float(2 * special.stdtr(self.freedom, -abs(self.mean / self.error)))


def paired_difference(first: Predictions, second: Predictions, metric: Metric) -> Difference:
    """`first` less `second` on the same rows. The error counts the choice of subjects and of seeds."""
    pair = in_groups(first), in_groups(second)
    units = count_units(pair[0])
    resampling = Resampling.bootstrap(units) if metric.function else Resampling.jackknife(units)
    values = [metric.values(predictions, resampling.weights) for predictions in pair]
    gaps = np.round(values[0].mean(1) - values[1].mean(1), 12)  # a mean of three equal seeds is not quite that of ten
    if units < FEWEST_UNITS or np.isnan(by_subjects := resampling.variance(gaps)) or np.isnan(gaps[0]):
        return Difference(gaps[0], np.inf, 1)
    by_seeds = sum(one[0].var(ddof=1) / one.shape[1] for one in values if one.shape[1] > 1)
    support = _support(metric, Supports(first))
    dissent = _dissent(first, second, metric, gaps[0], support)
    # Scores move in steps, and Student's t doesn't. A correction for continuity adds half of the largest to the bounds.
    step = 0.0 if metric.function else np.nanmax(np.abs(gaps[1:] - gaps[0]))
    error = np.sqrt(by_subjects + by_seeds + dissent**2) + step / 2 / intervals.student(support)
    return Difference(gaps[0], error, support.freedom, np.sqrt(by_subjects))


def _dissent(first: Predictions, second: Predictions, metric: Metric, gap: float, support: Support) -> float:
    """The few subjects of a class can all agree by chance. This is the pull of one more, in whom nothing differs."""
    if metric.name == "balanced_accuracy" and first.task.single_label:
        ours, theirs = (_recalls(measure(one, only=metric.name)) for one in (first, second))
        return float(np.nanmax(np.abs(ours - theirs) * support.reach / support.sizes))
    # Where a class's own part of the gap isn't known, the rarest may hold all of it.
    return min(abs(gap), support.reach if len(support.sizes) > 1 else np.inf) / support.smallest


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()
