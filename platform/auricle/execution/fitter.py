"""Running the fits that have no record. Resuming, adding seeds and repeating a trial are all just that."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from auricle import console
from auricle.evaluation.calibration import Block
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.fitted import Fitted
from auricle.evaluation.folds import FoldSeed, fits_at, fold_seeds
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
            kept_as=[self.keeper.name, task.classes, task.coarse] if self.keeper else None,
            batch=self.batch,
        )

    def keys(self, spec: FitSpec, places: list[FoldSeed]) -> list[str]:
        folder = self.folder(spec)
        return [keys.fit_key(folder, fold.key, seed) for fold, seed in places]

    def stored(self, spec: FitSpec, places: list[FoldSeed]) -> dict[str, FitResult]:
        """The results that have a record, by their keys."""
        results = map(FitResult.from_row, self.records(spec).read(set(self.keys(spec, places))))
        return {result.key: result for result in results if self._is_whole(result)}

    def fit(
        self, spec: FitSpec, places: list[FoldSeed], title: str | None = None, advance: Advance = _ignore
    ) -> Fitted:
        """One spec at every place."""
        (fitted,) = fit_together([Wanted(self, spec, places)], title, advance)
        return fitted

    def replay(self, spec: FitSpec, places: list[FoldSeed]) -> list[FitResult] | None:
        """The result at each place, if none needs training."""
        found = self.stored(spec, places)
        return self.in_order(spec, places, found) if len(found) == len(places) else None

    def in_order(self, spec: FitSpec, places: list[FoldSeed], found: dict[str, FitResult]) -> list[FitResult]:
        results = [found[key] for key in self.keys(spec, places)]
        self.log.asked.update(result.key for result in results)
        self.log.failed.update(result.key for result in results if result.error)
        return results

    def records(self, spec: FitSpec) -> Records:
        return Records(self.executor.workspace, self.folder(spec))

    def _is_whole(self, result: FitResult) -> bool:
        return not (self.keeper and result.model) or self.keeper.has(result.model)

    def request(self, spec: FitSpec, missing: dict[str, FoldSeed]) -> FitRequest:
        job = FitJob(spec, self.dataset.chunk_targets(spec.task), self.records(spec), self.keeper)
        return FitRequest(self.dataset, job, fits_at(self.dataset, missing))


class Wanted(NamedTuple):
    """The fits of one configuration."""

    fitter: Fitter
    spec: FitSpec
    places: list[FoldSeed]


def fit_together(wanted: Sequence[Wanted], title: str | None = None, advance: Advance = _ignore) -> list[Fitted]:
    """All fits must succeed. With a `title`, progress is shown."""
    with console.progress(title, sum(len(one.places) for one in wanted)) if title else nullcontext(advance) as shown:
        results = run_together(wanted, shown)
    fitted = [
        Fitted(fitter.dataset, spec.task, places, own, spec.training.checkpoint)
        for (fitter, spec, places), own in zip(wanted, results)
    ]
    for one in fitted:
        one.require_success()
    return fitted


def fit_inner(groups: Sequence[tuple[Fitter, FitSpec, list[Block]]]) -> list[Fitted]:
    """For each block in turn, one seed of its inner folds."""
    wanted = [
        Wanted(fitter, spec, fold_seeds([fold for block in blocks for fold in block.inner], 1))
        for fitter, spec, blocks in groups
    ]
    each = zip(groups, fit_together(wanted, "Inner fits"))
    return [part for (_, _, blocks), whole in each for part in whole.parts([len(block.inner) for block in blocks])]


def run_together(wanted: Sequence[Wanted], advance: Advance = _ignore, alone: bool = True) -> list[list[FitResult]]:
    """Each one's result at each of its places. Their fitters share an executor, and missing fits train side by side."""
    found: dict[str, FitResult] = {}
    requests, asked_by = list[FitRequest](), dict[str, FitLog]()
    for fitter, spec, places in wanted:
        found |= fitter.stored(spec, places)
        keyed = zip(fitter.keys(spec, places), places)
        missing = {key: place for key, place in keyed if key not in found and key not in asked_by}
        asked_by |= dict.fromkeys(missing, fitter.log)
        advance(len(places) - len(missing))
        if missing:
            requests.append(fitter.request(spec, missing))
    if requests:
        executor = wanted[0].fitter.executor
        executor.workspace.require_writable()
        for results in executor.fit(sorted(requests, key=lambda request: request.dataset.key), alone):
            new = {result.key: result for result in results if result.key not in found}
            found |= new
            for key in new:
                asked_by[key].trained.add(key)
            advance(len(new))
        for records in {request.job.records for request in requests}:
            records.merge()
    return [fitter.in_order(spec, places, found) for fitter, spec, places in wanted]
