"""A metric, whether Auricle's or the user's."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from auricle.corpus.task import Task
from auricle.errors import UserError, choose_from
from auricle.evaluation.built_in_metrics import LOWER_IS_BETTER, NAMES, SCREENING, measure, metric_names
from auricle.evaluation.predictions import Predictions
from auricle.plugins import Registry, function_name

MetricFunction = Callable[[Any, Any], Any]
DOUBT = 0.01  # left in the surest scores, so that a logarithmic loss stays finite


@dataclass(frozen=True)
class Metric:
    """A function of (truth, predicted), as in `sklearn.metrics`. Classes are numbered in the order of a run's.

    `takes` says what is predicted: the classes, their scores, or the rating. With several labels a clip, classes are
    a 0/1 matrix. With two classes, the scores are those of the second.
    """

    function: MetricFunction | None  # None for Auricle's own
    name: str = ""
    takes: Literal["classes", "scores", "rating"] = "classes"
    greater_is_better: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or function_name(self.function))
        if not re.fullmatch(r"\w{1,60}", self.name, re.ASCII):
            raise UserError(f"A metric can't be named {self.name!r}. Use letters, digits and underscores.")
        if self.takes not in ("classes", "scores", "rating"):
            raise UserError(f"The metric {self.name} takes {self.takes!r}. It must take classes, scores or rating.")

    @property
    def is_at_most_one(self) -> bool:
        """And best there. That can't be known of a user's."""
        return self.function is None and self.greater_is_better

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    def applies_to(self, task: Task) -> bool:
        if self.function is None:
            return self.name in metric_names(task)
        return task.rating if self.takes == "rating" else bool(task.classes)

    def values(self, predictions: Predictions, weights: np.ndarray | None = None, strict: bool = False) -> np.ndarray:
        """[draws, seeds], as `measure` gives. A unit's weight is how often its rows are repeated.

        Part of a sample may lack a class, so unless `strict`, an error in the user's function gives NaN.
        """
        if self.function is None:
            return measure(predictions, weights, self.name)[self.name]
        units = np.unique(predictions.units, return_inverse=True)[1]
        weights = np.ones((1, units.max() + 1)) if weights is None else weights
        truth, predicted = self._truth(predictions), self._predicted(predictions)
        values = np.empty((len(weights), len(predicted)))
        with warnings.catch_warnings(action="ignore"):
            for draw, counts in enumerate(weights.astype(int)):
                rows = np.repeat(np.arange(len(units)), counts[units])
                values[draw] = [self._call(truth[rows], own[rows], strict) for own in predicted]
        return values

    def extremes(self, predictions: Predictions) -> np.ndarray:
        """Its values if every row were wrong, and if every row were right. A rating can be wrong without limit."""
        task, truth = predictions.task, predictions.truth
        if self.takes == "rating":
            return np.full(2, np.nan)
        wrong = ~truth if task.multilabel else np.roll(truth, 1, 1)
        scores = np.stack([wrong, truth]) + DOUBT
        scores /= 1 + (2 if task.multilabel else len(task.classes)) * DOUBT
        return self.values(Predictions(task, truth, scores, predictions.units, predictions.rows))[0]

    def _call(self, truth: np.ndarray, predicted: np.ndarray, strict: bool) -> float:
        assert self.function
        try:
            return float(self.function(truth, predicted))
        except Exception as error:
            if not strict:
                return np.nan
            raise UserError(
                f"The metric {self.name} failed with {type(error).__name__}: {error} It is called with the true "
                f"values and the predicted {self.takes}, and must return a number."
            ) from error

    def _truth(self, predictions: Predictions) -> np.ndarray:
        if self.takes == "rating":
            return predictions.targets[:, -1]
        return _as_classes(predictions.task, predictions.truth)

    def _predicted(self, predictions: Predictions) -> np.ndarray:
        """For each seed."""
        task, scores = predictions.task, predictions.scores
        if self.takes == "classes":
            return _as_classes(task, predictions.decisions)
        if self.takes == "rating":
            return scores[..., -1]
        return scores[..., 1] if task.single_label and len(task.classes) == 2 else scores[..., task.class_columns]


def _as_classes(task: Task, members: np.ndarray) -> np.ndarray:
    return members.argmax(-1) if task.single_label else members.astype(int)


METRICS = Registry[Metric]("metric")
for _name in NAMES:
    METRICS.add(_name, Metric(None, _name, greater_is_better=_name not in LOWER_IS_BETTER), built_in=True)

M = TypeVar("M", bound=Metric | MetricFunction)


def register_metric(metric: M) -> M:
    """Make a metric known by its name. It serves as a function's decorator too."""
    adopt_metric(metric)
    return metric


def adopt_metric(given: str | Metric | MetricFunction) -> str:
    """The name that stands for a metric in settings."""
    if isinstance(given, str):
        return given
    if not isinstance(given, Metric) and not callable(given):
        raise UserError(f"The metric {given!r} is neither a name nor a function of (truth, predicted).")
    metric = given if isinstance(given, Metric) else Metric(given)
    METRICS.add(metric.name, metric)
    return metric.name


def choose_metric(task: Task, name: str | None, own: Sequence[Metric] = ()) -> Metric:
    """The metric of that name, or else the headline one."""
    usable = metric_names(task) + [metric.name for metric in own if metric.applies_to(task)]
    metric = METRICS.entries.get(name or usable[0])
    if metric is None or not metric.applies_to(task):
        remedy = "It needs --positive CLASS." if name in SCREENING else choose_from(str(name), usable)
        raise UserError(f"There is no metric {name!r} for these labels. {remedy}")
    return metric
