"""Picking the best of an experiment file's variants is a search too, and gets the same correction."""

from dataclasses import replace

import numpy as np

from auricle.evaluation.metrics import choose_metric
from auricle.evaluation.predictions import Predictions
from auricle.evaluation.runs import Run
from auricle.experiment.config import Experiment
from auricle.search.correction import Contest
from auricle.settings import Tree


def best_variant(runs: dict[str, Run], first: Experiment) -> Tree | None:
    """By the first variant's headline metric, among those that have it at its level. `first` has its settings."""
    lead = next(iter(runs.values()))
    metric = choose_metric(lead.task, first.search.metric, first.metrics)
    scores = {
        name: metric.sign * score
        for name, run in runs.items()
        if run.level == lead.level and (score := run.metrics.get(metric.name, {}).get("mean")) is not None
    }
    if len(scores) < 2:
        return None
    winner = max(scores, key=scores.__getitem__)
    # Variants may differ in their chunks, so their recordings stand in for those.
    table = "subjects" if lead.level == "subject" else "recordings"
    each = {name: runs[name].read_predictions(table) for name in scores}
    trials = [_by_seed(_with_outputs_of(each[winner], own)) for own in each.values()]
    contest, plain = Contest(trials, 1, list(each).index(winner), metric, "chunk"), runs[winner].metrics
    corrected = contest.corrected({"chunk": plain}, {"chunk": each[winner]}, first.metrics)["chunk"]
    return {"name": winner, "among": len(scores), "metric": metric.name, "metrics": corrected, "uncorrected": plain}


def _with_outputs_of(winner: Predictions, own: Predictions) -> Predictions:
    """A variant has no say on what it doesn't predict, so there it takes the winner's scores."""
    if own.task == winner.task:
        return own
    scores = np.resize(winner.scores, (len(own.scores), *winner.scores.shape[1:]))
    if own.task.classes and winner.task.classes:
        scores[..., winner.task.class_columns] = own.scores[..., own.task.class_columns]
    if own.task.rating and winner.task.rating:
        scores[..., -1] = own.scores[..., -1]
    return replace(winner, scores=scores)


def _by_seed(predictions: Predictions) -> list[Predictions]:
    return [replace(predictions, scores=scores[None]) for scores in predictions.scores]
