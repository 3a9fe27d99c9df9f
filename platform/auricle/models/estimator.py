"""A user's scikit-learn estimator or Pipeline as a model."""

from typing import Any, ClassVar

import numpy as np

from auricle.corpus.task import Task
from auricle.models.baselines.classical import Classical


class FromEstimator(Classical):
    """Its settings are the estimator's parameters, by scikit-learn's names for them."""

    template: ClassVar[Any]
    regresses: ClassVar[bool]

    def task(self, available: Task) -> Task:
        return available.keep(classes=not self.regresses, rating=self.regresses)

    def ratings(self, known: np.ndarray, ratings: np.ndarray, asked: np.ndarray, seed: int) -> np.ndarray:
        return np.ravel(self.estimator(seed).fit(known, ratings).predict(asked))

    def estimator(self, seed: int) -> Any:
        from sklearn.base import clone

        estimator = clone(self.template).set_params(**dict(self))
        parameters = estimator.get_params().items()
        unseeded = [name for name, value in parameters if name.endswith("random_state") and value is None]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def fitted(self, known: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int) -> Any:
        estimator = self.estimator(seed)
        prefix, last = _last_step(estimator)
        if _weighs_classes(last) or not _takes_weights(last):
            return estimator.fit(known, labels)
        return estimator.fit(known, labels, **{f"{prefix}sample_weight": weights})

    def notes(self) -> list[str]:
        _, last = _last_step(self.estimator(0))
        if self.regresses or _weighs_classes(last) or _takes_weights(last):
            return []
        return [f"{type(last).__name__} takes no sample weights, so its classes are not balanced."]


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The classifier at the end of any Pipelines, and the start of its parameters' names."""
    prefix = ""
    while hasattr(estimator, "steps"):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _weighs_classes(classifier: Any) -> bool:
    return getattr(classifier, "class_weight", None) is not None


def _takes_weights(classifier: Any) -> bool:
    from sklearn.utils.validation import has_fit_parameter

    return has_fit_parameter(classifier, "sample_weight")
