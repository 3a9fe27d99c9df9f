"""Searching a space and choosing its winner, in a way that the protocol's score can be honest about."""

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
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.search.correction import Contest
from auricle.search.race import Race
from auricle.search.racing import RaceSchedule, Trial, ranked
from auricle.search.space import Space
from auricle.search.study import Budget, Study
from auricle.settings import Tree
from auricle.storage import keys
from auricle.storage.code import Code
from auricle.training.spec import FitResult

DEFAULT_TRIALS, MOST_TRIALS = 20, 100_000
WINNER_SEEDS, SEARCH_SEEDS = 10, 3
MOST_CONCURRENT = 16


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
    on_tune: bool = True  # or else one trial after another, though their fits still run side by side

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

    def select(self, on_trial: Callable[[Tree], None]) -> Selection:
        """`on_trial` gets each trial that had to be trained, as it leaves the race."""
        if self.experiment.protocol.name == "nested":
            return self._nested(on_trial)
        if self.experiment.protocol.name == "split":  # no trial is so much as shown the test rows
            (fold,) = self.split.folds
            study = self._study([replace(fold, name="validation", test=fold.validation)], on_trial)
            return self._with_winner(study, "test split")
        study = self._study(self.split.folds, on_trial)
        scored = [trial.number for trial in study.trials if trial.state != "failed"]
        chunks, winner = [study.reached[number].chunks for number in scored], scored.index(self._winner(study).number)
        contest = Contest(chunks, len(self.split.folds), winner, self.metric, self.level)
        return replace(self._with_winner(study, "bias corrected"), contest=contest)

    def _with_winner(self, study: Study, headline: Headline) -> Selection:
        winner = self._winner(study)
        experiment = self.experiment.tried(winner.parameters)
        record = self._record(headline, winner, [_row(trial, None) for trial in study.trials])
        return Selection(experiment, self._fit(experiment, self.split.folds), self.metric, record)

    def _nested(self, on_trial: Callable[[Tree], None]) -> Selection:
        trials, winners, results = list[Tree](), dict[str, Tree](), dict[tuple[str, int], FitResult]()
        for fold in self.split.folds:
            rows = np.union1d(fold.train, fold.validation)
            inner = self.split.splitter.kfold(rows, self.experiment.protocol.inner_folds, f"{fold.name}.")
            study = self._study(inner, on_trial, fold.name)
            trials += [_row(trial, fold.name) for trial in study.trials]
            winners[fold.name] = self._winner(study).parameters
            # Winners may differ in their coarse classes, which are therefore not scored.
            fitted = self._fit(self.experiment.tried(winners[fold.name]), [fold]).without_coarse()
            results |= {(fold.name, result.seed): result for result in fitted.results}
        places = fold_seeds(self.split.folds, self.winner_seeds)
        pooled = replace(fitted, places=places, results=[results[fold.name, seed] for fold, seed in places])
        record = self._record("nested", None, trials)
        record["winners"] = winners
        return Selection(self.experiment, pooled, self.metric, record)

    def _study(self, folds: list[Fold], on_trial: Callable[[Tree], None], outer_fold: str | None = None) -> Study:
        """Race trials on these folds, and hold the finals."""
        race = self._race(folds)
        budget = self._budget(race.schedule, searches=1 if outer_fold is None else len(self.split.folds))
        title = "Trials" if outer_fold is None else f"Trials in fold {outer_fold}"
        with console.progress(title, None if budget.trials == MOST_TRIALS else budget.trials) as advance:
            study = Study(race, self.space, budget, partial(_announce, on_trial, advance, outer_fold))
            _run_trials(study, self.on_tune)
        with console.progress("Finalists", None) as advance:
            study.run_finals(advance)
        return study

    def _race(self, folds: list[Fold]) -> Race:
        dataset, settings = self.fitter.dataset, self.experiment.search
        order = class_balanced_order(folds, self.split.splitter.corpus, self.experiment.protocol.seed)
        units = [len(np.unique(dataset.units[fold.test])) for fold in order]
        schedule = RaceSchedule.plan(units, self.trial_seeds, settings.racing, settings.confidence)
        return Race(self.experiment, self.fitter, fold_seeds(order, self.trial_seeds), schedule, self.metric)

    def _budget(self, schedule: RaceSchedule, searches: int) -> Budget:
        settings = self.experiment.search
        trials = settings.trials or (MOST_TRIALS if settings.time else DEFAULT_TRIALS)
        seconds = settings.time / searches if settings.time else None
        return Budget(trials, seconds, settings.concurrency or self._concurrency(schedule))

    def _concurrency(self, schedule: RaceSchedule) -> int:
        """Enough to fill the workers. It shapes the sequence of trials, so a search keeps its first value."""
        executor, plan = self.fitter.executor, f"searches/{self.key()}/plan.json"
        try:
            return int(executor.workspace.read_json(plan, "search")["concurrency"])
        except Damaged:
            executor.workspace.require_writable()
        concurrency = min(max(2, executor.slots() // schedule.rungs[0]), MOST_CONCURRENT)
        executor.workspace.write_json(plan, {"concurrency": concurrency}, "search")
        return concurrency

    def _winner(self, study: Study) -> Trial:
        if complete := ranked(study.trials, self.metric, "score"):
            return complete[0]
        raise RunFailed(f"Every trial failed. The first: {next(trial.error for trial in study.trials if trial.error)}")

    def _fit(self, experiment: Experiment, folds: list[Fold]) -> Fitted:
        spec = experiment.fit_spec(self.fitter.dataset)
        return self.fitter.fit(spec, fold_seeds(folds, self.winner_seeds), "Winner's fits")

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


def _run_trials(study: Study, on_tune: bool) -> None:
    executor = study.race.fitter.executor
    if not (on_tune and executor.uses_ray):
        study.run_in_turn()
    elif first := study.next_to_train():  # otherwise all were replayed, and Ray needn't start
        executor.workspace.require_writable()
        executor.prepare(study.race.fitter.dataset)  # here, so that the features outlive each trial
        from auricle.search.tuning import run_on_tune

        run_on_tune(study, first)


def _row(trial: Trial, outer_fold: str | None) -> Tree:
    return asdict(trial) | {"outer_fold": outer_fold}


def _announce(
    on_trial: Callable[[Tree], None],
    advance: Callable[[int], None],
    outer_fold: str | None,
    trial: Trial,
    replayed: bool,
) -> None:
    if not replayed:
        on_trial(_row(trial, outer_fold))
    advance(1)
