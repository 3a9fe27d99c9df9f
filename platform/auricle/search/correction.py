"""A score for the search's winner that allows for its having been chosen on the same subjects.

This is bootstrap bias correction (Tsamardinos, Greasidou and Borboudakis 2018): choose a winner on each resample
of the subjects, and score it on the subjects that the resample missed.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from auricle.evaluation.built_in_metrics import measure, metric_names
from auricle.evaluation.metrics import METRICS, Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import Estimates
from auricle.evaluation.statistics import Estimate, bootstrap_weights, count_units, interval, number

CORRECTION_DRAWS = 500

Fits = list[Predictions]  # one trial's, all folds with one seed and then with the next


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


def corrected(trials: list[Predictions], metric: Metric, own: Sequence[Metric] = ()) -> Estimates:
    """Each metric of the winner by `metric`, out of bag. `own` are the user's metrics."""
    units = count_units(trials[0])
    weights = bootstrap_weights(units, CORRECTION_DRAWS)
    in_bag = np.stack([metric.sign * metric.values(trial, weights).mean(1) for trial in trials])
    winners = np.nan_to_num(in_bag, nan=-np.inf).argmax(0)
    draws = defaultdict(list)
    for winner in np.unique(winners):
        missed = weights[winners == winner] == 0
        built_in = measure(trials[winner], missed)
        for name in metric_names(trials[0].task):
            draws[name].append(built_in[name].mean(1))
        for one in own:
            draws[one.name].append(one.values(trials[winner], missed).mean(1))
    return {name: _summary(np.concatenate(scores), units) for name, scores in draws.items()}


def _summary(scores: np.ndarray, units: int) -> Estimate:
    low, high = interval(scores, units)
    defined = scores[np.isfinite(scores)]
    return {"mean": number(defined.mean() if len(defined) else np.nan), "low": number(low), "high": number(high)}


def honest_metrics(plain: Estimates, trials: list[Predictions], metric: Metric, own: Sequence[Metric]) -> Estimates:
    """The winner's `plain` metrics, corrected."""
    if len(trials) < 2:
        return plain
    honest, signs = corrected(trials, metric, own), {one.name: one.sign for one in (*METRICS.entries.values(), *own)}
    return {name: _no_better_than(plain[name], estimate, signs[name]) for name, estimate in honest.items()}


def _no_better_than(plain: Estimate, honest: Estimate, sign: int) -> Estimate:
    """A correction for optimism never raises a score or narrows its interval, though resampling noise could."""
    if plain["mean"] is None or honest["mean"] is None:
        return plain | honest
    result = dict(plain)
    for part, choose in (("mean", min if sign > 0 else max), ("low", min), ("high", max)):
        first, second = plain[part], honest[part]
        if first is not None and second is not None:
            result[part] = choose(first, second)
    return result
