"""Searching a space, then scoring the winner without the luck that made it win."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

from auricle import console
from auricle.api import automatic, controls, stages, storing
from auricle.api.candidates import LazyCandidates
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import SweepResult
from auricle.corpus.corpus import Corpus
from auricle.errors import UserError
from auricle.evaluation.built_in_metrics import OF_VERDICTS
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.metrics import Metric, choose_metric
from auricle.evaluation.permutations import Outcome, permutation_test, permuted
from auricle.execution.choice import choose_executor
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.experiment.layers import varied
from auricle.models import Auto
from auricle.reporting.tracking import Tracker, UnfinishedSweep
from auricle.search.ensemble import Ensembler, View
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
    ensemble: bool = False,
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
    With `ensemble`, or with `model="auto"`, it ends with an ensemble and not with one winner.
    """
    request = Request.read(locals())
    search, survey = _prepare(request)
    experiment, folds = search.experiment, search.split
    blocks = controls.plan_calibration(experiment, folds)
    tracker, unfinished = Tracker(request.workspace, experiment.tracking), _unfinished(search)
    with tracker.following():
        with _in_background(partial(tracker.add_trial, unfinished)) as add_trial:
            selection = _select(search, survey.views, add_trial)
        selection = replace(selection, notes=(*survey.notes, *_on_unprepared(selection.record["trials"])))
        winner, inner = selection.experiment, selection.inner_fits(blocks) if blocks else []
        fitted = controls.calibrated_by(inner, winner, selection.fitted, blocks)
        # Where each fold has features of its own, no one probe has the same.
        shares_features = selection.record["winner"] is not None or not search.space.first_inputs()
        further = controls.Controls(
            alone=controls.fit_covariates_alone(selection.fitter, winner, folds, blocks),
            permutation=_permute(search, survey.views, selection),
            probe=controls.fit_probe(selection.fitter, winner, fitted) if shares_features else None,
        )
        run = storing.score("sweep", winner, fitted, folds, further, request.workspace, selection)
    tracker.publish(run, sweep=unfinished)
    return SweepResult(run, search.fitter.log)


def _prepare(request: Request) -> tuple[Search, automatic.Survey]:
    """The search with its first trial's features, and for auto, with the views that there was time to extract."""
    started, given, survey = monotonic(), request.resolve_single("sweep"), automatic.Survey([], [])
    space = load_space(given, _fixed(request))
    if isinstance(given.model, Auto):
        corpus = stages.load(request, given)
        given, survey = automatic.with_default_encoders(given, corpus)
        first, space = given, load_space(given, _fixed(request))
    else:
        first = varied(given, inputs) if (inputs := space.first_inputs()) else given
        corpus = stages.load(request, first)
    goal = _goal(first, corpus)
    corpus = _with_one_target(corpus, goal) if space.models else corpus
    first = stages.settle(first, corpus)
    executor = choose_executor(first.compute, request.workspace)
    dataset = stages.dataset_for_fits(corpus, first, executor)
    folds, fitter = stages.split(dataset, first), Fitter(dataset, executor)
    candidates, seconds = LazyCandidates(given, first, fitter, folds), first.search.time or math.inf
    if isinstance(first.model, Auto):
        automatic.find_views(survey, first.model.use, candidates, started + automatic.EXTRACTING_SHARE * seconds)
    space = _without_idle(space, first, dataset)
    return Search(first, space, goal, fitter, folds, candidates, started + seconds), survey


def _goal(experiment: Experiment, corpus: Corpus) -> Metric:
    goal = choose_metric(experiment.model.task(corpus.task), experiment.search.metric, experiment.metrics)
    if (point := experiment.scoring.point) and goal.name in OF_VERDICTS:
        raise UserError(
            f"The threshold for {point} is set after the search, so a search for {goal.name} wouldn't see it. "
            "Search for roc_auc, which holds for every threshold."
        )
    return goal


def _with_one_target(corpus: Corpus, goal: Metric) -> Corpus:
    """Some models learn classes and a rating together, and others can't. To be compared, all learn the goal's."""
    classes = corpus.task.keep(coarse=True)
    is_of_classes = classes.classes and goal.applies_to(classes)
    return replace(corpus, task=classes if is_of_classes else corpus.task.keep(classes=False, rating=True))


def _select(search: Search, views: list[View], on_trial: Callable[[Tree], object]) -> Selection:
    return (Ensembler(search, views) if search.experiment.ends_with_ensemble else search).select(on_trial)


def _on_unprepared(trials: list[Tree]) -> list[str]:
    """Trials that had no fit to fail would otherwise go unmentioned."""
    causes = [trial["error"] for trial in trials if trial["error"] and not trial["fits"]]
    if not causes:
        return []
    return [f"{len(causes)} trials failed before a whole fit. The first: {causes[0].splitlines()[-1]}"]


@contextmanager
def _in_background(write: Callable[[Tree], None]) -> Iterator[Callable[[Tree], object]]:
    """So that workers never wait for MLflow."""
    writer = ThreadPoolExecutor(1)
    try:
        yield lambda trial: writer.submit(write, trial)
        writer.shutdown()
    finally:
        writer.shutdown(cancel_futures=True)


def _permute(search: Search, views: list[View], selection: Selection) -> Tree | None:
    """The winner was chosen for the real labels, so each permutation gets a whole search of as many trials."""
    if not (count := search.experiment.scoring.permutations):
        return None
    trials = 1 + max((trial["number"] for trial in selection.record["trials"]), default=-1)
    budget = search.experiment.search.model_copy(update={"trials": trials, "time": None})
    experiment, outcomes = replace(search.experiment, search=budget), []
    space = search.space if trials else search.space.without(set(search.space.ranges))
    again = replace(search, experiment=experiment, space=space, deadline=math.inf, on_tune=False)
    views = views and views[: selection.record["ensemble"]["views"]]
    with console.progress("Searches of permutations", count) as advance:
        for number in range(count):
            fitter, split = replace(search.fitter, batch=number), permuted(search.split.splitter, number)
            winner = _select(replace(again, fitter=fitter, split=split), views, on_trial=lambda trial: None).fitted
            outcomes.append(Outcome.of(winner.predictions(search.level), search.metric))
            advance(1)
    real = Outcome.of(selection.fitted.predictions(search.level), search.metric)
    return permutation_test(real, outcomes, search.metric, search.level)


def _fixed(request: Request) -> frozenset[str]:
    """What the user has set stays set, unless they also gave a space that names it in the same file."""
    in_file = {} if request.states("search", "space") else flatten(request.source.settings)
    given = flatten(request.typed) | in_file
    has_one_model = str(given.get("model.name", "auto")).lower() != "auto"
    return frozenset({*given, *["model"] * has_one_model})


def _without_idle(space: Space, experiment: Experiment, dataset: Dataset) -> Space:
    if space.models or "model.modalities" in space.ranges:  # what is idle then depends on the trial
        return space
    idle = experiment.model.idle_settings(dataset.table.widths, dataset.corpus.task)
    return space.without({f"model.{setting}" for setting in idle})


def _unfinished(search: Search) -> UnfinishedSweep:
    name, settings = stages.run_start(search.experiment, "sweep"), search.experiment.search
    return UnfinishedSweep(name, fingerprint(name, search.key(), settings.trials, settings.time), search.metric.name)
