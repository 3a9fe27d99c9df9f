"""Paired comparison of runs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from auricle.cluster.storage import Workspace
from auricle.errors import UserError
from auricle.evaluation.metrics import choose_metric, metric_names
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.runs import Run
from auricle.evaluation.statistics import ALPHA, count_units, holm, number, paired_difference
from auricle.settings import Tree


def compare(runs: Sequence[str], *, metric: str | None = None, workspace: str | Path | None = None) -> Tree:
    """Each pair's difference, with its 95% interval and a p-value corrected by Holm's method."""
    place = Workspace.open(workspace, create=False)
    loaded = [Run.load(place, name) for name in runs]
    if len(loaded) < 2:
        raise UserError("A comparison needs at least two runs. `auricle workspace show` lists them.")
    shared = [name for name in metric_names(loaded[0].task) if all(name in metric_names(run.task) for run in loaded)]
    if not shared:
        raise UserError(
            "These runs predict different things, so they share no metric. Compare runs on the same labels."
        )
    for run in loaded:
        metric = choose_metric(run.task, metric or shared[0])
    assert metric
    aligned = {run.name: _aligned(loaded[0], run) for run in loaded}
    pairs: list[Tree] = []
    for first, second in combinations(loaded, 2):
        gap = paired_difference(aligned[first.name], aligned[second.name], metric)
        gap = replace(gap, mean=gap.mean - _optimism(first, metric) + _optimism(second, metric))
        bounds = {"low": number(gap.bound(ALPHA / 2)), "high": number(gap.bound(1 - ALPHA / 2))}
        pairs.append(
            {
                "first": first.name,
                "second": second.name,
                "difference": number(gap.mean),
                **bounds,
                "p_uncorrected": gap.p_value,
            }
        )
    for pair, p_value in zip(pairs, holm([pair["p_uncorrected"] for pair in pairs])):
        pair |= {"p_value": p_value, "significant": p_value < ALPHA}
    return {
        "metric": metric,
        "paired_by": "recording" if loaded[0].record["data"]["subjects"] is None else "subject",
        "units": count_units(aligned[loaded[0].name]),
        "runs": {run.name: run.metrics[metric] for run in loaded},
        "comparisons": pairs,
        "notes": list(dict.fromkeys(note for run in loaded for note in run.record["notes"])),
    }


def _optimism(run: Run, metric: str) -> float:
    """A sweep's predictions are its winner's, and still hold the luck that its headline is corrected for."""
    return float(run.record.get("uncorrected", run.metrics)[metric]["mean"] - run.metrics[metric]["mean"])


def _aligned(reference: Run, run: Run) -> Predictions:
    """The run's predictions in an order of content, once it is known to match the reference."""

    def refuse(how: str) -> UserError:
        return UserError(
            f"{reference.name} and {run.name} can't be paired: {how}. Evaluate both on one table and protocol."
        )

    theirs, ours = (
        one.table("predictions").query("seed == 0").sort_values(["clip", "subject", "fold"]) for one in (reference, run)
    )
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
    order, own = ours.index.to_numpy(), run.predictions
    return Predictions(own.task, own.targets[order], own.scores[:, order], pd.factorize(own.units[order])[0], order)
