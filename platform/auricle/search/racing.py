"""One trial: fits in a fixed order, until a paired test shows that it won't beat the best so far."""

from dataclasses import dataclass, field, replace

import numpy as np

from auricle.errors import UserError
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import LOWER_IS_BETTER, measure
from auricle.evaluation.predictions import Predictions, pool_chunks
from auricle.evaluation.runner import Cell, Runner
from auricle.evaluation.runs import mean_curves
from auricle.evaluation.statistics import number, paired_difference
from auricle.experiment.config import Experiment
from auricle.settings import Tree
from auricle.training.config import Outcome

RACE_DRAWS = 200
FEWEST_UNITS = 6  # subjects, or recordings where there are none, before the first test


@dataclass
class Trial:
    number: int
    parameters: Tree
    state: str = "complete"  # or "stopped" or "failed"
    fits: int = 0
    score: float | None = None  # on every fold and seed, so only a complete trial has one
    # For a stopped trial: its rival's score plus the paired difference on the fits that both had.
    estimate: float | None = None
    seed_scores: list[float | None] = field(default_factory=list)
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

    def rungs(self, dataset: Dataset) -> list[int]:
        """The numbers of fits after which a trial is tested. They double."""
        units = np.cumsum([len(np.unique(dataset.units[fold.test])) for fold, _ in self.cells[: self.folds]])
        rungs = [min(self.folds, max(int(np.searchsorted(units, FEWEST_UNITS)) + 1, self.folds // 4))]
        while 1.25 * rungs[-1] < len(self.cells):
            rungs.append(2 * rungs[-1])
        return [*rungs[:-1], len(self.cells)]

    def outcomes(self, runner: Runner, parameters: Tree, cells: list[Cell]) -> list[Outcome]:
        tried = self.experiment.tried(parameters)
        return runner.run(runner.recipe(tried.model, tried.training), cells)

    def predictions(self, runner: Runner, trial: Trial) -> list[Predictions]:
        cells = self.cells[: trial.fits]
        outcomes = self.outcomes(runner, trial.parameters, cells)
        return cell_predictions(runner.dataset, self.experiment.tried(trial.parameters), cells, outcomes)

    def race(self, runner: Runner, trial: Trial, rival: Trial | None) -> Trial:
        try:
            tried = self.experiment.tried(trial.parameters)
        except UserError as error:  # values that are valid alone, but not together
            return replace(trial, state="failed", error=str(error))
        search, outcomes, own, gap = self.experiment.search, list[Outcome](), list[Predictions](), None
        rival = rival if search.racing else None
        theirs = self.predictions(runner, rival) if rival else []
        for size in self.rungs(runner.dataset) if rival else [len(self.cells)]:
            cells = self.cells[len(own) : size]
            outcomes += (new := self.outcomes(runner, trial.parameters, cells))
            if error_text := next((outcome.error for outcome in new if outcome.error), None):
                return replace(trial, state="failed", fits=size, error=error_text)
            own += cell_predictions(runner.dataset, tried, cells, new)
            if size < len(self.cells):
                gap = paired_difference(joined(own), joined(theirs[:size]), self.metric, RACE_DRAWS)
                # Only the fits still to come are in doubt.
                lead = replace(gap, mean=self.sign * gap.mean, error=gap.error * np.sqrt(1 - size / len(self.cells)))
                if lead.bound(search.confidence) < search.margin:
                    break
        whole_seeds = [own[at : at + self.folds] for at in range(0, len(own) - self.folds + 1, self.folds)]
        scores = [measure(joined(parts), only=self.metric)[self.metric].item() for parts in whole_seeds]
        trial = replace(trial, fits=len(own), seed_scores=list(map(number, scores)), curves=mean_curves(outcomes))
        if len(own) < len(self.cells):
            assert rival and rival.score is not None and gap
            return replace(trial, state="stopped", estimate=float(rival.score + gap.mean))
        if not np.isfinite(scores).all():
            return replace(trial, state="failed", error=f"{self.metric} is undefined on these folds")
        return replace(trial, score=float(np.mean(scores)))

    def best(self, trials: list[Trial]) -> Trial | None:
        """Among complete trials; the earlier one wins a tie."""
        complete = [(-self.sign * trial.score, trial.number, trial) for trial in trials if trial.score is not None]
        return min(complete)[2] if complete else None
