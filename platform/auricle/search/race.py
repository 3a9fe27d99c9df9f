"""Training and scoring a trial's fits, up to a rung."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from auricle.evaluation.folds import FoldSeed
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import Predictions, pool_chunks
from auricle.evaluation.scoring import mean_curves
from auricle.execution.fitter import Fitter, Wanted, run_together
from auricle.experiment.config import Experiment
from auricle.search.racing import RaceSchedule, Trial, joined
from auricle.settings import Tree
from auricle.training.spec import FitResult, FitSpec


@dataclass(frozen=True)
class Rung:
    """A trial's fits so far."""

    fits: int
    error: str | None = None
    score: float = np.nan  # of all these fits as one sample
    seed_scores: list[float] = field(default_factory=list)  # of the seeds that have met every fold
    curves: dict[str, list[float]] = field(default_factory=dict)
    predictions: list[Predictions] = field(default_factory=list)  # each fit's, at the level of the search
    chunks: list[Predictions] = field(default_factory=list)  # and at that of chunks


@dataclass(frozen=True)
class Race:
    """What every trial of one search meets."""

    experiment: Experiment
    fitter: Fitter
    places: list[FoldSeed]  # in the order that trials meet them
    schedule: RaceSchedule
    metric: Metric

    def spec(self, parameters: Tree) -> FitSpec:
        return self.experiment.tried(parameters).fit_spec(self.fitter.dataset)

    def replay(self, parameters: Tree, fits: int) -> Rung | None:
        """The rung, if all of its fits have records."""
        spec = self.spec(parameters)
        results = self.fitter.replay(spec, self.places[:fits])
        return None if results is None else self.rung(spec, results)

    def rung(self, spec: FitSpec, results: list[FitResult]) -> Rung:
        if error := next((result.error for result in results if result.error), None):
            return Rung(len(results), error)
        chunks, folds = [self._chunks(spec, *pair) for pair in zip(self.places, results)], self.schedule.folds
        own = [fit.at_level(self.experiment.scoring.level) for fit in chunks]
        seed_scores = [self._score(own[at : at + folds]) for at in range(0, len(own) - folds + 1, folds)]
        if not np.isfinite(seed_scores).all():
            return Rung(len(results), f"{self.metric.name} is undefined on these folds")
        score = float(np.mean(seed_scores)) if len(own) % folds == 0 else self._score(own, partial=True)
        return Rung(len(results), None, score, seed_scores, mean_curves(results), own, chunks)

    def _score(self, fits: list[Predictions], partial: bool = False) -> float:
        return self.metric.values(joined(fits), strict=not partial).item()

    def _chunks(self, spec: FitSpec, place: FoldSeed, result: FitResult) -> Predictions:
        """Coarse classes are left out, since trials may differ in them."""
        chunks = pool_chunks(self.fitter.dataset, spec.task, [place], [result], spec.training.checkpoint)
        return chunks.without_coarse()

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


def run_rungs(steps: Sequence[tuple[Race, Tree, int]], alone: bool = True) -> list[Rung]:
    """Bring trials, each given by its race and its parameters, to a number of fits, side by side."""
    wanted = [Wanted(race.fitter, race.spec(parameters), race.places[:fits]) for race, parameters, fits in steps]
    results = run_together(wanted, alone=alone)
    return [race.rung(one.spec, own) for (race, _, _), one, own in zip(steps, wanted, results)]
