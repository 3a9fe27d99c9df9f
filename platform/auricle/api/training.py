"""Training one model to keep."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from auricle import console
from auricle.api import controls, stages, storing
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import TrainResult
from auricle.errors import StorageError, UserError
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import FoldSeed
from auricle.execution.choice import choose_executor
from auricle.execution.fitter import Fitter
from auricle.experiment.config import Experiment
from auricle.inference.saved import ModelKeeper
from auricle.storage.checkpoints import saved_epochs
from auricle.training.learners import fit_code, learner_of
from auricle.training.spec import Loss


@command
def train(
    source: Input,
    *,
    level: str | None = None,
    positive: str | int | None = None,
    by: str | Sequence[str] | None = None,
    metric: Metrics | None = None,
    loss: str | Loss | None = None,
    workers: int | None = None,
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
) -> TrainResult:
    """Train one model with Ray Train, save it, and score it on the given test split or one held-out fold."""
    request = Request.read(locals())
    experiment = _for_one_model(stages.refusing_auto(request.resolve_single("train")))
    corpus = stages.load(request, experiment)
    # One subject is too few to judge a model by, so unless LOSO was asked for, a fifth are held out.
    if experiment.protocol.name is None and experiment.protocol.resolved(corpus) == "loso":
        experiment = experiment.with_protocol("kfold")
    if not request.states("protocol", "even_classes"):  # a model that is kept should learn from every subject
        experiment = replace(experiment, protocol=experiment.protocol.model_copy(update={"even_classes": False}))
    experiment = stages.settle(experiment, corpus)
    executor = choose_executor(experiment.compute, request.workspace)
    dataset = stages.dataset_for_fits(corpus, experiment, executor)
    folds = stages.split(dataset, experiment)
    blocks = controls.plan_calibration(experiment, folds, folds.folds[:1])
    keeper = ModelKeeper(request.workspace, experiment.name or experiment.model.name, fit_code(experiment.model))
    fitter = Fitter(dataset, executor, keeper)
    fitted = _fit_showing_epochs(fitter, experiment, FoldSeed(folds.folds[0], 0))
    as_tasks = choose_executor(experiment.compute.model_copy(update={"workers": None}), request.workspace)
    fitted = controls.calibrate(Fitter(dataset, as_tasks, log=fitter.log), experiment, fitted, blocks)
    further = controls.Controls(probe=controls.fit_probe(Fitter(dataset, as_tasks), experiment, fitted))
    run = storing.score("train", experiment, fitted, folds, further, request.workspace)
    stages.publish(run, experiment)
    return TrainResult(run, fitter.log, request.workspace.path(str(fitted.results[0].model)))


def _for_one_model(experiment: Experiment) -> Experiment:
    if not learner_of(experiment.model).saves:
        raise UserError(
            f"{experiment.model.name} can only be stored as a pickle, which runs code. "
            "Evaluate it, or train the probe or a network."
        )
    unsaved = {"covariates": experiment.covariates, **experiment.scoring.dump()}
    for name in ("covariates", "operating_point", "permutations"):
        if unsaved[name]:
            raise UserError(f"The setting {name} is for `evaluate` and `sweep`; a saved model has none. Remove it.")
    return replace(
        experiment, compute=experiment.compute.model_copy(update={"workers": experiment.compute.workers or 1})
    )


def _fit_showing_epochs(fitter: Fitter, experiment: Experiment, place: FoldSeed) -> Fitted:
    """The fit may be on another machine, so its progress is read from its checkpoints."""
    spec, stop, shown = experiment.fit_spec(fitter.dataset), threading.Event(), 0
    if not learner_of(spec.model).by_gradient:
        return fitter.fit(spec, [place])
    (key,) = fitter.keys(spec, [place])

    def watch() -> None:
        nonlocal shown
        while not stop.wait(1):
            with suppress(StorageError, UserError):
                saved = max([shown, *saved_epochs(fitter.executor.workspace, key).values()])
                advance(saved - shown)
                shown = saved

    with console.progress("Epochs", spec.training.epochs) as advance:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            fitted = fitter.fit(spec, [place])
        finally:
            stop.set()
            watcher.join()
        advance(spec.training.epochs - shown)
    return fitted
