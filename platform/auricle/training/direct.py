"""What the learners that take no gradient steps have in common."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
from threadpoolctl import ThreadpoolController

from auricle import processor
from auricle.features.table import Columns, FeatureTable
from auricle.storage.provenance import provenance
from auricle.training.learner import Learner
from auricle.training.spec import Fit, FitResult, FitSpec

TIMED_ROWS = 2000
ROWS_IN_A_GROUP, MOST_IN_A_GROUP = 2000, 32  # a small fit takes less time than writing its record


class DirectLearner(Learner):
    by_gradient = False

    @property
    def uses_seed(self) -> bool:
        return False

    @abstractmethod
    def _fit(self, fit: Fit) -> FitResult: ...

    @staticmethod
    def is_quick(spec: FitSpec, on_gpu: bool) -> bool:
        return True

    def groups(self, fits: list[Fit]) -> Iterator[list[Fit]]:
        if self.uses_seed:  # forests and users' estimators may be slow, so each fit is stored as it ends
            return ([fit] for fit in fits)
        size = int(np.clip(ROWS_IN_A_GROUP // len(self.targets), 1, MOST_IN_A_GROUP))
        alike = defaultdict(list)
        for fit in fits:
            alike[fit.without_seed].append(fit)
        parts = list(alike.values())
        return (list(chain(*parts[at : at + size])) for at in range(0, len(parts), size))

    @cached_property
    def _thread_pools(self) -> ThreadpoolController:
        return ThreadpoolController()

    def fit(self, group: list[Fit]) -> list[FitResult]:
        done: dict[str, FitResult] = {}
        outcomes = [fit.key if self.uses_seed else fit.without_seed for fit in group]
        with self._thread_pools.limit(limits=self.allowance.threads):
            for outcome, fit in zip(outcomes, group):
                done[outcome] = done.get(outcome) or self._fit(fit)
        return [
            replace(done[outcome], key=fit.key, fold=fit.fold, seed=fit.seed) for outcome, fit in zip(outcomes, group)
        ]

    def _result(self, fit: Fit, scores: np.ndarray, seconds: float) -> FitResult:
        made, scores = provenance(self.spec.code, processor.name(), "float32"), scores.astype(np.float32)
        if not np.isfinite(scores).all():
            error = f"{self.spec.model.name} gave scores that are not numbers; do the features vary?"
            return FitResult.failed(fit, error, made)
        curves = np.zeros((3, 0), np.float32)
        return FitResult(fit.key, fit.fold, fit.seed, np.stack([scores, scores]), curves, {}, 0, seconds, made)

    def seconds_per_fit(self, sizes: list[int]) -> float:
        rng, count = np.random.default_rng(0), min(sum(sizes), TIMED_ROWS)
        columns = self.features.load(np.arange(1)) if isinstance(self.features, FeatureTable) else self.features
        noise: Columns = {
            name: replace(column, values=rng.normal(size=(count, column.values.shape[1])), offsets=np.arange(count + 1))
            for name, column in columns.items()
        }
        timed = type(self)(self.spec, noise, rng.choice(self.targets, count), self.allowance)
        fit = Fit("", "", 0, np.arange(count - 1), np.arange(0), np.array([count - 1]))
        return min(timed.fit([fit])[0].seconds for _ in range(2)) * sum(sizes) / count
