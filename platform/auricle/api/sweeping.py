"""Searching a space, then scoring the winner without the luck that made it win."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from auricle.api import stages
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import SweepResult
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import choose_metric
from auricle.execution.choice import choose_executor
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.reporting.tracking import Tracker, UnfinishedSweep
from auricle.search.selection import Search
from auricle.search.space import Space, load_space
from auricle.settings import flatten
from auricle.storage.keys import fingerprint
from auricle.training.spec import Loss


@command
def sweep(
    source: Input,
    *,
    trials: int | None = None,
    time: str | float | None = None,
    space: Location | Mapping[str, Any] | None = None,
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
    experiment = stages.settle(experiment, corpus)
    executor = choose_executor(experiment.compute, request.workspace)
    dataset = stages.extract(corpus, experiment, executor)
    folds = stages.split(dataset, experiment)
    search = Search(experiment, _without_idle(free_space, experiment, dataset), goal, Fitter(dataset, executor), folds)
    tracker, unfinished = Tracker(request.workspace, experiment.tracking), _unfinished(search)
    with tracker.following():
        selection = search.select(on_trial=partial(tracker.add_trial, unfinished))
        run = stages.score("sweep", selection.experiment, selection.fitted, folds, request.workspace, selection)
    tracker.publish(run, sweep=unfinished)
    return SweepResult(run, search.fitter.log)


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
