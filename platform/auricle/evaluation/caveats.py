"""What a run's own scores oblige it to say."""

import numpy as np

from auricle.errors import listing
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.record import RunRecord, unit_of
from auricle.evaluation.resampling import count_units

MOST_NAMED = 3


def of(record: RunRecord, fitted: Fitted) -> list[str]:
    unit = unit_of(record)
    return [
        *_on_intervals(record, fitted, unit),
        *_on_screening(fitted, unit),
        *_on_confounds(record),
        *_on_epochs(record, fitted),
    ]


def _on_intervals(record: RunRecord, fitted: Fitted, unit: str) -> list[str]:
    predictions = fitted.uncalibrated("recording")
    count = count_units(predictions)
    lacking = [name for name, found in record["metrics"].items() if found["mean"] is not None and found["low"] is None]
    if lacking:
        tested = f"{count} tested {unit}{'s' * (count > 1)}"
        return [f"No honest interval exists for {listing(lacking)} on {tested}, so none is given."]
    members = [len(np.unique(predictions.units[column])) for column in predictions.truth.T]
    if alone := [name for name, units in zip(fitted.task.classes, members) if units == 1]:
        return [f"One {unit} each is tested of the classes {listing(alone)}, so no useful interval exists for them."]
    return []


def _on_screening(fitted: Fitted, unit: str) -> list[str]:
    if fitted.task.positive is None:
        return []
    if not fitted.inner:
        return [f"Too few {unit}s are left to calibrate on, so the Brier score is that of the model's own scores."]
    if fitted.point is None:
        return []
    counts = []
    for _, inner in fitted.inner:
        predictions = inner.uncalibrated("recording")
        wanted = predictions.truth[:, fitted.task.positive_column] == (fitted.point.measure == "sensitivity")
        counts.append(len(np.unique(predictions.units[wanted])))
    if (fewest := min(counts)) / (fewest + 1) >= fitted.point.target:
        return []
    kind = "positive" if fitted.point.measure == "sensitivity" else "negative"
    return [f"A threshold rests on only {fewest} {kind} {unit}s, which is too few to be sure of {fitted.point}."]


def _on_confounds(record: RunRecord) -> list[str]:
    if not (suspects := [found for found in record["confounds"] if found["suspect"]]):
        return []
    scores = listing((f"{found['column']} alone scores {found['score']:.3f}" for found in suspects), MOST_NAMED)
    metric = suspects[0]["metric"].replace("_", " ")
    return [f"The model may have learnt a confound. In {metric} on the same folds, {scores}."]


def _on_epochs(record: RunRecord, fitted: Fitted) -> list[str]:
    training = record["experiment"]["training"]
    solved = sum(result.curves.shape[1] == 1 for result in fitted.results)
    may_stop_anyway = 1 in (training["epochs"], training["stop_after"], training["patience"])
    if may_stop_anyway or not (solved and training["from_probe"]):
        return []
    return [
        f"In {solved} of {len(fitted.results)} fits the probe got every validation row right, so the network stopped "
        "after one epoch. To train it without the probe, set training.from_probe=false."
    ]
