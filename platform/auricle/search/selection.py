"""Searching a space and choosing its winner, in a way that the protocol's score can be honest about."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from auricle import console
from auricle.errors import Damaged, RunFailed
from auricle.evaluation.built_in_metrics import SCREENING
from auricle.evaluation.calibration import Block
from auricle.evaluation.config import Level
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import Fold, fold_seeds
from auricle.evaluation.metrics import Metric
from auricle.evaluation.record import Headline, SearchRecord
from auricle.evaluation.splits import Split, class_balanced_order
from auricle.execution.fitter import Fitter, fit_inner, fit_together
from auricle.experiment.config import Experiment
from auricle.search.correction import Contest
from auricle.search.finals import run_finals
from auricle.search.race import Candidates, Race
from auricle.search.racing import RaceSchedule, Trial, ranked
from auricle.search.space import Space
from auricle.search.study import Budget, Study
from auricle.search.trials import OpenTrials
from auricle.settings import Tree
from auricle.storage import keys
from auricle.storage.code import Code

Name = TypeVar("Name", str, None)  # of an outer fold, if each has a search of its own

DEFAULT_TRIALS, MOST_TRIALS = 20, 100_000
WINNER_SEEDS, SEARCH_SEEDS = 10, 3
MOST_CONCURRENT = 16  # a trial learns nothing from those beside it, so more run only if nothing else fills the workers
ONE_MACHINE, OVERBOOKING = 16, 4  # each slot past those of one machine has so many fits asked of it


@dataclass(frozen=True)
class Selection:
    experiment: Experiment  # with the winner's settings
    fitter: Fitter  # and its features
    fitted: Fitted  # the winner's fits
    record: SearchRecord
    inner_fits: Callable[[list[Block]], list[Fitted]]  # those that calibrate it, for each block
    contest: Contest | None = None  # if it was chosen on the folds that it is scored on
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Search:
    experiment: Experiment
    space: Space
    metric: Metric
    fitter: Fitter
    split: Split
    candidates: Candidates
    deadline: float  # on the monotonic clock
    on_tune: bool = True  # or else from the driver

    @property
    def level(self) -> Level:
        return self.experiment.scoring.level

    @property
    def winner_seeds(self) -> int:
        return self.experiment.seeds or WINNER_SEEDS

    @property
    def trial_seeds(self) -> int:
        if self.experiment.ends_with_ensemble:
            return self.experiment.search.seeds or 1
        scored_apart = self.experiment.protocol.name in ("split", "nested")  # otherwise a trial's fits are the winner's
        return self.experiment.search.seeds or min(
            self.winner_seeds, SEARCH_SEEDS if scored_apart else self.winner_seeds
        )

    def key(self) -> str:
        return keys.search_key(
            fits=self.fitter.folder(self.experiment.fit_spec(self.fitter.dataset)),
            folds=[fold.key for fold in self.split.folds],
            space=self.space.dump(),
            settings=self.experiment.search.dump() | {"protocol": self.experiment.protocol.dump(), "level": self.level},
            metric=Code.of(self.metric).users if self.metric.function else self._metric_key(),
            seeds=self.winner_seeds,
            checkpoint=self.experiment.training.checkpoint,
        )

    def _metric_key(self) -> str:
        """A sensitivity is that of one class."""
        return (
            f"{self.metric.name}/{self.experiment.scoring.positive}"
            if self.metric.name in SCREENING
            else self.metric.name
        )

    def select(self, on_trial: Callable[[Tree], object]) -> Selection:
        """`on_trial` gets each trial that had to be trained, as it leaves the race."""
        if self.experiment.protocol.name == "nested":
            return self._nested(on_trial)
        if self.experiment.protocol.name == "split":  # no trial is so much as shown the test rows
            (fold,) = self.split.folds
            studies = self.studies({None: [replace(fold, name="validation", test=fold.validation)]}, on_trial)
            return self._with_winner(studies[None], "test split")
        study = self.studies({None: self.split.folds}, on_trial)[None]
        return replace(self._with_winner(study, "bias corrected"), contest=self._contest(study))

    def _contest(self, study: Study) -> Contest:
        scored = [trial for trial in study.trials if trial.state != "failed"]
        fits, winner = [study.reached[trial.number].chunks for trial in scored], scored.index(self._winner(study))
        if any(not np.array_equal(ours.rows, theirs.rows) for own in fits for ours, theirs in zip(own, fits[winner])):
            fits = [[fit.at_level("recording") for fit in own] for own in fits]  # they differ in their chunks
        return Contest(fits, len(self.split.folds), winner, self.metric, self.level)

    def _with_winner(self, study: Study, headline: Headline) -> Selection:
        winner = self._winner(study)
        candidate = self.candidates(winner.parameters, math.inf)
        wanted = candidate.wanted(self.fitter, fold_seeds(self.split.folds, self.winner_seeds))
        (fitted,) = fit_together([wanted], "Winner's fits")
        record = self.record(headline, winner, {None: study})
        return Selection(
            candidate.experiment, wanted.fitter, fitted, record, lambda blocks: fit_inner([(*wanted[:2], blocks)])
        )

    def _nested(self, on_trial: Callable[[Tree], object]) -> Selection:
        folds, splitter, inner_folds = self.split.folds, self.split.splitter, self.experiment.protocol.inner_folds
        inner = {
            fold.name: splitter.kfold(np.union1d(fold.train, fold.validation), inner_folds, f"{fold.name}.")
            for fold in folds
        }
        studies = self.studies(inner, on_trial)
        winners = {name: self._winner(study).parameters for name, study in studies.items()}
        wanted = {
            fold.name: self.candidates(winners[fold.name], math.inf).wanted(
                self.fitter, fold_seeds([fold], self.winner_seeds)
            )
            for fold in folds
        }
        # Winners may differ in their chunks, and in their coarse classes, which are therefore not scored.
        each = [
            fitted.without_coarse().on_chunks_of(self.fitter.dataset)
            for fitted in fit_together(list(wanted.values()), "Winners' fits")
        ]
        results = [fitted.results[seed] for seed in range(self.winner_seeds) for fitted in each]
        pooled = replace(each[0], places=fold_seeds(folds, self.winner_seeds), results=results)
        record = self.record("nested", None, studies)
        record["winners"] = winners

        def inner_fits(blocks: list[Block]) -> list[Fitted]:
            return fit_inner([(*wanted[block.folds[0].name][:2], [block]) for block in blocks])

        return Selection(self.experiment, self.fitter, pooled, record, inner_fits)

    def studies(self, folds: dict[Name, list[Fold]], on_trial: Callable[[Tree], object]) -> dict[Name, Study]:
        """Race trials on each outer fold's `folds`, all side by side, and hold the finals."""
        settings, races = self.experiment.search, list(map(self._race, folds.values()))
        if settings.concurrency:
            at_once = concurrency = settings.concurrency
        else:
            races, in_all = _filling(races, self._trials_to_fill(races[0].schedule))
            concurrency = max(2, -(-in_all // len(races)))
            # Ray serves its callers in turn, so in a long queue the oldest trial, which all wait for, might end last.
            at_once = max(min(in_all, MOST_CONCURRENT), in_all // 2)
        trials = settings.trials or (MOST_TRIALS if settings.time else DEFAULT_TRIALS)
        budget = Budget(trials, self.deadline, concurrency, settings.sampler_seed)
        with console.progress("Trials", None if trials == MOST_TRIALS else trials * len(races)) as advance:
            studies = [
                Study(race, self.space, self.candidates, budget, partial(_announce, on_trial, advance, outer_fold))
                for outer_fold, race in zip(folds, races)
            ]
            self._run_trials(OpenTrials(studies, at_once))
        with console.progress("Finalists", None) as advance:
            run_finals(studies, advance)
        return dict(zip(folds, studies))

    def _run_trials(self, trials: OpenTrials) -> None:
        executor = self.fitter.executor
        if not (self.on_tune and executor.uses_ray):
            trials.run_here(trials.at_once if executor.uses_ray else 1)
        elif first := trials.take(1):  # otherwise all were replayed, and Ray needn't start
            trials.put_back(first)
            _, dataset, spec = first[0].proposal.candidate
            executor.workspace.require_writable()
            executor.prepare(dataset, spec)  # here, so that the features outlive each trial
            from auricle.search.tuning import run_on_tune

            run_on_tune(trials, spec, self.experiment.metrics)

    def _race(self, folds: list[Fold]) -> Race:
        dataset, settings = self.fitter.dataset, self.experiment.search
        order = class_balanced_order(folds, self.split.splitter.corpus, self.experiment.protocol.seed)
        units = [len(np.unique(dataset.units[fold.test])) for fold in order]
        schedule = RaceSchedule.plan(units, self.trial_seeds, settings.racing, settings.confidence)
        return Race(self.fitter, fold_seeds(order, self.trial_seeds), schedule, self.metric, self.level)

    def _trials_to_fill(self, schedule: RaceSchedule) -> int:
        """How many first rungs fill the workers. It shapes the trials, so a search keeps its first value."""
        executor, plan = self.fitter.executor, f"searches/{self.key()}/plan.json"
        try:
            return int(executor.workspace.read_json(plan, "search")["concurrency"])
        except Damaged:
            executor.workspace.require_writable()
        slots = executor.slots(self.experiment.fit_spec(self.fitter.dataset))
        # On a cluster, the workers would otherwise idle while a slow trial holds up the later ones.
        fits = min(slots, ONE_MACHINE) + OVERBOOKING * max(0, slots - ONE_MACHINE)
        trials = max(2, fits // schedule.rungs[0])
        executor.workspace.write_json(plan, {"concurrency": trials}, "search")
        return trials

    def _winner(self, study: Study) -> Trial:
        if complete := ranked(study.trials, self.metric, "score"):
            return complete[0]
        raise RunFailed(f"Every trial failed. The first: {next(trial.error for trial in study.trials if trial.error)}")

    def record(self, headline: Headline, winner: Trial | None, studies: dict[Name, Study]) -> SearchRecord:
        return SearchRecord(
            key=self.key(),
            headline=headline,
            winner=winner.number if winner else None,
            parameters=winner.parameters if winner else {},
            metric=self.metric.name,
            greater_is_better=self.metric.greater_is_better,
            seeds=self.trial_seeds,
            racing=self.experiment.search.racing,
            space=self.space.dump(),
            trials=[_row(trial, name) for name, study in studies.items() for trial in study.trials],
        )


def _filling(races: list[Race], trials: int) -> tuple[list[Race], int]:
    """Rather than race very many `trials` at once, give fewer of them more fits before they are judged."""
    if trials <= MOST_CONCURRENT * len(races):
        return races, trials
    fits = trials * races[0].schedule.rungs[0]
    first_rung = -(-fits // (MOST_CONCURRENT * len(races)))
    wider = [replace(race, schedule=race.schedule.starting_at(first_rung)) for race in races]
    return wider, -(-fits // wider[0].schedule.rungs[0])


def _row(trial: Trial, outer_fold: str | None) -> Tree:
    return asdict(trial) | {"outer_fold": outer_fold}


def _announce(
    on_trial: Callable[[Tree], object],
    advance: Callable[[int], None],
    outer_fold: str | None,
    trial: Trial,
    replayed: bool,
) -> None:
    if not replayed:
        on_trial(_row(trial, outer_fold))
    advance(1)
