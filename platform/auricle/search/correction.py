"""A score for the search's winner that allows for its having been chosen on the same subjects.

This is bootstrap bias correction (Tsamardinos, Greasidou and Borboudakis 2018): choose a winner on each resample
of the subjects, and score it on the subjects that the resample missed.
"""

from dataclasses import replace

import numpy as np

from auricle.evaluation.metrics import LOWER_IS_BETTER, measure, metric_names
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.statistics import Estimate, bootstrap_weights, count_units, interval, number

CORRECTION_DRAWS = 500


def completed(trials: list[list[Predictions]], folds: int) -> list[Predictions]:
    """Every trial on every fold, from each one's predictions fit by fit.

    Stopped trials must compete too, or the luck that kept the others in the race would stay in the score.
    A fold that a trial never met is borrowed from a random trial that did meet it.
    """
    rng = np.random.default_rng(0)
    whole = []
    for own in trials:
        seeds = []
        for seed in range(max(1, len(own) // folds)):
            donors = ([own] if fold < len(own) else [t for t in trials if fold < len(t)] for fold in range(folds))
            fits = [found[rng.integers(len(found))][fold::folds] for fold, found in enumerate(donors)]
            seeds.append([fit[seed if len(own) >= folds else rng.integers(len(fit))] for fit in fits])
        targets, units, rows = (
            np.concatenate([getattr(p, name) for p in seeds[0]]) for name in ("targets", "units", "rows")
        )
        scores = np.stack([np.concatenate([part.scores[0] for part in parts]) for parts in seeds])
        whole.append(replace(own[0], targets=targets, scores=scores, units=units, rows=rows))
    return whole


def corrected(trials: list[Predictions], metric: str) -> dict[str, Estimate]:
    units, sign = count_units(trials[0]), -1 if metric in LOWER_IS_BETTER else 1
    weights = bootstrap_weights(units, CORRECTION_DRAWS)
    in_bag = np.stack([sign * measure(trial, weights, metric)[metric].mean(1) for trial in trials])
    winners = np.nan_to_num(in_bag, nan=-np.inf).argmax(0)
    draws: dict[str, list[np.ndarray]] = {name: [] for name in metric_names(trials[0].task)}
    for winner in np.unique(winners):
        values = measure(trials[winner], weights[winners == winner] == 0)
        for name, found in draws.items():
            found.append(values[name].mean(1))
    result = {}
    for name, found in draws.items():
        scores = np.concatenate(found)
        low, high = interval(scores, units)
        mean = scores[np.isfinite(scores)].mean() if np.isfinite(scores).any() else np.nan
        result[name] = {"mean": number(mean), "low": number(low), "high": number(high)}
    return result
