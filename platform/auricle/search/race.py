"""Training and scoring a trial's fits, up to a rung."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from auricle.evaluation.config import Level
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.folds import FoldSeed
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions, pool_chunks
from auricle.evaluation.scoring import mean_curves
from auricle.execution.fitter import Fitter, Wanted, run_together
from auricle.experiment.config import Experiment
from auricle.search.racing import GLIMPSE, RaceSchedule, Trial, glimpse_epochs, joined
from auricle.settings import Tree
from auricle.training.spec import FitResult, FitSpec


class Candidate(NamedTuple):
    """A trial's settings, with their features."""

    experiment: Experiment
    dataset: Dataset
    spec: FitSpec

    def wanted(self, fitter: Fitter, places: list[FoldSeed]) -> Wanted:
        return Wanted(replace(fitter, dataset=self.dataset), self.spec, places)


# From a trial's parameters. Features that it lacks are extracted, if that can end by the deadline.
Candidates = Callable[[Tree, float], Candidate]


@dataclass(frozen=True)
class Rung:
    """A trial's fits so far."""

    fits: int  # whole ones
    error: str | None = None
    score: float = np.nan  # of all these fits as one sample
    seed_scores: list[float] = field(default_factory=list)  # of the seeds that have met every fold
    curves: dict[str, list[float]] = field(default_factory=dict)
    predictions: list[Predictions] = field(default_factory=list)  # each fit's, at the level of the search
    chunks: list[Predictions] = field(default_factory=list)  # and at that of chunks


@dataclass(frozen=True)
class Race:
    """What every trial of one search meets."""

    fitter: Fitter
    places: list[FoldSeed]  # in the order that trials meet them
    schedule: RaceSchedule
    metric: Metric
    level: Level

    def wanted(self, dataset: Dataset, spec: FitSpec, fits: int) -> Wanted:
        if fits == GLIMPSE:
            training = spec.training.model_copy(update={"stop_after": glimpse_epochs(spec)})
            spec, fits = replace(spec, training=training), min(self.schedule.rungs[0], self.schedule.folds)
        return Wanted(replace(self.fitter, dataset=dataset), spec, self.places[:fits])

    def replay(self, candidate: Candidate, fits: int) -> Rung | None:
        """The rung, if all of its fits have records."""
        wanted = self.wanted(candidate.dataset, candidate.spec, fits)
        results = wanted.fitter.replay(wanted.spec, wanted.places)
        return None if results is None else self.rung(wanted, results, fits)

    def rung(self, wanted: Wanted, results: list[FitResult], fits: int) -> Rung:
        if error := next((result.error for result in results if result.error), None):
            return Rung(fits, error)
        chunks, folds = [_chunks(wanted, *pair) for pair in zip(self.places, results)], self.schedule.folds
        own = [fit.at_level(self.level) for fit in chunks]
        seed_scores = [self._score(own[at : at + folds]) for at in range(0, fits - folds + 1, folds)]
        if not np.isfinite(seed_scores).all():
            return Rung(fits, f"{self.metric.name} is undefined on these folds")
        score = float(np.mean(seed_scores)) if fits and fits % folds == 0 else self._score(own, partial=True)
        return Rung(fits, None, score, seed_scores, mean_curves(results), own, chunks)

    def _score(self, fits: list[Predictions], partial: bool = False) -> float:
        return self.metric.values(joined(fits), strict=not partial).item()

    def trial_at(self, number: int, parameters: Tree, rung: Rung) -> Trial:
        if rung.error:
            return Trial(number, parameters, "failed", rung.fits, error=rung.error)
        trial = Trial(number, parameters, fits=rung.fits, seed_scores=rung.seed_scores, curves=rung.curves)
        if rung.fits >= (raced := self.schedule.rungs[-1]):
            race_score = float(np.mean(rung.seed_scores[: raced // self.schedule.folds]))
            trial = replace(trial, race_score=race_score, estimate=race_score)
        if rung.fits == self.schedule.all_fits:
            trial = replace(trial, state="complete", score=rung.score)
        return trial


def _chunks(wanted: Wanted, place: FoldSeed, result: FitResult) -> Predictions:
    """Coarse classes are left out, since trials may differ in them."""
    dataset, spec = wanted.fitter.dataset, wanted.spec
    return pool_chunks(dataset, spec.task, [place], [result], spec.training.checkpoint).without_coarse()


class Step(NamedTuple):
    """A trial on its way to a rung."""

    race: Race
    dataset: Dataset
    spec: FitSpec
    fits: int


def run_rungs(steps: Sequence[Step], alone: bool = True) -> list[Rung]:
    """Side by side."""
    wanted = [race.wanted(dataset, spec, fits) for race, dataset, spec, fits in steps]
    results = run_together(wanted, alone=alone)
    return [step.race.rung(one, own, step.fits) for step, one, own in zip(steps, wanted, results)]
