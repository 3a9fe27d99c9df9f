"""The racing policy. It is pure: it sees predictions and scores, and trains, reads and writes nothing.

Every trial meets the same fits in the same order. At each rung it is paired with its rival, the best trial so far,
and stops if it is behind. When all have raced, the most promising get half of the seeds, and the best of
those the rest.
"""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.resampling import Resampling, count_units, in_groups
from auricle.evaluation.statistics import Difference
from auricle.settings import Tree
from auricle.training.spec import FitSpec

GLIMPSE = 0  # the rung before any whole fit: the first rung's fits, stopped early
GLIMPSE_SHARE = 5  # after this part of their epochs
RACE_DRAWS = 200
FEWEST_UNITS = 3  # subjects, or recordings where there are none, before the first rung
RACE_SEEDS = 2
SEMI_FINALISTS, FINALISTS = 6, 2


@dataclass(frozen=True)
class Trial:
    """One configuration, and how far it got."""

    number: int
    parameters: Tree
    state: Literal["stopped", "complete", "failed"] = "stopped"
    fits: int = 0  # whole ones
    score: float | None = None  # on every fold and seed, so only a complete trial has one
    race_score: float | None = None  # at the last rung, if it got that far
    estimate: float | None = None  # the race score, or else its rival's plus their paired difference
    seed_scores: list[float] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None
    is_anchor: bool = False  # it has the experiment's own settings


@dataclass(frozen=True)
class RaceSchedule:
    folds: int
    seeds: int
    rungs: tuple[int, ...]  # the numbers of fits after which a trial is judged
    confidence: float
    glimpses: bool = False  # whether networks are judged within their first fits too

    @classmethod
    def plan(cls, units: list[int], seeds: int, racing: bool, confidence: float) -> "RaceSchedule":
        """`units` counts each fold's test subjects. The first rung is a third of the folds, and each next doubles."""
        folds = len(units)
        if not racing:
            return cls(folds, seeds, (folds * seeds,), confidence)
        enough_units = int(np.searchsorted(np.cumsum(units), FEWEST_UNITS)) + 1
        rung, last = min(folds, max(enough_units, folds // 3, 2)), folds * min(seeds, RACE_SEEDS)
        rungs = []
        while 1.25 * rung < last:  # one just short of the last would save little
            rungs.append(rung)
            rung *= 2
        return cls(folds, seeds, (*rungs, last), confidence, glimpses=True)

    def starting_at(self, fits: int) -> "RaceSchedule":
        """With no rung below `fits`, for workers that smaller ones would leave idle."""
        whole_seeds = self.folds * min(self.seeds, -(-fits // self.folds))
        rungs = tuple(rung for rung in self.rungs if rung >= fits) or (whole_seeds,)
        return replace(self, rungs=rungs, glimpses=False)

    @property
    def all_fits(self) -> int:
        return self.folds * self.seeds

    @property
    def semi_final_fits(self) -> int:
        return self.folds * -(-self.seeds // 2)


class Verdict(NamedTuple):
    behind: bool
    difference: float  # the trial's score less its rival's, on the same folds


def glimpse_epochs(spec: FitSpec) -> int | None:
    """None for a model that has no epochs to save."""
    epochs = spec.training.last_epoch // GLIMPSE_SHARE
    return epochs if epochs and spec.model.learner == "network" else None


def judge(
    schedule: RaceSchedule, metric: Metric, own: list[Predictions], rival: list[Predictions], glimpse: bool = False
) -> Verdict:
    """Whether a trial with these fits so far should stop. Each is paired with all of the rival's seeds on its fold.

    At a `glimpse`, the rival's fits are stopped as early, and a tie goes to the scores that are nearer to the labels.
    """
    by_fold = [
        replace(rival[fold], scores=np.concatenate([fit.scores for fit in rival[fold :: schedule.folds]]))
        for fold in range(min(len(own), schedule.folds))
    ]
    paired = [by_fold[at % schedule.folds] for at in range(len(own))]
    pair = in_groups(joined(own)), in_groups(joined(paired))
    bootstrap = Resampling.bootstrap(units := count_units(pair[0]), RACE_DRAWS)
    ours, theirs = (metric.values(side, bootstrap.weights).mean(1) for side in pair)
    gaps = ours - theirs
    if glimpse and gaps[0] == 0:
        errors = [np.square(side.scores - side.targets).mean() for side in pair]
        return Verdict(bool(errors[0] >= errors[1]), 0.0)
    # Only the fits still to come are in doubt.
    doubt = np.sqrt(bootstrap.variance(gaps) * (1 if glimpse else 1 - len(own) / schedule.all_fits))
    lead = Difference(metric.sign * gaps[0], doubt, units - 1)
    return Verdict(bool(lead.bound(schedule.confidence) < 0), float(gaps[0]))


def joined(parts: list[Predictions]) -> Predictions:
    """The parts as one sample, in which a subject counts anew for each fit."""
    return Predictions(
        parts[0].task,
        targets=np.concatenate([part.targets for part in parts]),
        scores=np.concatenate([part.scores for part in parts], 1),
        units=np.concatenate([part.units + at * (1 << 32) for at, part in enumerate(parts)]),
        rows=np.concatenate([part.rows for part in parts]),
    )


def ranked(trials: list[Trial], metric: Metric, by: Literal["score", "race_score", "estimate"]) -> list[Trial]:
    """The trials that have the score `by`, best first. The anchor wins a tie, or else the earlier one."""
    scored = [trial for trial in trials if getattr(trial, by) is not None]
    return sorted(scored, key=lambda trial: (-metric.sign * getattr(trial, by), not trial.is_anchor, trial.number))


def semi_final_places(trials: int) -> int:
    return min(SEMI_FINALISTS, max(FINALISTS, trials // 4))


def without_repeats(ranking: list[Trial]) -> list[Trial]:
    first: dict[str, Trial] = {}
    for trial in ranking:
        first.setdefault(repr(sorted(trial.parameters.items())), trial)
    return list(first.values())
