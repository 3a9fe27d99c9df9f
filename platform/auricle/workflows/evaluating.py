"""Scoring one configuration, or a file's variants, over folds and seeds."""

import re
from pathlib import Path
from typing import Unpack

from auricle import console
from auricle.errors import UserError
from auricle.evaluation.runner import Cell, Tally, all_cells
from auricle.evaluation.runs import Run, content_key, score_fits
from auricle.reporting.tables import metric_columns, table_cells
from auricle.settings import Tree
from auricle.training.config import Outcome
from auricle.workflows.session import Options, Request, Session

DEFAULT_SEEDS = 3


def evaluate(source: str | Path, **options: Unpack[Options]) -> Tree:
    """Train every fold and seed that has no record yet, and score the pooled held-out predictions."""
    request = Request.read(source, options)
    if request.source.variants:
        return _table(request)
    return _evaluate(request.session())


def _evaluate(session: Session) -> Tree:
    if session.given.protocol.name == "nested":
        raise UserError("The nested protocol searches inside each fold. Use `auricle sweep`, or --protocol kfold.")
    cells = all_cells(session.folds, session.given.seeds or DEFAULT_SEEDS)
    recipe = session.runner.recipe(session.given.model, session.given.training)
    with console.progress("Fits", len(cells)) as advance:
        outcomes = session.runner.run(recipe, cells, advance)
    return session.conclude(scored_run(session, "evaluate", cells, outcomes))


def scored_run(session: Session, kind: str, cells: list[Cell], outcomes: list[Outcome]) -> Run:
    """The stored run of these fits, made if there is none."""
    dataset, experiment = session.runner.dataset, session.experiment
    content = content_key(dataset, outcomes, experiment.training.checkpoint, session.notes())
    name = session.run_name(kind, content)
    if session.workspace.exists(f"runs/{name}/run.json"):
        return Run.load(session.workspace, name)
    task = experiment.model.task(dataset.corpus.task)
    record, tables = score_fits(dataset, task, cells, outcomes, experiment.training.checkpoint)
    about = {"kind": kind, "content": content, "experiment": experiment.dump(), "notes": session.notes()}
    run = Run(session.workspace, name, about | record)
    run.save(tables)
    return run


def _table(request: Request) -> Tree:
    """Every variant meets the same folds and seeds."""
    source, tally = request.source, Tally()

    changes = {repr(column.set): column.set for column in source.columns} or {"{}": {}}
    sessions = {
        (variant.name, key): request.session({"name": _slug(variant.name)}, variant.set, change)
        for variant in source.variants
        for key, change in changes.items()
    }
    for waiting in sessions.values():
        _ = waiting.experiment  # missing weights are found before the first variant trains
    results, rows = {}, list[Tree]()
    for variant in source.variants:
        console.say(variant.name)
        for key in changes:
            results[variant.name, key] = _evaluate(current := sessions.pop((variant.name, key)))
            tally.add(current.runner.tally)
    if len({(result["data"]["recordings"], repr(result["left_out"])) for result in results.values()}) > 1:
        raise UserError(
            "The variants left out different recordings, so their folds differ. Remove those from the table."
        )
    columns = source.columns or metric_columns(list(results.values()))
    for variant in source.variants:
        own = [(column, results[variant.name, repr(column.set)]) for column in columns]
        cells = {name: cell for column, result in own for name, cell in table_cells(column, result).items()}
        rows.append({"name": variant.name, "runs": list(dict.fromkeys(r["run"] for _, r in own)), "cells": cells})
    notes = list(dict.fromkeys(note for result in results.values() for note in result["notes"]))
    return {
        "title": source.title,
        "columns": list(rows[0]["cells"]),
        "rows": rows,
        "notes": notes,
        "fits": tally.counts(),
    }


def _slug(name: str) -> str:
    return "-".join(re.findall(r"\w+", name.lower()))[:60] or "variant"
