"""Everything in this process, with no Ray: for notebooks, debuggers and tests."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from auricle import processor
from auricle.errors import ModelFailed, StorageError
from auricle.evaluation.dataset import Dataset
from auricle.execution.executor import RETRIES, Executor, FitJob, FitRequest
from auricle.execution.worker import fit_groups, fit_resumably, pause_after_storage_errors
from auricle.features.extraction import Extracted, ExtractionPlan, Extractor
from auricle.storage.checkpoints import Checkpoints
from auricle.training.learner import Allowance, Features
from auricle.training.spec import Fit, FitResult

T = TypeVar("T")


class LocalExecutor(Executor):
    uses_ray = False
    _features: Features
    _features_key: str | None = None

    def slots(self) -> int:
        """As on a private Ray, so that a search proposes the same trials either way."""
        return max(1, processor.cores() // self.compute.cpus)

    def has_bfloat16(self) -> bool:
        from auricle import hardware

        return hardware.has_bfloat16(hardware.device())

    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        return map(function, items)

    def extract(self, plan: ExtractionPlan) -> Iterator[Extracted]:
        extractor = Extractor(plan.specs, self.workspace, threads=None)
        with extractor.decoder:
            for batch in plan.batches(workers=1):
                yield from _outlasting_storage_errors(partial(map, extractor.extract, [batch]))

    def prepare(self, dataset: Dataset) -> None:
        if self._features_key != dataset.key:
            self._features, self._features_key = self.compute.features_for_fits(dataset), dataset.key

    def fit(self, dataset: Dataset, requests: list[FitRequest], callers: int = 1) -> Iterator[list[FitResult]]:
        self.prepare(dataset)
        for job, fits in requests:
            train = _fit_to_keep if job.keeper else fit_groups
            yield from _outlasting_storage_errors(
                partial(train, job, self._features, fits, Allowance(self.compute.cpus, stack=self.compute.stack))
            )


def _fit_to_keep(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> Iterator[list[FitResult]]:
    for fit in fits:
        checkpoints = Checkpoints.begin(job.records.workspace, fit.key)
        try:
            result = fit_resumably(job, features, fit, allowance, checkpoints)
        except ModelFailed as failure:
            result = FitResult.failed(fit, str(failure))
        else:
            checkpoints.clear()
        yield [result]


def _outlasting_storage_errors(work: Callable[[], Iterator[T]]) -> Iterator[T]:
    """What Ray's retries do for the other executors. A later try yields again what was stored by an earlier one."""
    for _ in range(RETRIES):
        try:
            with pause_after_storage_errors():
                yield from work()
            return
        except StorageError:
            continue
    yield from work()
