"""Fits of a scikit-learn model."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from auricle import processor
from auricle.features.table import COVARIATES, FeatureTable
from auricle.storage.keys import fingerprint
from auricle.storage.provenance import provenance
from auricle.training import covariates
from auricle.training.learner import Allowance, Features, Learner
from auricle.training.spec import Fit, FitResult, FitSpec

if TYPE_CHECKING:
    from auricle.models.baselines.classical import Classical

TIMED_ROWS = 2000
ROWS_IN_A_GROUP, MOST_IN_A_GROUP = 2000, 32  # a small fit takes less time than writing its record


class EstimatorLearner(Learner):
    has_weights = False

    def __init__(self, spec: FitSpec, features: Features, targets: np.ndarray, allowance: Allowance) -> None:
        super().__init__(spec, features, targets, allowance)
        self.model = cast("Classical", spec.model)
        self.columns = features.load() if isinstance(features, FeatureTable) else features
        import sklearn.preprocessing  # noqa: F401  # loads the libraries whose threads are limited

        self._thread_pools = ThreadpoolController()

    @staticmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        return True

    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        if self.model.uses_seed:  # forests and users' estimators may be slow, so each fit is stored as it ends
            return ([fit] for fit in fits)
        size = int(np.clip(ROWS_IN_A_GROUP // len(self.targets), 1, MOST_IN_A_GROUP))
        alike = defaultdict(list)
        for fit in fits:
            alike[self._outcome(fit)].append(fit)
        parts = list(alike.values())
        return (list(chain(*parts[at : at + size])) for at in range(0, len(parts), size))

    def fit(self, group: list[Fit]) -> list[FitResult]:
        done: dict[str, FitResult] = {}
        with self._thread_pools.limit(limits=self.allowance.threads):
            outcomes = list(map(self._outcome, group))
            for outcome, fit in zip(outcomes, group):
                done[outcome] = done.get(outcome) or self._fit(fit)
        return [
            replace(done[outcome], key=fit.key, fold=fit.fold, seed=fit.seed) for outcome, fit in zip(outcomes, group)
        ]

    def _outcome(self, fit: Fit) -> str:
        """The same for fits that differ only in a seed which the model doesn't use."""
        if self.model.uses_seed:
            return fit.key
        return fingerprint(fit.train, fit.validation, fit.test, fit.spare, fit.labels_from)

    def _fit(self, fit: Fit) -> FitResult:
        started = time.perf_counter()
        # There is no checkpoint to choose, so validation rows train too, unless they are what is scored.
        rows = np.union1d(fit.train, np.setdiff1d(fit.validation, np.r_[fit.test, fit.spare]))
        known, asked = self._inputs(rows, fit.test)
        scores = self._scores(known, self.targets[fit.labelled_as(rows)], asked, fit.seed).astype(np.float32)
        made = provenance(self.spec.code, processor.name(), "float32")
        if not np.isfinite(scores).all():
            error = f"{self.spec.model.name} gave scores that are not numbers; do the features vary?"
            return FitResult.failed(fit, error, made)
        curves, seconds = np.zeros((3, 0), np.float32), time.perf_counter() - started
        return FitResult(fit.key, fit.fold, fit.seed, np.stack([scores, scores]), curves, {}, 0, seconds, made)

    def seconds_per_fit(self, sizes: list[int]) -> float:
        rng, count = np.random.default_rng(0), min(sum(sizes), TIMED_ROWS)
        noise = {
            name: replace(column, values=rng.normal(size=(count, column.values.shape[1])), offsets=np.arange(count + 1))
            for name, column in self.columns.items()
        }
        timed = EstimatorLearner(self.spec, noise, rng.choice(self.targets, count), self.allowance)
        fit = Fit("", "", 0, np.arange(count - 1), np.arange(0), np.array([count - 1]))
        return min(timed.fit([fit])[0].seconds for _ in range(2)) * sum(sizes) / count

    def _vectors(self, names: list[str], rows: np.ndarray) -> np.ndarray:
        return np.hstack([self.columns[name].values[self.columns[name].offsets[rows]] for name in names])

    def _inputs(self, *sides: np.ndarray) -> list[np.ndarray]:
        """For the training rows, then for the test rows."""
        if not self.spec.covariates:
            return self._sound(*sides)
        columns = [self._vectors([COVARIATES], rows) for rows in sides]
        scaling = covariates.centre_and_scale(columns[0])
        columns = [covariates.standardised(values, *scaling) for values in columns]
        if not self.model.listens:
            return columns
        sound = self._sound(*sides)
        # Together they weigh as much as the sound, whose hundreds of features would otherwise drown them.
        gain = max(1, sound[0].var(0).sum() / self.spec.covariates) ** 0.5
        return [np.c_[features, gain * values] for features, values in zip(sound, columns)]

    def _sound(self, *sides: np.ndarray) -> list[np.ndarray]:
        from sklearn.preprocessing import StandardScaler

        vectors = [self._vectors(list(self.spec.inputs), rows) for rows in sides]
        if not self.spec.training.standardise:
            return vectors
        return list(map(StandardScaler().fit(vectors[0]).transform, vectors))

    def _scores(self, known: np.ndarray, labels: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        model, training, task = self.model, self.spec.training, self.spec.task
        if task.rating:
            return model.ratings(known, labels[:, -1], asked, seed)[:, None]
        if (guess := model.constant(task)) is not None:
            return np.tile(guess, (len(asked), 1))

        def shares(answers: np.ndarray, weights: np.ndarray, kinds: int) -> np.ndarray:
            result, seen = np.zeros((len(asked), kinds), np.float32), np.unique(answers)
            result[:, seen] = model.scores(known, answers, weights, asked, seed) if len(seen) > 1 else 1
            return result

        class_weights = training.class_weights(labels, task.multilabel)
        if not task.multilabel:
            return shares(labels.argmax(1), labels @ class_weights, labels.shape[1])
        pairs = zip(labels.T.astype(int), class_weights)
        return np.stack([shares(column, np.where(column, weight, 1), 2)[:, 1] for column, weight in pairs], 1)
