"""Searching a space, then scoring the winner without the luck that made it win."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from auricle import console
from auricle.api import controls, stages, storing
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import SweepResult
from auricle.errors import UserError
from auricle.evaluation.built_in_metrics import OF_VERDICTS
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import choose_metric
from auricle.evaluation.permutations import Outcome, permutation_test, permuted
from auricle.execution.choice import choose_executor
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.reporting.tracking import Tracker, UnfinishedSweep
from auricle.search.selection import Search, Selection
from auricle.search.space import Space, load_space
from auricle.settings import Tree, flatten
from auricle.storage.keys import fingerprint
from auricle.training.spec import Loss


@command
def sweep(
    source: Input,
    *,
    trials: int | None = None,
    time: str | float | None = None,
    space: Location | Mapping[str, Any] | None = None,
    level: str | None = None,
    positive: str | int | None = None,
    operating_point: str | None = None,
    by: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    permutations: int | None = None,
    repeats: int | None = None,
    metric: Metrics | None = None,
    loss: str | Loss | None = None,
    workers: int | None = None,
    shuffle_labels: int | None = None,
    label: str | list[str] | None = None,
    subject: str | None = None,
    rating: str | None = None,
    data: Input | None = None,
    pattern: str | None = None,
    join: Input | Sequence[Input] | None = None,
    test: Input | None = None,
    where: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    model: object = None,
    protocol: str | None = None,
    seeds: int | None = None,
    encoder: str | None = None,
    weights: Location | None = None,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    skip_bad: bool = False,
    skip_unlabelled: bool = False,
    skip_duplicates: bool = False,
    name: str | None = None,
    plugin: Location | Sequence[Location] = (),
    workspace: Location | None = None,
    local: bool = False,
    address: str | None = None,
    tracking: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> SweepResult:
    """Race trials, then score the winner. The same call with a larger budget extends the search, as a new run.

    `space` is a file, or a dict of the same form. The first `metric` is the one that is searched for.
    """
    request = Request.read(locals())
    experiment = request.resolve_single("sweep")
    free_space = _without_fixed(load_space(experiment), request)
    corpus = stages.load(request, experiment)
    goal = choose_metric(experiment.model.task(corpus.task), experiment.search.metric, experiment.metrics)
    if (point := experiment.scoring.point) and goal.name in OF_VERDICTS:
        raise UserError(
            f"The threshold for {point} is set after the search, so a search for {goal.name} wouldn't see it. "
            "Search for roc_auc, which holds for every threshold."
        )
    experiment = stages.settle(experiment, corpus)
    executor = choose_executor(experiment.compute, request.workspace)
    dataset = stages.dataset_for_fits(corpus, experiment, executor)
    folds, fitter = stages.split(dataset, experiment), Fitter(dataset, executor)
    blocks = controls.plan_calibration(experiment, folds)
    search = Search(experiment, _without_idle(free_space, experiment, dataset), goal, fitter, folds)
    tracker, unfinished = Tracker(request.workspace, experiment.tracking), _unfinished(search)
    with tracker.following():
        with _in_background(partial(tracker.add_trial, unfinished)) as add_trial:
            selection = search.select(add_trial)
        winner, by_fold = selection.experiment, selection.record.get("winners")
        fitted = controls.calibrate(fitter, winner, selection.fitted, blocks, by_fold)
        alone = controls.fit_covariates_alone(fitter, winner, folds, blocks)
        further = controls.Controls(alone, _permute(search, selection))
        run = storing.score("sweep", winner, fitted, folds, further, request.workspace, selection)
    tracker.publish(run, sweep=unfinished)
    return SweepResult(run, fitter.log)


@contextmanager
def _in_background(write: Callable[[Tree], None]) -> Iterator[Callable[[Tree], object]]:
    """So that workers never wait for MLflow."""
    writer = ThreadPoolExecutor(1)
    try:
        yield lambda trial: writer.submit(write, trial)
        writer.shutdown()
    finally:
        writer.shutdown(cancel_futures=True)


def _permute(search: Search, selection: Selection) -> Tree | None:
    """The winner was chosen for the real labels, so each permutation gets a whole search of as many trials."""
    if not (count := search.experiment.scoring.permutations):
        return None
    trials = 1 + max(trial["number"] for trial in selection.record["trials"])
    budget = search.experiment.search.model_copy(update={"trials": trials, "time": None})
    again, outcomes = replace(search, experiment=replace(search.experiment, search=budget), on_tune=False), []
    with console.progress("Searches of permutations", count) as advance:
        for number in range(count):
            fitter, split = replace(search.fitter, batch=number), permuted(search.split.splitter, number)
            winner = replace(again, fitter=fitter, split=split).select(on_trial=lambda trial: None).fitted
            outcomes.append(Outcome.of(winner.predictions(search.level), search.metric))
            advance(1)
    real = Outcome.of(selection.fitted.predictions(search.level), search.metric)
    return permutation_test(real, outcomes, search.metric, search.level)


def _without_fixed(space: Space, request: Request) -> Space:
    """What the user has set stays set, unless they also gave a space that names it in the same file."""
    in_file = {} if request.states("search", "space") else flatten(request.source.settings)
    return space.without({*flatten(request.typed), *in_file})


def _without_idle(space: Space, experiment: Experiment, dataset: Dataset) -> Space:
    idle = experiment.model.idle_settings(dataset.table.widths, dataset.corpus.task)
    return space.without({f"model.{setting}" for setting in idle})


def _unfinished(search: Search) -> UnfinishedSweep:
    name, settings = stages.run_start(search.experiment, "sweep"), search.experiment.search
    return UnfinishedSweep(name, fingerprint(name, search.key(), settings.trials, settings.time), search.metric.name)
