"""Scoring one configuration, or a file's variants, over folds and seeds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from auricle import console
from auricle.api import controls, stages, storing
from auricle.api.request import Input, Location, Metrics, Request, command
from auricle.api.run_results import RunResult, VariantsResult
from auricle.corpus.corpus import Corpus
from auricle.corpus.loading import load_corpus
from auricle.errors import UserError
from auricle.evaluation.calibration import Block
from auricle.evaluation.splits import Split
from auricle.execution.choice import choose_executor
from auricle.execution.executor import Executor
from auricle.execution.fitter import FitLog, Fitter, Wanted, run_together
from auricle.experiment.config import Experiment
from auricle.models.baselines.classical import Columns
from auricle.reporting.tables import metric_columns, table_cells
from auricle.search.variants import best_variant
from auricle.storage.workspace import Workspace
from auricle.training.spec import Loss

VariantKey = tuple[str, str]  # a variant's name, and a column's changes to it
GROUP_BYTES = 500 << 20
INDEX_BYTES, SCORE_BYTES = 1000, 8  # for each chunk, and for each of its scores at both checkpoints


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
    experiment = stages.refusing_auto(request.resolve())
    corpus = stages.load(request, experiment)
    executor = choose_executor(experiment.compute, request.workspace)
    return _evaluate(_prepare(stages.settle(experiment, corpus), corpus, executor))


class _Prepared(NamedTuple):
    """An experiment with its features and folds."""

    experiment: Experiment
    fitter: Fitter
    folds: Split
    blocks: list[Block]

    @property
    def wanted(self) -> Wanted:
        return stages.wanted(self.fitter, self.experiment, self.folds)


def _prepare(experiment: Experiment, corpus: Corpus, executor: Executor) -> _Prepared:
    if experiment.protocol.name == "nested":
        raise UserError("The nested protocol searches inside each fold. Use `auricle sweep`, or --protocol kfold.")
    dataset = stages.dataset_for_fits(corpus, experiment, executor)
    folds = stages.split(dataset, experiment)
    return _Prepared(experiment, Fitter(dataset, executor), folds, controls.plan_calibration(experiment, folds))


def _evaluate(prepared: _Prepared) -> RunResult:
    experiment, fitter, folds, blocks = prepared
    workspace = fitter.executor.workspace
    fitted = stages.fit(fitter, experiment, folds)
    if isinstance(experiment.model, Columns):
        fitted = controls.fit_columns(fitter, experiment, folds, fitted, blocks)
    else:
        fitted = controls.calibrate(fitter, experiment, fitted, blocks)
    alone = controls.fit_covariates_alone(fitter, experiment, folds, blocks)
    permutation = controls.permute(fitter, experiment, folds, fitted)
    further = controls.Controls(alone, permutation, controls.fit_probe(fitter, experiment, fitted))
    run = storing.score("evaluate", experiment, fitted, folds, further, workspace)
    stages.publish(run, experiment)
    return RunResult(run, fitter.log)


def _evaluate_variants(request: Request) -> VariantsResult:
    """Every variant meets the same folds and seeds. A column with settings of its own adds a run to each."""
    source, total = request.source, FitLog()
    changes = {repr(column.set): column.set for column in source.columns} or {"{}": {}}
    settled = _settle_variants(request, changes)  # so that missing weights are found before the first variant trains
    results: dict[VariantKey, RunResult] = {}
    for group in _in_groups(settled, request.workspace):
        _train_side_by_side(list(group.values()))
        for (name, change), prepared in group.items():
            console.say(name)
            results[name, change] = _evaluate(prepared)
            total.add(prepared.fitter.log)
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
    best = best_variant({name: result.stored for name, result in variants.items()}, next(iter(settled.values()))[0])
    return VariantsResult(source.title, rows, levels, notes, variants, total, best)


def _in_groups(
    settled: dict[VariantKey, tuple[Experiment, Corpus]], workspace: Workspace
) -> Iterator[dict[VariantKey, _Prepared]]:
    """Variants that train together: those in a row that share their workers, while memory allows."""
    for compute, alike in groupby(settled.items(), lambda item: item[1][0].compute):
        executor, group, held = choose_executor(compute, workspace), dict[VariantKey, _Prepared](), 0
        for key, (experiment, corpus) in alike:
            group[key] = _prepare(experiment, corpus, executor)
            held += _bytes_held(group[key].wanted)
            if held > GROUP_BYTES or not executor.uses_ray:
                yield group
                group, held = {}, 0
        yield group


def _bytes_held(wanted: Wanted) -> int:
    dataset = wanted.fitter.dataset
    tested = sum(len(fold.test) for fold, _ in wanted.places) / len(dataset.corpus)
    return int(len(dataset.table.recording) * (INDEX_BYTES + tested * SCORE_BYTES * wanted.spec.task.outputs))


def _train_side_by_side(group: list[_Prepared]) -> None:
    if len(group) > 1:
        wanted = [prepared.wanted for prepared in group]
        with console.progress(f"Fits of {len(group)} variants", sum(len(one.places) for one in wanted)) as advance:
            run_together(wanted, advance)


def _settle_variants(
    request: Request, changes: dict[str, dict[str, Any]]
) -> dict[VariantKey, tuple[Experiment, Corpus]]:
    corpora: dict[str, Corpus] = {}
    settled = {}
    for variant in request.source.variants:
        for key, change in changes.items():
            experiment = stages.refusing_auto(request.resolve({"name": _slug(variant.name)}, variant.set, change))
            spread = stages.spread_for(request, experiment)
            if (data := repr(experiment.data)) not in corpora:
                listed = load_corpus(experiment.data, request.frames, spread)
                corpora[data] = stages.in_canonical_order(listed.hashed(listed.recordings, spread))
            corpus = stages.hashed(stages.for_experiment(corpora[data], experiment), experiment, spread)
            settled[variant.name, key] = stages.settle(experiment, corpus), corpus
    return settled


def _slug(name: str) -> str:
    return "-".join(re.findall(r"\w+", name.lower()))[:60] or "variant"
