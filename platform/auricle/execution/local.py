"""Everything in this process, with no Ray: for notebooks, debuggers and tests."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from auricle import cards, limits
from auricle.errors import StorageError
from auricle.evaluation.dataset import Dataset
from auricle.execution.executor import RETRIES, Executor, FitRequest
from auricle.execution.worker import fit_all, pause_after_storage_errors
from auricle.features.extraction import Extracted, ExtractionPlan, Extractor
from auricle.training.learner import Allowance, Features
from auricle.training.spec import FitResult, FitSpec

T = TypeVar("T")

MEMORY_SHARE = 0.2  # features larger than this share of the memory are streamed


class LocalExecutor(Executor):
    uses_ray = False
    _features: Features
    _features_key: str | None = None

    @property
    def card(self) -> cards.Card:
        return None if self.compute.gpus == 0 else "any"

    def slots(self, spec: FitSpec) -> int:
        """As on a private Ray, so that a search proposes the same trials either way."""
        return max(1, limits.cores() // self.compute.cpus)

    def watch(self, spec: FitSpec) -> None:
        """Nothing waits here."""

    def has_bfloat16(self) -> bool:
        from auricle import hardware

        with cards.given(self.card):
            return hardware.has_bfloat16(hardware.device())

    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        return map(function, items)

    def extract(self, plan: ExtractionPlan) -> Iterator[Extracted]:
        extractor = Extractor(plan.specs, self.workspace, threads=None)
        with extractor.decoder, cards.given(self.card):
            for batch in plan.batches(workers=1):
                yield from _outlasting_storage_errors(partial(map, extractor.extract, [batch]))

    def prepare(self, dataset: Dataset, spec: FitSpec) -> None:
        if self._features_key != dataset.key:
            self._features = self.compute.features_for_fits(dataset.table, MEMORY_SHARE * limits.memory())
            self._features_key = dataset.key

    def fit(self, requests: list[FitRequest], alone: bool = True) -> Iterator[list[FitResult]]:
        allowance = Allowance(self.compute.cpus, self.compute.gpus or 1, self.compute.stack)
        with cards.given(self.card):
            for dataset, job, fits in requests:
                self.prepare(dataset, job.spec)
                yield from _outlasting_storage_errors(partial(fit_all, job, self._features, fits, allowance))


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
