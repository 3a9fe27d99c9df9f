"""Scoring one configuration, or a file's variants, over folds and seeds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from auricle import console
from auricle.api import controls, stages, storing
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import RunResult, VariantsResult
from auricle.corpus.corpus import Corpus
from auricle.corpus.loading import load_corpus
from auricle.errors import UserError
from auricle.execution.choice import choose_executor
from auricle.execution.fitter import FitLog, Fitter
from auricle.experiment.config import Experiment
from auricle.models.baselines.classical import Columns
from auricle.reporting.tables import metric_columns, table_cells
from auricle.storage.workspace import Workspace
from auricle.training.spec import Loss


@command
def evaluate(
    source: Input,
    *,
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
) -> RunResult:
    """Train every fold and seed that has no record yet, and score the pooled held-out predictions.

    `source` is a DataFrame, or the path of a label table, a folder or an experiment file. `model` is a name, a
    scikit-learn estimator, a PyTorch Geometric module or a `ModelConfig`. `set` takes any setting by its dotted key.
    """
    request = Request.read(locals())
    if request.source.variants:
        return _evaluate_variants(request)
    experiment = request.resolve()
    corpus = stages.load(request, experiment)
    return _evaluate(stages.settle(experiment, corpus), corpus, request.workspace, FitLog())


def _evaluate(experiment: Experiment, corpus: Corpus, workspace: Workspace, log: FitLog) -> RunResult:
    if experiment.protocol.name == "nested":
        raise UserError("The nested protocol searches inside each fold. Use `auricle sweep`, or --protocol kfold.")
    executor = choose_executor(experiment.compute, workspace)
    dataset = stages.dataset_for_fits(corpus, experiment, executor)
    folds, fitter = stages.split(dataset, experiment), Fitter(dataset, executor, log=log)
    blocks = controls.plan_calibration(experiment, folds)
    fitted = stages.fit(fitter, experiment, folds)
    if isinstance(experiment.model, Columns):
        fitted = controls.fit_columns(fitter, experiment, folds, fitted, blocks)
    else:
        fitted = controls.calibrate(fitter, experiment, fitted, blocks)
    alone = controls.fit_covariates_alone(fitter, experiment, folds, blocks)
    permutation = controls.permute(fitter, experiment, folds, fitted)
    run = storing.score("evaluate", experiment, fitted, folds, controls.Controls(alone, permutation), workspace)
    stages.publish(run, experiment)
    return RunResult(run, log)


def _evaluate_variants(request: Request) -> VariantsResult:
    """Every variant meets the same folds and seeds. A column with settings of its own adds a run to each."""
    source, total = request.source, FitLog()
    changes = {repr(column.set): column.set for column in source.columns} or {"{}": {}}
    settled = _settle_variants(request, changes)  # so that missing weights are found before the first variant trains
    results: dict[tuple[str, str], RunResult] = {}
    for variant in source.variants:
        console.say(variant.name)
        for change in changes:
            results[variant.name, change] = _evaluate(
                *settled[variant.name, change], request.workspace, log := FitLog()
            )
            total.add(log)
    records = [result.stored.record for result in results.values()]
    if len({(record["data"]["recordings"], repr(record["left_out"])) for record in records}) > 1:
        raise UserError(
            "The variants left out different recordings, so their folds differ. Remove those from the table."
        )
    columns, rows, variants = source.columns or metric_columns(records), [], {}
    for variant in source.variants:
        own, cells = [results[variant.name, repr(column.set)] for column in columns], dict[str, Any]()
        for column, result in zip(columns, own):
            cells |= table_cells(column, result.stored.record)
        rows.append({"name": variant.name, "runs": list(dict.fromkeys(result.name for result in own)), "cells": cells})
        variants[variant.name] = own[0]
    notes = list(dict.fromkeys(note for record in records for note in record["notes"]))
    levels = list(dict.fromkeys(column.level or record["level"] for column in columns for record in records))
    return VariantsResult(source.title, rows, levels, notes, variants, total)


def _settle_variants(
    request: Request, changes: dict[str, dict[str, Any]]
) -> dict[tuple[str, str], tuple[Experiment, Corpus]]:
    corpora: dict[str, Corpus] = {}
    settled = {}
    for variant in request.source.variants:
        for key, change in changes.items():
            experiment = request.resolve({"name": _slug(variant.name)}, variant.set, change)
            spread = stages.spread_for(request, experiment)
            if (data := repr(experiment.data)) not in corpora:
                listed = load_corpus(experiment.data, request.frames, spread)
                corpora[data] = stages.in_canonical_order(listed.hashed(listed.recordings, spread))
            corpus = stages.hashed(stages.for_experiment(corpora[data], experiment), experiment, spread)
            settled[variant.name, key] = stages.settle(experiment, corpus), corpus
    return settled


def _slug(name: str) -> str:
    return "-".join(re.findall(r"\w+", name.lower()))[:60] or "variant"
