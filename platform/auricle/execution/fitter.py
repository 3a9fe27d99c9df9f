"""Running the fits that have no record. Resuming, adding seeds and repeating a trial are all just that."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from auricle import console
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import FoldSeed, fits_at
from auricle.execution.executor import Executor, FitJob, FitRequest, Keeper
from auricle.storage import keys
from auricle.storage.records import Records
from auricle.training.spec import FitResult, FitSpec

Advance = Callable[[int], None]


def _ignore(count: int) -> None:
    """Progress that nobody watches."""


@dataclass
class FitLog:
    """The keys of the fits that a command has asked for."""

    asked: set[str] = field(default_factory=set)
    trained: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def add(self, other: "FitLog") -> None:
        self.asked |= other.asked
        self.trained |= other.trained
        self.failed |= other.failed


@dataclass(frozen=True)
class Fitter:
    dataset: Dataset
    executor: Executor
    keeper: Keeper | None = None
    log: FitLog = field(default_factory=FitLog)
    batch: int | None = None  # of permutations

    def folder(self, spec: FitSpec) -> str:
        task, compute = spec.task, self.executor.compute
        return keys.fits_folder(
            spec.model.name,
            code=spec.code.digest,
            dataset=self.dataset.key,
            outputs=[task.outputs, task.multilabel, task.parents, task.rating],
            model=spec.model.dump(),
            training=spec.training.dump(),
            workers=compute.workers or 1,
            streamed=compute.streams(self.dataset),
            kept_as=[self.keeper.name, task.classes, task.coarse] if self.keeper else None,
            batch=self.batch,
        )

    def keys(self, spec: FitSpec, places: list[FoldSeed]) -> list[str]:
        folder = self.folder(spec)
        return [keys.fit_key(folder, fold.key, seed) for fold, seed in places]

    def stored(self, spec: FitSpec, places: list[FoldSeed]) -> dict[str, FitResult]:
        """The results that have a record, by their keys."""
        results = map(FitResult.from_row, self._records(spec).read(set(self.keys(spec, places))))
        return {result.key: result for result in results if self._is_whole(result)}

    def fit(
        self, spec: FitSpec, places: list[FoldSeed], title: str | None = None, advance: Advance = _ignore
    ) -> Fitted:
        """One spec at every place, all of which must succeed. With a `title`, progress is shown."""
        with console.progress(title, len(places)) if title else nullcontext(advance) as shown:
            (results,) = self.run([spec], places, shown)
        fitted = Fitted(self.dataset, spec.task, places, results, spec.training.checkpoint)
        fitted.require_success()
        return fitted

    def run(
        self, specs: Sequence[FitSpec], places: list[FoldSeed], advance: Advance = _ignore, callers: int = 1
    ) -> list[list[FitResult]]:
        """Each spec's result at each place. The missing fits of all specs train side by side."""
        found: dict[str, FitResult] = {}
        for spec in specs:
            found |= self.stored(spec, places)
        advance(len(found))
        requests = [request for spec in specs if (request := self._request(spec, places, found)).fits]
        if requests:
            self.executor.workspace.require_writable()
            for results in self.executor.fit(self.dataset, requests, callers):
                new = {result.key: result for result in results if result.key not in found}
                found |= new
                self.log.trained.update(new)
                advance(len(new))
        return [self._in_order(spec, places, found) for spec in specs]

    def replay(self, spec: FitSpec, places: list[FoldSeed]) -> list[FitResult] | None:
        """The result at each place, if none needs training."""
        found = self.stored(spec, places)
        return self._in_order(spec, places, found) if len(found) == len(places) else None

    def _in_order(self, spec: FitSpec, places: list[FoldSeed], found: dict[str, FitResult]) -> list[FitResult]:
        results = [found[key] for key in self.keys(spec, places)]
        self.log.asked.update(result.key for result in results)
        self.log.failed.update(result.key for result in results if result.error)
        return results

    def _records(self, spec: FitSpec) -> Records:
        return Records(self.executor.workspace, self.folder(spec))

    def _is_whole(self, result: FitResult) -> bool:
        return not (self.keeper and result.model) or self.keeper.has(result.model)

    def _request(self, spec: FitSpec, places: list[FoldSeed], found: dict[str, FitResult]) -> FitRequest:
        missing = {key: place for key, place in zip(self.keys(spec, places), places) if key not in found}
        fits = fits_at(self.dataset, missing)
        return FitRequest(FitJob(spec, self.dataset.chunk_targets(spec.task), self._records(spec), self.keeper), fits)
