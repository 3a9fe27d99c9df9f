"""Fits of a scikit-learn model."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from auricle import processor
from auricle.features.table import FeatureTable
from auricle.storage.provenance import provenance
from auricle.training.learner import Allowance, Features, Learner
from auricle.training.spec import Fit, FitResult, FitSpec

if TYPE_CHECKING:
    from auricle.models.baselines.classical import Classical

TIMED_ROWS = 2000


class EstimatorLearner(Learner):
    has_weights = False

    def __init__(self, spec: FitSpec, features: Features, targets: np.ndarray, allowance: Allowance) -> None:
        super().__init__(spec, features, targets, allowance)
        self.columns = features.load() if isinstance(features, FeatureTable) else features
        import sklearn.preprocessing  # noqa: F401  # loads the libraries whose threads are limited

        self._thread_pools = ThreadpoolController()

    @staticmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        return True

    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        return ([fit] for fit in fits)

    def fit(self, group: list[Fit]) -> list[FitResult]:
        (fit,), started = group, time.perf_counter()
        # There is no checkpoint to choose, so validation rows train too, unless they are what is scored.
        rows = np.union1d(fit.train, np.setdiff1d(fit.validation, fit.test))
        with self._thread_pools.limit(limits=self.allowance.threads):
            scores = self._scores(self._vectors(rows), self.targets[rows], self._vectors(fit.test), fit.seed)
        made = provenance(self.spec.code, processor.name(), "float32")
        if not np.isfinite(scores).all():
            error = f"{self.spec.model.name} gave scores that are not numbers; do the features vary?"
            return [FitResult.failed(fit, error, made)]
        curves, seconds = np.zeros((3, 0), np.float32), time.perf_counter() - started
        return [FitResult(fit.key, fit.fold, fit.seed, np.stack([scores, scores]), curves, {}, 0, seconds, made)]

    def seconds_per_fit(self, sizes: list[int]) -> float:
        rng, count = np.random.default_rng(0), min(sum(sizes), TIMED_ROWS)
        noise = {
            name: replace(column, values=rng.normal(size=(count, column.values.shape[1])), offsets=np.arange(count + 1))
            for name, column in self.columns.items()
        }
        timed = EstimatorLearner(self.spec, noise, rng.choice(self.targets, count), self.allowance)
        fit = Fit("", "", 0, np.arange(count - 1), np.arange(0), np.array([count - 1]))
        return min(timed.fit([fit])[0].seconds for _ in range(2)) * sum(sizes) / count

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([column.values[column.offsets[rows]] for column in self.columns.values()])

    def _scores(self, known: np.ndarray, labels: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        from sklearn.preprocessing import StandardScaler

        model, training, multilabel = cast("Classical", self.spec.model), self.spec.training, self.spec.task.multilabel
        if training.standardise:
            scaler = StandardScaler().fit(known)
            known, asked = scaler.transform(known), scaler.transform(asked)

        def shares(answers: np.ndarray, weights: np.ndarray, kinds: int) -> np.ndarray:
            result, seen = np.zeros((len(asked), kinds), np.float32), np.unique(answers)
            result[:, seen] = model.scores(known, answers, weights, asked, seed) if len(seen) > 1 else 1
            return result

        class_weights = training.class_weights(labels, multilabel)
        if not multilabel:
            return shares(labels.argmax(1), labels @ class_weights, labels.shape[1])
        pairs = zip(labels.T.astype(int), class_weights)
        return np.stack([shares(column, np.where(column, weight, 1), 2)[:, 1] for column, weight in pairs], 1)
