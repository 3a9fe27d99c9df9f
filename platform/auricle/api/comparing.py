"""Paired comparison of runs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from auricle.api.request import Location, command
from auricle.api.results import Comparison
from auricle.api.run_results import RunName, find_runs
from auricle.errors import UserError, listing
from auricle.evaluation.built_in_metrics import SCREENING, metric_names
from auricle.evaluation.comparison import difference, luck_of
from auricle.evaluation.config import Level, Scoring
from auricle.evaluation.frames import first_pass
from auricle.evaluation.intervals import ALPHA
from auricle.evaluation.metrics import Metric, MetricFunction, adopt_metric, choose_metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.record import unit_of
from auricle.evaluation.resampling import count_units
from auricle.evaluation.runs import Run
from auricle.evaluation.statistics import Estimate, estimates, holm
from auricle.plugins import load_plugins
from auricle.settings import Tree

# For each level, finest first: what puts the rows of two runs in one order.
_ORDER = {"chunk": ["clip", "subject", "chunk_start"], "recording": ["clip", "subject"], "subject": ["subject"]}


@command
def compare(
    runs: Sequence[RunName],
    *,
    metric: str | Metric | MetricFunction | None = None,
    level: str | None = None,
    workspace: Location | None = None,
    plugin: Location | Sequence[Location] = (),
) -> Comparison:
    """Each pair's difference, with its 95% interval and a p-value corrected by Holm's method.

    The `level` is that of the runs, or the coarsest of theirs.
    """
    load_plugins(plugin)
    chosen = None if level is None else Scoring.parse({"level": level}, "").level
    return compare_runs(find_runs(runs, workspace), None if metric is None else adopt_metric(metric), chosen)


def compare_runs(runs: list[Run], metric_name: str | None = None, level: Level | None = None) -> Comparison:
    if len(runs) < 2:
        raise UserError("A comparison needs at least two runs. `auricle workspace show` lists them.")
    metric, level = _shared_metric(runs, metric_name), level or max((run.level for run in runs), key=list(_ORDER).index)
    aligned = dict(zip((run.name for run in runs), _aligned(runs, level)))
    scores = {run.name: _score(run, aligned[run.name], metric, level) for run in runs}
    pairs = [_pair(first, second, aligned, metric, level) for first, second in combinations(runs, 2)]
    for pair, p_value in zip(pairs, holm([pair["p_uncorrected"] for pair in pairs])):
        pair |= {"p_value": p_value, "significant": p_value < ALPHA}
    unit = unit_of(runs[0].record)
    units, notes = count_units(aligned[runs[0].name]), [note for run in runs for note in run.record["notes"]]
    if any(pair["low"] is None for pair in pairs):
        notes.append(f"No honest interval or test exists for a difference on {units} {unit}{'s' * (units > 1)}.")
    return Comparison(
        metric=metric.name,
        level=level,
        paired_by=unit,
        units=units,
        runs=scores,
        comparisons=pairs,
        notes=list(dict.fromkeys(notes)),
    )


def _shared_metric(runs: list[Run], name: str | None) -> Metric:
    shared = [one for one in metric_names(runs[0].task) if all(one in metric_names(run.task) for run in runs)]
    if not shared:
        raise UserError(
            "These runs predict different things, so they share no metric. Compare runs on the same labels."
        )
    for run in runs:  # each must have it
        metric = choose_metric(run.task, name or shared[0])
    if metric.name in SCREENING and len(positives := {run.task.positive for run in runs}) > 1:
        raise UserError(f"These runs screen for {listing(positives)}. Evaluate them with the same --positive.")
    return metric


def _score(run: Run, predictions: Predictions, metric: Metric, level: Level) -> Estimate:
    """A user's metric is computed anew, since its code may have changed. A sweep's correction can't be."""
    if metric.function is None:
        return run.honest_levels[level][metric.name]
    plain = metric.values(predictions, strict=True).mean()
    if "uncorrected" not in run.record:
        return estimates(predictions, own=[metric])[metric.name]
    stored = run.record["levels"][level].get(metric.name, {}).get("mean")
    if stored is None or not np.isclose(stored, plain):
        raise UserError(
            f"The sweep {run.name} has no score for this {metric.name} that allows for its search. "
            "Repeat the sweep with this metric after the one that it searched for; no fit trains again."
        )
    return run.honest_levels[level][metric.name]


def _pair(first: Run, second: Run, aligned: dict[str, Predictions], metric: Metric, level: Level) -> Tree:
    lucks = luck_of(first.record, level, metric.name), luck_of(second.record, level, metric.name)
    found = difference(aligned[first.name], aligned[second.name], metric, lucks)
    return {"first": first.name, "second": second.name, **found, "p_uncorrected": found["p_value"]}


def _aligned(runs: list[Run], level: Level) -> list[Predictions]:
    """Each run's predictions in an order of content, once it is known to match the first."""
    recordings = [run.read_rows("recordings") for run in runs]
    for run, table in zip(runs[1:], recordings[1:]):
        if how := _mismatch(runs[0], run, recordings[0], table):
            raise UserError(
                f"{runs[0].name} and {run.name} can't be paired: {how}. Evaluate both on one table and protocol."
            )
    for run in runs:
        if f"{level}s" not in run.stored_tables or level not in run.honest_levels:
            cause = "An earlier release scored it; repeat its command." if level in run.record["levels"] else ""
            raise UserError(
                f"{run.name} can't be compared by {level}. {cause or 'That needs subjects with one label each.'}"
            )
    tables = recordings if level == "recording" else [run.read_rows(f"{level}s") for run in runs]
    orders = [first_pass(table)[_ORDER[level]].sort_values(_ORDER[level]) for table in tables]
    if level == "chunk" and len({tuple(order["chunk_start"]) for order in orders}) > 1:
        raise UserError("These runs cut the recordings into different chunks. Compare them with --level recording.")
    found = [run.read_predictions(f"{level}s").take(order.index.to_numpy()) for run, order in zip(runs, orders)]
    return [replace(one, units=pd.factorize(found[0].units)[0]) for one in found]


def _mismatch(reference: Run, run: Run, *tables: pd.DataFrame) -> str | None:
    order = ["repeat", "clip", "subject", "fold"]
    theirs, ours = (table.assign(repeat=table.get("repeat", 0)).sort_values(order) for table in tables)
    if (repeats := reference.record["data"]["repeats"]) != run.record["data"]["repeats"]:
        return f"they have different folds ({repeats} and {run.record['data']['repeats']} repeats)"
    if list(theirs["clip"]) != list(ours["clip"]):
        counts, common = (len(theirs) // repeats, len(ours) // repeats), len(set(theirs["clip"]) & set(ours["clip"]))
        return f"they were tested on different data ({counts[0]} and {counts[1]} recordings, {common} in common)"
    if list(theirs["subject"].fillna("")) != list(ours["subject"].fillna("")):
        return "they have different subjects"
    for column, used in (("label", "classes"), ("rating", "rating")):
        both = getattr(reference.task, used) and getattr(run.task, used)
        if both and _as_lists(theirs[column]) != _as_lists(ours[column]):
            return f"they have different {column}s"
    if not np.array_equal(*(frame["fold"].factorize()[0] for frame in (theirs, ours))):
        return f"they have different folds ({theirs['fold'].nunique()} and {ours['fold'].nunique()} of them)"
    if reference.record["data"]["content"] != run.record["data"]["content"]:
        return "they were trained on different data"
    return None


def _as_lists(cells: pd.Series) -> list[object]:
    """With several labels a clip, a cell is an array."""
    return [np.asarray(cell).tolist() for cell in cells]
