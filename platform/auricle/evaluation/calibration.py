"""From a model's scores for the positive class to probabilities and verdicts, learnt without the test subjects."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auricle.evaluation.config import OperatingPoint
from auricle.evaluation.folds import Fold
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.resampling import count_units
from auricle.evaluation.splits import Splitter
from auricle.settings import Tree

MOST_BLOCKS = 10
FEWEST_UNITS = 3  # to train, validate and predict
SUREST = 1e-6  # a tree's scores of 0 and 1 have no logit
SLOPE_PRIOR = 4.0  # the variance allowed to the slope on standardised logits, so that a few subjects can't be certain
UNITS_IN_A_BIN, FEWEST_BINS, MOST_BINS = 15, 3, 10


@dataclass(frozen=True)
class Block:
    """Folds that share a calibration, and the inner folds that it comes from. No inner fold has their test rows."""

    folds: list[Fold]
    inner: list[Fold]


def blocks(splitter: Splitter, folds: list[Fold]) -> list[Block]:
    """Up to ten folds have one each. More share them, by their order alone, so that no test label has a say."""
    found = []
    for repeat in sorted({fold.repeat for fold in folds}):
        own = [fold for fold in folds if fold.repeat == repeat]
        for members in filter(None, (own[at::MOST_BLOCKS] for at in range(MOST_BLOCKS))):
            rest = splitter.rest(np.concatenate([fold.test for fold in members]))
            units = len(np.unique(splitter.groups[rest]))
            count, prefix = min(units, splitter.protocol.inner_folds), f"{members[0].name}."
            found.append(Block(members, splitter.kfold(rest, count, prefix) if units >= FEWEST_UNITS else []))
    return found


def _logits(scores: np.ndarray) -> np.ndarray:
    return special.logit(scores.astype(float).clip(SUREST, 1 - SUREST))


@dataclass(frozen=True)
class Calibration:
    """Platt's scaling, and the least score that is called positive."""

    slope: float
    offset: float
    threshold: float  # NaN without an operating point

    @classmethod
    def fit(cls, inner: Predictions, point: OperatingPoint | None) -> "Calibration":
        column = inner.task.positive_column
        scores, truth = inner.scores[0, :, column], inner.truth[:, column]
        line = _line(_logits(scores), truth, count_units(inner))
        return cls(*line, _threshold(scores, truth, point) if point else np.nan)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * _logits(scores) + self.offset)


def _line(logits: np.ndarray, truth: np.ndarray, units: int) -> tuple[float, float]:
    """The slope and the offset. Scores that don't rise with the risk give everyone the prevalence."""
    from sklearn.linear_model import LogisticRegression

    centre, spread = logits.mean(), logits.std()
    if truth.any() and not truth.all() and logits[truth].mean() > centre + 1e-9:
        # The rows together count as much evidence as their subjects.
        model = LogisticRegression(C=SLOPE_PRIOR * units / len(truth)).fit((logits[:, None] - centre) / spread, truth)
        slope = model.coef_.item() / spread
        return slope, model.intercept_.item() - slope * centre
    return 0.0, float(special.logit((truth.mean() * units + 0.5) / (units + 1)))


def _threshold(scores: np.ndarray, truth: np.ndarray, point: OperatingPoint) -> float:
    """Specificity is the sensitivity of the opposite verdict."""
    sign = 1 if point.measure == "sensitivity" else -1
    wanted, others = np.sort(sign * scores[truth == (sign > 0)]), sign * scores[truth != (sign > 0)]
    if not len(wanted):
        return -sign * np.inf
    # A new case falls below the k-th of n with probability k / (n + 1).
    edge = wanted[max(1, int((1 - point.target) * (len(wanted) + 1) + 1e-9)) - 1]
    below = others[others < edge]
    # Halfway to the nearest case of the other kind costs nothing that can be seen.
    threshold = sign * np.float32((edge + below.max()) / 2 if len(below) else edge)
    return float(threshold if sign > 0 else np.nextafter(threshold, np.float32(np.inf)))


def confusion_counts(predictions: Predictions) -> dict[str, float]:
    """The mean over seeds."""
    column = predictions.task.positive_column
    truth, called = predictions.truth[:, column], predictions.decisions[..., column]
    cells = {
        "true_positives": truth & called,
        "false_positives": ~truth & called,
        "false_negatives": truth & ~called,
        "true_negatives": ~truth & ~called,
    }
    return {name: float(cell.sum(1).mean()) for name, cell in cells.items()}


def calibration_curve(predictions: Predictions) -> Tree:
    """In bins of equal size, pooled over seeds."""
    from sklearn import calibration

    truth, risks = predictions.truth[:, predictions.task.positive_column], predictions.risks.astype(float)
    bins = int(np.clip(count_units(predictions) // UNITS_IN_A_BIN, FEWEST_BINS, MOST_BINS))
    observed, predicted = calibration.calibration_curve(
        np.tile(truth, len(risks)).astype(int), risks.ravel().clip(0, 1), n_bins=bins, strategy="quantile"
    )
    return {
        "calibrated": predictions.probabilities is not None,
        "bins": bins,
        "predicted": predicted.tolist(),
        "observed": observed.tolist(),
        "mean_probability": float(risks.mean()),
        "prevalence": float(truth.mean()),
    }
