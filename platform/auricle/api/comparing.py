"""Paired comparison of runs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from auricle.api.request import Location, command
from auricle.api.results import Comparison
from auricle.api.run_results import RunName, find_runs
from auricle.errors import UserError
from auricle.evaluation.built_in_metrics import metric_names
from auricle.evaluation.metrics import Metric, MetricFunction, adopt_metric, choose_metric
from auricle.evaluation.predictions import Predictions, from_frame
from auricle.evaluation.runs import Run
from auricle.evaluation.statistics import ALPHA, Estimate, count_units, estimates, holm, number, paired_difference
from auricle.plugins import load_plugins
from auricle.settings import Tree


@command
def compare(
    runs: Sequence[RunName],
    *,
    metric: str | Metric | MetricFunction | None = None,
    workspace: Location | None = None,
    plugin: Location | Sequence[Location] = (),
) -> Comparison:
    """Each pair's difference, with its 95% interval and a p-value corrected by Holm's method."""
    load_plugins(plugin)
    return compare_runs(find_runs(runs, workspace), None if metric is None else adopt_metric(metric))


def compare_runs(runs: list[Run], metric_name: str | None = None) -> Comparison:
    if len(runs) < 2:
        raise UserError("A comparison needs at least two runs. `auricle workspace show` lists them.")
    metric = _shared_metric(runs, metric_name)
    aligned = {run.name: _aligned(runs[0], run) for run in runs}
    scores = {run.name: _score(run, aligned[run.name], metric) for run in runs}
    pairs = [_pair(first, second, aligned, metric) for first, second in combinations(runs, 2)]
    for pair, p_value in zip(pairs, holm([pair["p_uncorrected"] for pair in pairs])):
        pair |= {"p_value": p_value, "significant": p_value < ALPHA}
    return Comparison(
        metric=metric.name,
        paired_by="recording" if runs[0].record["data"]["subjects"] is None else "subject",
        units=count_units(aligned[runs[0].name]),
        runs=scores,
        comparisons=pairs,
        notes=list(dict.fromkeys(note for run in runs for note in run.record["notes"])),
    )


def _shared_metric(runs: list[Run], name: str | None) -> Metric:
    shared = [one for one in metric_names(runs[0].task) if all(one in metric_names(run.task) for run in runs)]
    if not shared:
        raise UserError(
            "These runs predict different things, so they share no metric. Compare runs on the same labels."
        )
    for run in runs:  # each must have it
        metric = choose_metric(run.task, name or shared[0])
    return metric


def _score(run: Run, predictions: Predictions, metric: Metric) -> Estimate:
    """A user's metric is computed anew, since its code may have changed. A sweep's correction can't be."""
    if metric.function is None:
        return run.metrics[metric.name]
    found = estimates(predictions, own=[metric])[metric.name]
    plain = metric.values(predictions, strict=True).mean()
    if "uncorrected" not in run.record:
        return found
    stored = run.record["uncorrected"].get(metric.name, {}).get("mean")
    if stored is None or not np.isclose(stored, plain):
        raise UserError(
            f"The sweep {run.name} has no score for this {metric.name} that allows for its search. "
            "Repeat the sweep with this metric after the one that it searched for; no fit trains again."
        )
    return run.metrics[metric.name]


def _pair(first: Run, second: Run, aligned: dict[str, Predictions], metric: Metric) -> Tree:
    gap = paired_difference(aligned[first.name], aligned[second.name], metric)
    gap = replace(gap, mean=gap.mean - _optimism(first, metric.name) + _optimism(second, metric.name))
    return {
        "first": first.name,
        "second": second.name,
        "difference": number(gap.mean),
        "low": number(gap.bound(ALPHA / 2)),
        "high": number(gap.bound(1 - ALPHA / 2)),
        "p_uncorrected": gap.p_value,
    }


def _optimism(run: Run, metric: str) -> float:
    """A sweep's predictions are its winner's, and still hold the luck that its headline is corrected for."""
    if "uncorrected" not in run.record:
        return 0.0
    return (run.record["uncorrected"][metric]["mean"] or 0.0) - (run.metrics[metric]["mean"] or 0.0)


def _aligned(reference: Run, run: Run) -> Predictions:
    """The run's predictions in an order of content, once it is known to match the reference."""

    def refuse(how: str) -> UserError:
        return UserError(
            f"{reference.name} and {run.name} can't be paired: {how}. Evaluate both on one table and protocol."
        )

    tables = [one.read_table("predictions") for one in (reference, run)]
    theirs, ours = (table.query("seed == 0").sort_values(["clip", "subject", "fold"]) for table in tables)
    if list(theirs["clip"]) != list(ours["clip"]):
        common = len(set(theirs["clip"]) & set(ours["clip"]))
        raise refuse(
            f"they were tested on different data ({len(theirs)} and {len(ours)} recordings, {common} in common)"
        )
    if list(theirs["subject"].fillna("")) != list(ours["subject"].fillna("")):
        raise refuse("they have different subjects")
    for column, used in (("label", "classes"), ("rating", "rating")):
        both = getattr(reference.task, used) and getattr(run.task, used)
        if both and list(map(str, theirs[column])) != list(map(str, ours[column])):
            raise refuse(f"they have different {column}s")
    if not np.array_equal(*(frame["fold"].factorize()[0] for frame in (theirs, ours))):
        raise refuse(f"they have different folds ({theirs['fold'].nunique()} and {ours['fold'].nunique()} of them)")
    if reference.record["data"]["content"] != run.record["data"]["content"]:
        raise refuse("they were trained on different data")
    own = from_frame(tables[1], run.task).take(ours.index.to_numpy())
    return replace(own, units=pd.factorize(own.units)[0])
