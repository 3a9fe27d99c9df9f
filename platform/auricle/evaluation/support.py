"""How many subjects a metric really rests on. Half of a balanced accuracy may rest on three ill people."""

from dataclasses import dataclass

import numpy as np

from auricle.evaluation.built_in_metrics import OF_VERDICTS
from auricle.evaluation.predictions import Predictions

_OVER_ALL_ROWS = ("accuracy", "brier", "coarse_accuracy", "all_absent_accuracy", "r2", "mse", "mae", "mean_rating_mse")


@dataclass(frozen=True)
class Support:
    """A metric weighs some parts of the rows equally, such as its classes."""

    shares: np.ndarray  # of the metric, for each unit
    sizes: np.ndarray  # of each part in units, with a unit counted by its rows; NaN if the part is empty
    reach: float  # how much of the metric one part can cost

    @property
    def units(self) -> float:
        """Kish's effective number."""
        return 1 / float(self.shares @ self.shares)

    @property
    def smallest(self) -> float:
        return float(np.nanmin(self.sizes))

    @property
    def fewest(self) -> float:
        """The number of coin tosses that the metric is as sure as, if every unit is wholly right or wholly wrong."""
        return min(self.units, self.smallest / self.reach)

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom: the variance is known only as well as that of the weightiest units."""
        squares = self.shares**2
        return max(1.0, float(squares.sum() ** 2 / (squares @ squares)) - 1)


class Supports:
    """Of any metric of one set of predictions."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions, self.task = predictions, predictions.task
        self.units = np.unique(predictions.units, return_inverse=True)[1]
        self.truth = np.ascontiguousarray(predictions.truth.T)

    def of(self, name: str) -> Support:
        kind, _, one_class = name.partition("/")
        column = self.task.classes.index(one_class) if one_class else None
        parts, shares, sizes = self._parts(kind, column), np.zeros(self.units.max() + 1), []
        for part in parts:
            rows = np.bincount(self.units, part)
            shares += rows / (rows.sum() or 1)
            sizes.append(rows.sum() ** 2 / (rows @ rows) if rows.any() else np.nan)
        # A class's rows can spoil its own curve, and as negatives those of the others.
        reach = (1 + (kind == "roc_auc" and self._ranks(column))) / np.isfinite(sizes).sum()
        return Support(shares / shares.sum(), np.array(sizes), min(1.0, reach))

    def _parts(self, kind: str, column: int | None) -> list[np.ndarray]:
        """Each part is a weight for every row."""
        if kind in OF_VERDICTS and column is None:
            column = self.task.positive_column
        if column is None:
            pooled = kind in _OVER_ALL_ROWS or (kind == "f1" and self.task.multilabel) or not self.truth.any()
            return [np.ones(len(self.units))] if pooled else list(self.truth)
        if kind in ("ppv", "npv"):
            called = self.predictions.decisions[..., column].mean(0)
            return [called if kind == "ppv" else 1 - called]
        members = self.truth[column]
        return {"specificity": [~members], "roc_auc": [members, ~members]}.get(kind, [members])

    def _ranks(self, column: int | None) -> bool:
        """With only two scores, the area under a curve is a balanced accuracy."""
        scores = self.predictions.scores[0, :, column or 0]
        return bool(((scores > scores.min()) & (scores < scores.max())).any())
