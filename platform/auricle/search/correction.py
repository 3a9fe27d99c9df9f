"""A score for the search's winner that allows for its having been chosen on the same subjects.

As in Tsamardinos, Greasidou and Borboudakis (2018), a winner is chosen on half of the subjects and scored on the rest.
A score on fewer rows has a bias of its own, which is upward for mAP. So it is only compared with the real winner's
score on the same rows, and the mean gap is the real winner's luck.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auricle.evaluation.built_in_metrics import ERRORS, measure, metric_names
from auricle.evaluation.config import Level
from auricle.evaluation.metrics import METRICS, Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import Estimates
from auricle.evaluation.resampling import in_groups
from auricle.evaluation.statistics import Estimate

CORRECTION_DRAWS = 500

Fits = list[Predictions]  # one trial's, all folds with one seed and then with the next


@dataclass(frozen=True)
class Contest:
    """Every trial on the folds that the winner was both chosen and scored on."""

    trials: list[Fits]  # for chunks
    folds: int
    winner: int  # its place in `trials`
    metric: Metric
    level: Level

    def at_level(self, level: Level) -> list[Predictions]:
        return completed([[fit.at_level(level) for fit in fits] for fits in self.trials], self.folds)

    def corrected(
        self, plain: dict[str, Estimates], reported: dict[Level, Predictions], own: Sequence[Metric]
    ) -> dict[str, Estimates]:
        """For each level, the `plain` scores of the winner's `reported` predictions, less their luck."""
        if len(self.trials) == 1:
            return plain
        contenders = {level: self.at_level(level) for level in reported}
        draws = Draws.choose(contenders[self.level], self.metric)
        metrics = {**METRICS.entries, **{metric.name: metric for metric in own}}
        found: dict[str, Estimates] = {}
        lucks: dict[int, dict[str, float]] = {}  # by the number of rows, since levels with as many are the same
        for level, trials in contenders.items():
            if (rows := len(reported[level].rows)) not in lucks:
                screened = [_screened_like(reported[level], trial) for trial in trials]
                lucks[rows] = draws.luck(screened, self.winner, own)
            luck = lucks[rows]
            found[level] = {name: without_luck(plain[level][name], luck[name], metrics[name]) for name in luck}
        return found


def completed(trials: list[Fits], folds: int) -> list[Predictions]:
    """Every trial on every fold.

    Stopped trials must compete too, or the luck that kept the others in the race would stay in the score.
    A fold that a trial never met is borrowed from a random trial that did meet it.
    """
    rng = np.random.default_rng(0)
    whole = []
    for own in trials:
        if len(own) < folds:
            seeds = [own + [_borrowed(trials, fold, folds, rng) for fold in range(len(own), folds)]]
        else:
            seeds = [own[at : at + folds] for at in range(0, len(own) - folds + 1, folds)]
        whole.append(_pooled(seeds))
    return whole


def _borrowed(trials: list[Fits], fold: int, folds: int, rng: np.random.Generator) -> Predictions:
    donors = [fits for fits in trials if fold < len(fits)]
    seeds = donors[rng.integers(len(donors))][fold::folds]
    return seeds[rng.integers(len(seeds))]


def _pooled(seeds: list[Fits]) -> Predictions:
    first = seeds[0]
    return Predictions(
        first[0].task,
        targets=np.concatenate([fit.targets for fit in first]),
        scores=np.stack([np.concatenate([fit.scores[0] for fit in fits]) for fits in seeds]),
        units=np.concatenate([fit.units for fit in first]),
        rows=np.concatenate([fit.rows for fit in first]),
    )


@dataclass(frozen=True)
class Draws:
    held_out: np.ndarray  # [draws, units]
    winners: np.ndarray  # [draws]: the best trial on the other units

    @classmethod
    def choose(cls, trials: list[Predictions], metric: Metric) -> "Draws":
        held_out = _hold_out(in_groups(trials[0]))
        scores = np.stack([metric.sign * metric.values(in_groups(trial), ~held_out).mean(1) for trial in trials])
        # Ties go at random. Given to the first, they would mostly go to the real winner, as its own ties did.
        jitter = 1e-12 * np.random.default_rng(0).random(scores.shape)
        return cls(held_out, (np.nan_to_num(scores, nan=-np.inf) + jitter).argmax(0))

    def luck(self, trials: list[Predictions], winner: int, own: Sequence[Metric] = ()) -> dict[str, float]:
        """For each metric, the winner's score less that of a trial which was chosen without the rows that score it."""
        gaps = defaultdict(list)
        real = _scores(trials[winner], self.held_out, own)
        for rival in np.unique(self.winners):
            won = self.winners == rival
            for name, scores in _scores(trials[rival], self.held_out[won], own).items():
                gaps[name].append(real[name][won] - scores)
        defined = {name: np.ma.masked_invalid(np.concatenate(found)) for name, found in gaps.items()}
        return {name: float(found.mean()) if found.count() else np.nan for name, found in defined.items()}


def _hold_out(predictions: Predictions) -> np.ndarray:
    """[draws, units]. Half of each class's subjects, so that even a rare class is on both sides of every draw."""
    units, rng = predictions.units, np.random.default_rng(0)
    holds = np.zeros((units.max() + 1, len(predictions.task.classes) + 1), bool)
    np.logical_or.at(holds, units, np.c_[predictions.truth, np.ones(len(units), bool)])
    rarest = (holds / holds.sum(0).clip(min=1)).argmax(1)
    held_out = np.zeros((CORRECTION_DRAWS, len(holds)), bool)
    for stratum in np.unique(rarest):
        size = (members := rarest == stratum).sum()
        counts = (size + rng.integers(2, size=(CORRECTION_DRAWS, 1))) // 2
        places = rng.random((CORRECTION_DRAWS, size)).argsort(1)
        held_out[:, members] = places < counts
    return held_out


def _scores(predictions: Predictions, weights: np.ndarray, own: Sequence[Metric]) -> dict[str, np.ndarray]:
    """Each metric's mean over seeds, for each draw."""
    grouped = in_groups(predictions)
    built_in = measure(grouped, weights)
    found = {name: built_in[name] for name in metric_names(grouped.task)}
    if "r2" in found:  # a few subjects may hardly vary, so their error is set against the variance of all
        found["r2"] = 1 - found["mse"] / (grouped.targets[:, -1].var() or np.nan)
    found |= {metric.name: metric.values(grouped, weights) for metric in own}
    return {name: values.mean(1) for name, values in found.items()}


def _screened_like(winner: Predictions, trial: Predictions) -> Predictions:
    """Only the winner is calibrated. A trial's rows get its probabilities and verdicts, by their rank."""
    if winner.probabilities is None:
        return trial
    column = trial.task.positive_column
    scores, known = trial.scores[..., column], np.sort(winner.probabilities, None)
    ranks = np.array([np.searchsorted(np.sort(own), own) + 0.5 for own in scores]) / scores.shape[1]
    is_called = ranks > 1 - winner.decisions[..., column].mean()
    thresholds = None if winner.thresholds is None else np.where(is_called, -np.inf, np.inf)
    return replace(trial, probabilities=known[(ranks * len(known)).astype(int)], thresholds=thresholds)


def without_luck(plain: Estimate, luck: float, metric: Metric) -> Estimate:
    """The score and its worse bound move. A correction never flatters, though the noise of the draws could."""
    mean, worse = plain["mean"], "low" if metric.greater_is_better else "high"
    if mean is None or np.isnan(luck):
        return dict.fromkeys(plain)
    shift = -metric.sign * max(0.0, metric.sign * luck)
    moved = {part: value + shift for part in ("mean", worse) if (value := plain[part]) is not None}
    if metric.name in ("r2", *ERRORS):  # a larger error is less sure too
        best, bound = float(metric.name == "r2"), plain[worse]
        if bound is not None and mean != best:
            moved[worse] = bound + shift * (bound - best) / (mean - best)
    elif metric.function is None:
        moved = {part: float(np.clip(value, 0, 1)) for part, value in moved.items()}
    return plain | moved
