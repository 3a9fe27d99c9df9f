"""Training one model to keep."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from auricle import console
from auricle.errors import UserError
from auricle.evaluation.runner import Runner
from auricle.models.baselines.classical import Classical
from auricle.settings import Tree, fingerprint
from auricle.training.config import Outcome
from auricle.training.distributed import Assignment, train_distributed
from auricle.training.saved import save_model
from auricle.workflows.evaluating import scored_run
from auricle.workflows.session import Options, Request


def train(source: str | Path, **options: Unpack[Options]) -> Tree:
    """Train one model with Ray Train, save it, and score it on the given test split or one held-out fold."""
    request = Request.read(source, options)
    session = request.single("train")
    given = session.given
    if isinstance(given.model, Classical):
        raise UserError(
            f"{given.model.name} can only be stored as a pickle, which runs code. Evaluate it, or train a network."
        )
    # One subject is too few to judge a model by, so unless LOSO was asked for, a fifth are held out.
    implied_loso = given.protocol.name == "loso" and not any(
        "name" in layer.get("protocol", {}) for layer in (*request.below, request.typed)
    )
    protocol = given.protocol.model_copy(update={"name": "kfold"}) if implied_loso else given.protocol
    session.given = replace(
        given, protocol=protocol, compute=given.compute.model_copy(update={"workers": given.compute.workers or 1})
    )
    cells, runner, workspace = [(session.folds[0], 0)], session.runner, session.workspace
    recipe = runner.recipe(given.model, given.training)
    (fit,), records = runner.fits(recipe, cells), runner.records(recipe)
    key = fingerprint(fit.key, given.training.checkpoint, recipe.task.classes, recipe.task.coarse)
    folder = f"models/{given.name or given.model.name}-{key[:8]}"

    def deliver(outcome: Outcome, weights: bytes) -> None:
        records.write([outcome])
        if not outcome.error:
            save_model(workspace, folder, recipe, weights)

    if not (workspace.exists(f"{folder}/config.json") and records.read({fit.key})):
        work = runner.work(recipe)
        _with_progress(Assignment(recipe, fit, work.targets, work.features, workspace, deliver), runner)
        runner.tally.trained.add(fit.key)
    run = scored_run(session, "train", cells, runner.run(recipe, cells))
    return session.conclude(run) | {"model": workspace.path(folder)}


def _with_progress(job: Assignment, runner: Runner) -> None:
    cluster, stop = runner.cluster, threading.Event()
    with console.progress("Epochs", job.recipe.training.epochs) as advance:

        def watch() -> None:
            shown = 0
            while not stop.wait(1):
                with suppress(OSError):  # the checkpoint goes when training ends
                    advance(step := max(0, job.epochs_saved() - shown))
                    shown += step
            advance(job.recipe.training.epochs - shown)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            train_distributed(job, cluster)
        finally:
            stop.set()
            watcher.join()
