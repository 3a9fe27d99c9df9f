"""Racing. A trial's fits come in a fixed order, until a paired test shows it behind the best so far.

All trials run a heat of a few seeds. The most promising then get half of the seeds, and the best of those the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from auricle.errors import UserError
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import LOWER_IS_BETTER, measure
from auricle.evaluation.predictions import Predictions, pool_chunks
from auricle.evaluation.runner import Cell, Runner
from auricle.evaluation.runs import mean_curves
from auricle.evaluation.statistics import paired_difference
from auricle.experiment.config import Experiment
from auricle.settings import Tree
from auricle.training.config import Outcome

RACE_DRAWS = 200
FEWEST_UNITS = 3  # subjects, or recordings where there are none, before the first test
HEAT_SEEDS = 2
SEMI_FINALISTS, FINALISTS = 6, 2


@dataclass
class Trial:
    number: int
    parameters: Tree
    state: str = "stopped"  # or "complete" or "failed"
    fits: int = 0
    score: float | None = None  # on every fold and seed, so only a complete trial has one
    heat_score: float | None = None  # on every fold and the heat's seeds, if it got that far
    # The heat score, or else its rival's plus the paired difference on the fits that it had.
    estimate: float | None = None
    seed_scores: list[float] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None


def cell_predictions(
    dataset: Dataset, experiment: Experiment, cells: list[Cell], outcomes: list[Outcome]
) -> list[Predictions]:
    """Each fit's predictions for its recordings. Coarse classes are left out, since trials may differ in them."""
    task = experiment.model.task(dataset.corpus.task)
    chunks = (
        pool_chunks(dataset, task, [cell], [done], experiment.training.checkpoint)
        for cell, done in zip(cells, outcomes)
    )
    return [own.averaged(own.rows).without_coarse() for own in chunks]


def joined(parts: list[Predictions]) -> Predictions:
    """The parts as one sample, in which a subject counts anew for each fit."""
    units = [part.units + at * (1 << 32) for at, part in enumerate(parts)]
    targets, rows = (np.concatenate([getattr(part, name) for part in parts]) for name in ("targets", "rows"))
    return Predictions(
        parts[0].task, targets, np.concatenate([p.scores for p in parts], 1), np.concatenate(units), rows
    )


@dataclass(frozen=True)
class Course:
    """What every trial of one search meets. Cells go through all folds before the next seed."""

    experiment: Experiment
    cells: list[Cell]
    metric: str

    @property
    def sign(self) -> int:
        return -1 if self.metric in LOWER_IS_BETTER else 1

    @property
    def folds(self) -> int:
        return sum(seed == 0 for _, seed in self.cells)

    @property
    def heat(self) -> int:
        return min(len(self.cells), HEAT_SEEDS * self.folds) if self.experiment.search.racing else len(self.cells)

    def rungs(self, dataset: Dataset) -> list[int]:
        """The numbers of fits after which a trial is tested. They double, up to the end of the heat."""
        units = np.cumsum([len(np.unique(dataset.units[fold.test])) for fold, _ in self.cells[: self.folds]])
        rungs = [min(self.folds, max(int(np.searchsorted(units, FEWEST_UNITS)) + 1, self.folds // 3, 2))]
        while 1.25 * rungs[-1] < self.heat:
            rungs.append(2 * rungs[-1])
        return [*rungs[:-1], self.heat]

    def outcomes(self, runner: Runner, trial: Trial, cells: list[Cell]) -> list[Outcome]:
        tried = self.experiment.tried(trial.parameters)
        return runner.run(runner.recipe(tried.model, tried.training), cells)

    def predictions(self, runner: Runner, trial: Trial, outcomes: list[Outcome] | None = None) -> list[Predictions]:
        """Each of a trial's fits so far."""
        outcomes = outcomes or self.outcomes(runner, trial, self.cells[: trial.fits])
        return cell_predictions(runner.dataset, self.experiment.tried(trial.parameters), self.cells, outcomes)

    def race(self, runner: Runner, trial: Trial, rival: Trial | None) -> Trial:
        """Run a trial's heat."""
        try:
            self.experiment.tried(trial.parameters)
        except UserError as error:  # values that are valid alone, but not together
            return replace(trial, state="failed", error=str(error))
        search, outcomes = self.experiment.search, list[Outcome]()
        if rival is None or rival.heat_score is None or not search.racing:
            return self._scored(runner, trial, self.outcomes(runner, trial, self.cells[: self.heat]))
        fits = self.predictions(runner, rival)
        # Each fit is paired with all of the rival's seeds on its fold.
        theirs = [
            replace(fits[fold], scores=np.concatenate([fit.scores for fit in fits[fold :: self.folds]]))
            for fold in range(self.folds)
        ]
        for size in self.rungs(runner.dataset):
            outcomes += self.outcomes(runner, trial, self.cells[len(outcomes) : size])
            if size == self.heat or any(outcome.error for outcome in outcomes):
                break
            own, paired = self.predictions(runner, trial, outcomes), [theirs[at % self.folds] for at in range(size)]
            gap = paired_difference(joined(own), joined(paired), self.metric, RACE_DRAWS, count_seeds=False)
            # Only the fits still to come are in doubt.
            lead = replace(gap, mean=self.sign * gap.mean, error=gap.error * np.sqrt(1 - size / len(self.cells)))
            if lead.bound(search.confidence) < 0:
                return replace(self._scored(runner, trial, outcomes), estimate=float(rival.heat_score + gap.mean))
        return self._scored(runner, trial, outcomes)

    def _scored(self, runner: Runner, trial: Trial, outcomes: list[Outcome]) -> Trial:
        failed = Trial(trial.number, trial.parameters, "failed", len(outcomes))
        if error := next((outcome.error for outcome in outcomes if outcome.error), None):
            return replace(failed, error=error)
        own = self.predictions(runner, trial, outcomes)
        whole_seeds = [own[at : at + self.folds] for at in range(0, len(own) - self.folds + 1, self.folds)]
        scores = [measure(joined(parts), only=self.metric)[self.metric].item() for parts in whole_seeds]
        if not np.isfinite(scores).all():
            return replace(failed, error=f"{self.metric} is undefined on these folds")
        trial = replace(trial, fits=len(own), seed_scores=list(scores), curves=mean_curves(outcomes))
        if len(own) >= self.heat:
            trial.heat_score = trial.estimate = float(np.mean(scores[: self.heat // self.folds]))
        if len(own) == len(self.cells):
            trial.state, trial.score = "complete", float(np.mean(scores))
        return trial

    def ranked(self, trials: list[Trial], by: str) -> list[Trial]:
        """The trials that have the score `by`, best first. The earlier one wins a tie."""
        scored = [trial for trial in trials if getattr(trial, by) is not None]
        return sorted(scored, key=lambda trial: (-self.sign * getattr(trial, by), trial.number))

    def finals(self, runner: Runner, trials: list[Trial], advance: Callable[[int], None]) -> list[Trial]:
        """The trials once the best have had every seed. One that fails on the way gives its place to the next."""
        after = {trial.number: trial for trial in trials}

        def promote(ranking: list[Trial], places: int, size: int) -> list[Trial]:
            promoted: list[Trial] = []
            for trial in ranking:
                if len(promoted) < places and all(trial.parameters != other.parameters for other in promoted):
                    after[trial.number] = self._scored(runner, trial, self.outcomes(runner, trial, self.cells[:size]))
                    promoted += [after[trial.number]] if after[trial.number].state != "failed" else []
                    advance(1)
            return promoted

        ranking, half = self.ranked(trials, "heat_score"), self.folds * -(-len(self.cells) // (2 * self.folds))
        if half > self.heat:
            # A leader's lucky heat stops good trials too, so stopped ones get this second chance.
            places = min(SEMI_FINALISTS, max(FINALISTS, len(trials) // 4))
            promoted = promote(self.ranked(trials, "estimate"), places, half)
            ranking = sorted(promoted, key=lambda trial: -self.sign * np.mean(trial.seed_scores))
        promote(ranking, FINALISTS, len(self.cells))
        return list(after.values())
