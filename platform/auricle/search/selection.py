"""Searching a space and choosing its winner, in a way that the protocol's score can be honest about."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from auricle import console
from auricle.errors import Damaged, RunFailed
from auricle.evaluation.built_in_metrics import SCREENING
from auricle.evaluation.config import Level
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import Fold, fold_seeds
from auricle.evaluation.metrics import Metric
from auricle.evaluation.record import Headline, SearchRecord
from auricle.evaluation.splits import Split, class_balanced_order
from auricle.execution.fitter import Fitter, Wanted, fit_together
from auricle.experiment.config import Experiment
from auricle.search.correction import Contest
from auricle.search.finals import run_finals
from auricle.search.race import Race
from auricle.search.racing import RaceSchedule, Trial, ranked
from auricle.search.space import Space
from auricle.search.study import Budget, Study
from auricle.search.trials import OpenTrials
from auricle.settings import Tree
from auricle.storage import keys
from auricle.storage.code import Code

DEFAULT_TRIALS, MOST_TRIALS = 20, 100_000
WINNER_SEEDS, SEARCH_SEEDS = 10, 3
MOST_CONCURRENT = 16  # a trial learns nothing from those beside it, so more run only if nothing else fills the workers
ONE_MACHINE, OVERBOOKING = 16, 4  # each slot past those of one machine has so many fits asked of it


@dataclass(frozen=True)
class Selection:
    experiment: Experiment  # with the winner's settings
    fitted: Fitted  # the winner's fits
    metric: Metric
    record: SearchRecord
    contest: Contest | None = None  # if it was chosen on the folds that it is scored on


@dataclass(frozen=True)
class Search:
    experiment: Experiment
    space: Space
    metric: Metric
    fitter: Fitter
    split: Split
    on_tune: bool = True  # or else from the driver

    @property
    def level(self) -> Level:
        return self.experiment.scoring.level

    @property
    def winner_seeds(self) -> int:
        return self.experiment.seeds or WINNER_SEEDS

    @property
    def trial_seeds(self) -> int:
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
            (study,) = self._studies({None: [replace(fold, name="validation", test=fold.validation)]}, on_trial)
            return self._with_winner(study, "test split")
        (study,) = self._studies({None: self.split.folds}, on_trial)
        scored = [trial.number for trial in study.trials if trial.state != "failed"]
        chunks, winner = [study.reached[number].chunks for number in scored], scored.index(self._winner(study).number)
        contest = Contest(chunks, len(self.split.folds), winner, self.metric, self.level)
        return replace(self._with_winner(study, "bias corrected"), contest=contest)

    def _with_winner(self, study: Study, headline: Headline) -> Selection:
        winner = self._winner(study)
        experiment = self.experiment.tried(winner.parameters)
        record = self._record(headline, winner, [_row(trial, None) for trial in study.trials])
        (fitted,) = fit_together([self._wanted(experiment, self.split.folds)], "Winner's fits")
        return Selection(experiment, fitted, self.metric, record)

    def _nested(self, on_trial: Callable[[Tree], object]) -> Selection:
        folds, splitter, inner_folds = self.split.folds, self.split.splitter, self.experiment.protocol.inner_folds
        inner: dict[str | None, list[Fold]] = {
            fold.name: splitter.kfold(np.union1d(fold.train, fold.validation), inner_folds, f"{fold.name}.")
            for fold in folds
        }
        studies = dict(zip((fold.name for fold in folds), self._studies(inner, on_trial)))
        winners = {name: self._winner(study).parameters for name, study in studies.items()}
        wanted = [self._wanted(self.experiment.tried(winners[fold.name]), [fold]) for fold in folds]
        # Winners may differ in their coarse classes, which are therefore not scored.
        each = [fitted.without_coarse() for fitted in fit_together(wanted, "Winners' fits")]
        results = [fitted.results[seed] for seed in range(self.winner_seeds) for fitted in each]
        pooled = replace(each[0], places=fold_seeds(folds, self.winner_seeds), results=results)
        record = self._record("nested", None, [_row(trial, name) for name in studies for trial in studies[name].trials])
        record["winners"] = winners
        return Selection(self.experiment, pooled, self.metric, record)

    def _studies(self, folds: dict[str | None, list[Fold]], on_trial: Callable[[Tree], object]) -> list[Study]:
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
        budget = Budget(trials, time.monotonic() + (settings.time or math.inf), concurrency)
        with console.progress("Trials", None if trials == MOST_TRIALS else trials * len(races)) as advance:
            studies = [
                Study(race, self.space, budget, partial(_announce, on_trial, advance, outer_fold))
                for outer_fold, race in zip(folds, races)
            ]
            self._run_trials(OpenTrials(studies, at_once))
        with console.progress("Finalists", None) as advance:
            run_finals(studies, advance)
        return studies

    def _run_trials(self, trials: OpenTrials) -> None:
        executor = self.fitter.executor
        if not (self.on_tune and executor.uses_ray):
            trials.run_here(trials.at_once if executor.uses_ray else 1)
        elif first := trials.take(1):  # otherwise all were replayed, and Ray needn't start
            trials.put_back(first)
            spec = trials.studies[0].race.spec(first[0].proposal.parameters)
            executor.workspace.require_writable()
            executor.prepare(self.fitter.dataset, spec)  # here, so that the features outlive each trial
            from auricle.search.tuning import run_on_tune

            run_on_tune(trials, spec)

    def _race(self, folds: list[Fold]) -> Race:
        dataset, settings = self.fitter.dataset, self.experiment.search
        order = class_balanced_order(folds, self.split.splitter.corpus, self.experiment.protocol.seed)
        units = [len(np.unique(dataset.units[fold.test])) for fold in order]
        schedule = RaceSchedule.plan(units, self.trial_seeds, settings.racing, settings.confidence)
        return Race(self.experiment, self.fitter, fold_seeds(order, self.trial_seeds), schedule, self.metric)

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

    def _wanted(self, experiment: Experiment, folds: list[Fold]) -> Wanted:
        return Wanted(self.fitter, experiment.fit_spec(self.fitter.dataset), fold_seeds(folds, self.winner_seeds))

    def _record(self, headline: Headline, winner: Trial | None, trials: list[Tree]) -> SearchRecord:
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
            trials=trials,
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
