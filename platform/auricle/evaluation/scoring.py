"""From the results of fits to a run's scores."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from auricle.corpus.corpus import Corpus
from auricle.evaluation.built_in_metrics import metric_names
from auricle.evaluation.calibration import calibration_curve, confusion_counts
from auricle.evaluation.config import Level, Scoring
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.metrics import Metric
from auricle.evaluation.predictions import CHECKPOINTS, Predictions
from auricle.evaluation.record import DataRecord, Estimates, Scores
from auricle.evaluation.resampling import count_units
from auricle.evaluation.statistics import estimates, number
from auricle.evaluation.subgroups import subgroups
from auricle.settings import Tree
from auricle.storage.code import versions
from auricle.storage.keys import fingerprint
from auricle.storage.provenance import distinct
from auricle.training.spec import FitResult

CURVES = ("training_loss", "validation_loss", "validation_accuracy")
_STACK = ("auricle", "torch", "ray", "optuna", "sklearn")


class _Estimator:
    """Levels and checkpoints often coincide, and each is resampled once."""

    def __init__(self, own: Sequence[Metric]) -> None:
        self.own, self.known = own, dict[str, Estimates]()

    def everything(self, predictions: Predictions) -> Estimates:
        key = fingerprint(predictions.rows, list(predictions.scores), predictions.probabilities, predictions.thresholds)
        if key not in self.known:
            self.known[key] = estimates(predictions, own=self.own)
        return self.known[key]

    def overall(self, predictions: Predictions) -> Estimates:
        found = self.everything(predictions)
        return {name: found[name] for name in [*metric_names(predictions.task), *found] if "/" not in name}

    def by_class(self, predictions: Predictions) -> dict[str, Estimates]:
        classes: dict[str, Estimates] = {name: {} for name in predictions.task.classes}
        for name, estimate in self.everything(predictions).items():
            metric, _, one_class = name.partition("/")
            if one_class:
                classes[one_class][metric] = estimate
        return classes


def levels_of(corpus: Corpus) -> list[Level]:
    return ["chunk", "recording", "subject"] if corpus.subjects_have_one_label() else ["chunk", "recording"]


def score(fitted: Fitted, settings: Scoring, own: Sequence[Metric] = ()) -> Scores:
    """`own` are the user's metrics."""
    corpus, estimator = fitted.dataset.corpus, _Estimator(own)
    levels = {level: fitted.predictions(level) for level in levels_of(corpus)}
    headline, recordings = levels[settings.level], levels["recording"]
    for metric in own:  # a faulty one is an error, not a row of blanks
        metric.values(headline, strict=True)
    made = {"features": fitted.dataset.table.provenance(), "fits": distinct(one.provenance for one in fitted.results)}
    scores = Scores(
        level=settings.level,
        metrics=estimator.overall(headline),
        levels={name: estimator.overall(level) for name, level in levels.items()},
        checkpoints={
            name: {level: estimator.overall(fitted.predictions(level, name)) for level in levels}
            for name in CHECKPOINTS
        },
        by_class={name: estimator.by_class(level) for name, level in levels.items()},
        by_subject=_by_subject(recordings, corpus.subjects),
        task=asdict(fitted.task),
        data=_data(fitted, recordings),
        parameters=fitted.results[0].parameters,
        curves=mean_curves(fitted.results),
        details=_mean_details(fitted.results),
        left_out=[{"file": name, "cause": cause} for name, cause in corpus.left_out],
        provenance=made,
        versions=versions(_STACK) | made["fits"][0]["versions"],
    )
    if fitted.task.positive is not None:
        scores["confusion"], scores["calibration"] = confusion_counts(headline), calibration_curve(headline)
    if fitted.point:
        thresholds = zip(fitted.folds, fitted.calibrations(settings.level))
        by_fold = {fold.name: number(calibration.threshold) for fold, calibration in thresholds}
        scores["operating_point"] = fitted.point._asdict() | {"thresholds": by_fold}
    if parts := dict(_parts(fitted, headline, given, settings.level) for given in settings.by):
        scores["subgroups"] = {name: {g: estimator.overall(p) for g, p in own.items()} for name, own in parts.items()}
        scores["subgroup_sizes"] = {name: {g: _size(p) for g, p in own.items()} for name, own in parts.items()}
    return scores


def _parts(fitted: Fitted, predictions: Predictions, given: str, level: Level) -> tuple[str, dict[str, Predictions]]:
    """A column's name, and the predictions for each of its groups that has any."""
    name, groups = subgroups(fitted.dataset.corpus, given, fitted.dataset.units, level, predictions.rows)
    members = {group: np.flatnonzero(groups.iloc[predictions.rows] == group) for group in groups.cat.categories}
    return name, {group: predictions.take(rows) for group, rows in members.items() if len(rows)}


def _size(predictions: Predictions) -> Tree:
    classes = dict(zip(predictions.task.classes, predictions.truth.sum(0).tolist()))
    return {"rows": len(predictions.rows), "units": count_units(predictions), "classes": classes}


def _data(fitted: Fitted, recordings: Predictions) -> DataRecord:
    dataset, subjects = fitted.dataset, fitted.dataset.corpus.subjects
    return DataRecord(
        content=fingerprint(sorted(dataset.clips)),
        recordings=len(dataset.corpus),
        tested=len(recordings.rows),
        chunks=len(dataset.table.recording),
        subjects=None if subjects is None else len(set(subjects)),
        folds=len(fitted.folds),
        seeds=len({seed for seed, _ in fitted.passes}),
        repeats=fitted.folds[-1].repeat + 1,
        evened=any(len(fold.spare) for fold in fitted.folds),
    )


def mean_curves(results: Iterable[FitResult]) -> dict[str, list[float]]:
    """At each epoch, the mean over the fits that were still training."""
    curves = [result.curves for result in results]
    longest = max((curve.shape[1] for curve in curves), default=0)
    total, count = np.zeros((len(CURVES), longest)), np.zeros(longest)
    for curve in curves:
        total[:, : curve.shape[1]] += curve
        count[: curve.shape[1]] += 1
    return {name: row.tolist() for name, row in zip(CURVES, total / count) if longest and np.isfinite(row).all()}


def _mean_details(results: list[FitResult]) -> dict[str, list[float]]:
    # Each fit numbers its slots at random, so they are matched by rank of use.
    found = {name: [result.details.get(name, np.zeros(0)) for result in results] for name in results[0].details}
    return {
        name: np.mean([-np.sort(-one) if name.startswith("slots/") else one for one in values], 0).tolist()
        for name, values in found.items()
        if len({np.shape(one) for one in values}) == 1
    }


def row_scores(predictions: Predictions) -> np.ndarray:
    """How well each row did over seeds: the share of right decisions, or with only a rating, minus its error."""
    is_right = predictions.decisions == predictions.truth
    if predictions.task.single_label:
        return is_right.all(-1).mean(0)
    if predictions.task.multilabel:
        return is_right.mean((0, 2))
    return -np.abs(predictions.scores[..., -1] - predictions.targets[:, -1]).mean(0)


def _by_subject(recordings: Predictions, subjects: np.ndarray | None) -> dict[str, float]:
    if subjects is None:
        return {}
    return (
        pd.Series(row_scores(recordings), dtype=float).groupby(subjects[recordings.rows], sort=False).mean().to_dict()
    )
