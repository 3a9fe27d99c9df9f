"""Searching a space, then scoring the winner without the luck that made it win."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from auricle import console
from auricle.errors import RunFailed, UserError
from auricle.evaluation.metrics import LOWER_IS_BETTER, choose_metric
from auricle.evaluation.protocols import Fold, class_balanced_order
from auricle.evaluation.runner import Cell, all_cells
from auricle.evaluation.runs import Run, content_key, score_fits
from auricle.experiment.config import Experiment
from auricle.search.correction import completed, corrected
from auricle.search.racing import Course, Trial
from auricle.search.space import Space, default_space, load_space
from auricle.search.study import Study
from auricle.search.tuning import run_study
from auricle.settings import Tree, fingerprint, flatten
from auricle.training.config import Outcome
from auricle.workflows.session import Options, Request, Session

DEFAULT_TRIALS, MOST_TRIALS = 20, 100_000
WINNER_SEEDS, SEARCH_SEEDS = 10, 3
MOST_CONCURRENT = 16


def sweep(source: str | Path, **options: Unpack[Options]) -> Tree:
    """Race trials, then score the winner. The same call with a larger budget extends the search."""
    request = Request.read(source, options)
    session = request.single("sweep")
    space = load_space(Path(session.given.search.space or default_space(session.given)), session.given)
    # What the user has set stays set, unless they also gave a space that names it in the same file.
    own_space = "space" in request.source.settings.get("search", {}) or "space" in request.typed.get("search", {})
    fixed = set(flatten(request.typed)) | (set() if own_space else set(flatten(request.source.settings)))
    return Sweep(session, space.without(fixed)).run()


class Sweep:
    def __init__(self, session: Session, space: Space) -> None:
        given = session.given
        self.task = given.model.task(session.corpus.task)
        self.metric = choose_metric(self.task, given.search.metric)
        if "model.targets" in space.ranges or "model.modalities" in space.ranges or "model.use" in space.ranges:
            raise UserError(
                "A search can't vary a model's inputs or targets. List them as variants of an experiment file."
            )
        self.session, self.folds, self.runner, self.search = session, session.folds, session.runner, given.search
        idle = given.model.idle_settings(self.runner.dataset.table.widths, session.corpus.task)
        self.space = space.without({f"model.{setting}" for setting in idle})
        self.seeds = given.seeds or WINNER_SEEDS
        scored_apart = given.protocol.name in ("split", "nested")  # otherwise the search's fits are the winner's too
        self.search_seeds = self.search.seeds or (min(SEARCH_SEEDS, self.seeds) if scored_apart else self.seeds)
        self.budget = self.search.trials or (MOST_TRIALS if self.search.time else DEFAULT_TRIALS)
        settings = self.search.dump() | dict.fromkeys(("trials", "time", "space"))
        fits = self.runner.records(self.runner.recipe(given.model, given.training)).folder
        key = fingerprint(
            fits,
            [fold.digest for fold in self.folds],
            self.space.dump(),
            settings,
            self.seeds,
            given.training.checkpoint,
        )
        self.name = session.run_name("sweep", key)
        self.trials: list[Tree] = []

    def run(self) -> Tree:
        protocol = self.session.given.protocol.name
        with self.session.tracker.following():
            run = {"nested": self._nested, "split": self._on_validation}.get(str(protocol), self._corrected)()
        return self.session.conclude(run)

    def _concurrency(self, course: Course) -> int:
        """It shapes the sequence of trials, so a search keeps the one that it began with."""
        plan, workspace = f"runs/{self.name}/plan.json", self.session.workspace
        if not workspace.exists(plan):
            filling = self.runner.cluster.slots(share_gpu=True) // course.rungs(self.runner.dataset)[0]
            workspace.write_json(
                plan, {"concurrency": self.search.concurrency or min(max(2, filling), MOST_CONCURRENT)}, "run"
            )
        return int(workspace.read_json(plan, "run")["concurrency"])

    def _search(
        self, folds: list[Fold], outer: str | None = None, searches: int = 1
    ) -> tuple[Course, list[Trial], Trial]:
        experiment = self.session.experiment
        if self.search.time:
            experiment = replace(
                experiment, search=self.search.model_copy(update={"time": self.search.time / searches})
            )
        order = class_balanced_order(folds, self.runner.dataset.corpus, experiment.protocol.seed)
        course = Course(experiment, all_cells(order, self.search_seeds), self.metric)
        title = "Trials" if outer is None else f"Trials in fold {outer}"
        with console.progress(title, None if self.budget == MOST_TRIALS else self.budget) as advance:

            def report(trial: Trial) -> None:
                self.session.tracker.trial(self.name, self.metric, asdict(trial) | {"outer_fold": outer})
                advance(1)

            study = Study(course, self.space, self.runner, self.budget, self._concurrency(course), report)
            run_study(study)
        with console.progress("Finalists", None) as advance:
            trials = course.finals(self.runner, study.trials, advance)
        self.trials += [asdict(trial) | {"outer_fold": outer} for trial in trials]
        if not (complete := course.ranked(trials, "score")):
            raise RunFailed(f"Every trial failed. The first: {next(trial.error for trial in trials if trial.error)}")
        return course, trials, complete[0]

    def _fit(self, experiment: Experiment, cells: list[Cell]) -> list[Outcome]:
        with console.progress("Winner's fits", len(cells)) as advance:
            return self.runner.run(self.runner.recipe(experiment.model, experiment.training), cells, advance)

    def _winners_run(self, winner: Trial, headline: str, correct: Callable[[Tree], Tree] | None = None) -> Run:
        experiment, cells = self.session.experiment.tried(winner.parameters), all_cells(self.folds, self.seeds)
        about = {"headline": headline, "winner": winner.number, "parameters": winner.parameters}
        return self._store(experiment, cells, self._fit(experiment, cells), about, correct)

    def _on_validation(self) -> Run:
        """With a given split, no trial is so much as shown the test rows."""
        (fold,) = self.folds
        _, _, winner = self._search([Fold("validation", fold.train, fold.validation, fold.validation)])
        return self._winners_run(winner, "test split")

    def _corrected(self) -> Run:
        course, trials, winner = self._search(self.folds)

        def correct(plain: Tree) -> Tree:
            fits = [course.predictions(self.runner, trial) for trial in trials if trial.state != "failed"]
            honest = corrected(completed(fits, course.folds), self.metric) if len(fits) > 1 else plain
            return {name: _no_better_than(plain[name], found, name) for name, found in honest.items()}

        return self._winners_run(winner, "bias corrected", correct)

    def _nested(self) -> Run:
        session, winners, done = self.session, {}, {}
        for fold in self.folds:
            inner = session.splitter.kfold(
                np.union1d(fold.train, fold.validation), session.given.protocol.inner_folds, f"{fold.name}."
            )
            winner = self._search(inner, fold.name, len(self.folds))[2]
            experiment, winners[fold.name] = session.experiment.tried(winner.parameters), winner.parameters
            # Winners may differ in their coarse classes, which are therefore not scored.
            coarse = np.r_[experiment.model.task(session.corpus.task).coarse_columns]
            for outcome in self._fit(experiment, all_cells([fold], self.seeds)):
                scores = outcome.scores if outcome.error else np.delete(outcome.scores, coarse, -1)
                done[fold.name, outcome.seed] = replace(outcome, scores=scores)
        cells = all_cells(self.folds, self.seeds)
        about = {"headline": "nested", "winner": None, "parameters": {}, "winners": winners}
        return self._store(session.experiment, cells, [done[fold.name, seed] for fold, seed in cells], about)

    def _store(
        self,
        experiment: Experiment,
        cells: list[Cell],
        outcomes: list[Outcome],
        about: Tree,
        correct: Callable[[Tree], Tree] | None = None,
    ) -> Run:
        session, dataset = self.session, self.runner.dataset
        content = content_key(dataset, outcomes, self.trials, session.notes())
        stored = session.workspace.exists(f"runs/{self.name}/run.json")
        if stored and (known := Run.load(session.workspace, self.name)).record["content"] == content:
            return known
        task = experiment.model.task(dataset.corpus.task)
        task = task.keep(rating=True) if about["headline"] == "nested" else task
        record, tables = score_fits(dataset, task, cells, outcomes, experiment.training.checkpoint)
        if correct:
            record |= {"uncorrected": record["metrics"], "metrics": correct(record["metrics"])}
        search = {
            **about,
            "metric": self.metric,
            "seeds": self.search_seeds,
            "racing": self.search.racing,
            "space": self.space.dump(),
            "trials": self.trials,
        }
        known_of = {"kind": "sweep", "content": content, "experiment": experiment.dump(), "notes": session.notes()}
        run = Run(session.workspace, self.name, known_of | record | {"search": search})
        run.save(tables)
        return run


def _no_better_than(plain: Tree, honest: Tree, metric: str) -> Tree:
    """A correction for optimism never raises a score, though resampling noise could."""
    if plain["mean"] is None or honest["mean"] is None:
        return plain | honest
    worse = max if metric in LOWER_IS_BETTER else min
    bounds = [(pick, name) for pick, name in ((min, "low"), (max, "high")) if None not in (plain[name], honest[name])]
    return (
        plain
        | {"mean": worse(plain["mean"], honest["mean"])}
        | {name: pick(plain[name], honest[name]) for pick, name in bounds}
    )
