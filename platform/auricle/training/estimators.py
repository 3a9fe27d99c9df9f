"""Fits of a scikit-learn model."""

import time
from typing import TYPE_CHECKING, cast

import numpy as np

from auricle.features.table import COVARIATES, FeatureTable
from auricle.training import covariates
from auricle.training.direct import DirectLearner
from auricle.training.learner import Allowance, Features
from auricle.training.spec import Fit, FitResult, FitSpec

if TYPE_CHECKING:
    from auricle.models.baselines.classical import Classical


class EstimatorLearner(DirectLearner):
    def __init__(self, spec: FitSpec, features: Features, targets: np.ndarray, allowance: Allowance) -> None:
        super().__init__(spec, features, targets, allowance)
        self.model = cast("Classical", spec.model)
        self.columns = features.load() if isinstance(features, FeatureTable) else features
        import sklearn.preprocessing  # noqa: F401  # loads the libraries whose threads are limited

    @property
    def uses_seed(self) -> bool:
        return self.model.uses_seed

    def _fit(self, fit: Fit) -> FitResult:
        started, rows = time.perf_counter(), fit.learnable(len(self.targets))
        known, asked = self._inputs(rows, fit.test)
        scores = self._scores(known, self.targets[fit.labelled_as(rows)], asked, fit.seed)
        return self._result(fit, scores, time.perf_counter() - started)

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
