"""Running the fits that have no record. Resuming, adding seeds and repeating a trial are all just that."""

import copy
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import psutil

from auricle.cluster.runtime import Cluster, Compute, connect
from auricle.cluster.storage import Workspace, in_threads
from auricle.errors import RunFailed, UserError
from auricle.evaluation.dataset import Dataset
from auricle.evaluation.protocols import Fold
from auricle.evaluation.records import Records
from auricle.evaluation.worker import Work, run_fits
from auricle.models import ModelConfig
from auricle.models.baselines.classical import Classical
from auricle.settings import fingerprint
from auricle.training.config import Fit, Outcome, Recipe, TrainingConfig
from auricle.training.distributed import Assignment, train_distributed

MAX_FITS = 1_000_000
MEMORY_SHARE = 0.2  # features larger than this share of the machine's memory are streamed
ATTEMPTS = 4
FITS_PER_TASK = {"cpu": 64, "gpu": 1024}

Cell = tuple[Fold, int]  # a fold and a seed


@dataclass
class Tally:
    """The keys of the fits that a command has asked for."""

    asked: set[str] = field(default_factory=set)
    trained: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def add(self, other: "Tally") -> None:
        self.asked |= other.asked
        self.trained |= other.trained
        self.failed |= other.failed

    def counts(self) -> dict[str, int]:
        return {"total": len(self.asked), "reused": len(self.asked - self.trained), "failed": len(self.failed)}


class NotStored(Exception):
    """A fit has no record, and the runner may not train."""


@dataclass
class Runner:
    dataset: Dataset
    workspace: Workspace
    compute: Compute
    tally: Tally = field(default_factory=Tally)
    may_train: bool = True
    sharers: int = 1  # trials that use the workers at the same time

    def counted_apart(self, may_train: bool = True) -> "Runner":
        """A runner with a tally of its own, on the same cluster and shared features."""
        other = copy.copy(self)
        other.tally, other.may_train = Tally(), may_train
        return other

    def recipe(self, model: ModelConfig, training: TrainingConfig) -> Recipe:
        table = self.dataset.table
        return Recipe(model, training, table.views, table.widths, model.task(self.dataset.corpus.task))

    @cached_property
    def streams(self) -> bool:
        if self.compute.stream is not None:
            return self.compute.stream
        return bool(self.dataset.table.nbytes > MEMORY_SHARE * psutil.virtual_memory().total)

    @cached_property
    def cluster(self) -> Cluster:
        return connect(self.compute, self.workspace)

    @cached_property
    def features(self) -> Any:
        """What workers get: one copy in Ray's shared memory, or the index of what to stream."""
        _ = self.cluster
        import ray

        return ray.put(self.dataset.table if self.streams else self.dataset.table.load())

    def records(self, recipe: Recipe) -> Records:
        key = fingerprint(
            self.dataset.identity,
            {name: [view.folder, view.statistics] for name, view in recipe.views.items()},
            [recipe.task.outputs, recipe.task.multilabel, recipe.task.parents, recipe.task.rating],
            recipe.model.identity(),
            recipe.training.dump() | {"checkpoint": None},  # a record holds both checkpoints
            [self.compute.workers or 1, self.streams],  # these change the dropout masks and the order of samples
        )
        return Records(self.workspace, f"fits/{recipe.model.name}-{key}")

    def fits(self, recipe: Recipe, cells: list[Cell]) -> list[Fit]:
        folder, folds = self.records(recipe).folder, {fold.digest: fold for fold, _ in cells}
        rows = {
            digest: [self.dataset.chunks_of(side) for side in (fold.train, fold.validation, fold.test)]
            for digest, fold in folds.items()
        }
        return [
            Fit(fingerprint(folder, fold.digest, seed), fold.name, seed, *rows[fold.digest]) for fold, seed in cells
        ]

    def run(
        self, recipe: Recipe, cells: list[Cell], advance: Callable[[int], None] = lambda count: None
    ) -> list[Outcome]:
        """Each cell's outcome, in order."""
        fits = self.fits(recipe, cells)
        found = self.records(recipe).read({fit.key for fit in fits})
        advance(len(found))
        if missing := [fit for fit in fits if fit.key not in found]:
            if not self.may_train:
                raise NotStored
            together = self.compute.workers and not isinstance(recipe.model, Classical)
            for outcomes in (self._on_ray_train if together else self._on_workers)(self.work(recipe), missing):
                found |= {outcome.key: outcome for outcome in outcomes}
                advance(len(outcomes))
        self.tally.add(Tally(set(found), {fit.key for fit in missing}, {key for key in found if found[key].error}))
        return [found[fit.key] for fit in fits]

    def work(self, recipe: Recipe) -> Work:
        targets = self.dataset.targets(recipe.task)[self.dataset.table.recording]
        return Work(recipe, targets, self.features, self.records(recipe), self.compute)

    def _on_ray_train(self, work: Work, fits: list[Fit]) -> Iterator[list[Outcome]]:
        cluster, records = self.cluster, work.records

        def train(fit: Fit) -> list[Outcome]:
            job = Assignment(
                work.recipe, fit, work.targets, work.features, self.workspace, lambda done, _: records.write([done])
            )
            train_distributed(job, cluster)
            return list(records.read({fit.key}).values())

        return in_threads(train, fits, cluster.slots() // (self.compute.workers or 1))

    def _on_workers(self, work: Work, fits: list[Fit]) -> Iterator[list[Outcome]]:
        import ray

        classical = isinstance(work.recipe.model, Classical)
        shares_gpu = not any(view.encoder.finetune for view in work.recipe.views.values())
        request = self.cluster.request(shares_gpu) | ({"num_gpus": 0} if classical else {})
        slots = int(self.cluster.cpus // self.compute.cpus) if classical else self.cluster.slots(shares_gpu)
        many = FITS_PER_TASK["gpu" if request["num_gpus"] else "cpu"]
        most = many if classical or (work.recipe.stackable and (work.recipe.small or request["num_gpus"])) else 1
        most = max(most, self.compute.stack or 1)
        # Equal batches, as many as keeps every worker busy to the end.
        own = slots if len(fits) > most else max(1, slots // self.sharers)
        count = min(len(fits), own * -(-len(fits) // (own * most)))
        fits = sorted(fits, key=lambda fit: (work.recipe.training.batches(len(fit.train)), fit.fold))
        queue = deque((fits[len(fits) * n // count : len(fits) * (n + 1) // count], 1) for n in range(count))
        # max_calls=0 keeps GPU workers warm; DEFAULT keeps tasks out of a Tune trial's placement group.
        task = _remote().options(max_retries=0, scheduling_strategy="DEFAULT", **request)
        shared, running = ray.put(work), dict[Any, tuple[list[Fit], int]]()
        try:
            while queue or running:
                while queue and len(running) < 2 * slots:
                    running[task.remote(shared, work.features, queue[0][0], request["num_gpus"])] = queue[0]
                    queue.popleft()
                (done,), _ = ray.wait(list(running))
                batch, attempt = running.pop(done)
                try:
                    yield ray.get(done)
                except ray.exceptions.RayError as error:
                    yield self._recover(work, batch, attempt, error, queue)
        finally:
            for waiting in running:
                ray.cancel(waiting)

    @staticmethod
    def _recover(work: Work, batch: list[Fit], attempt: int, error: Exception, queue: deque[Any]) -> list[Outcome]:
        """Keep what a lost task stored, and queue the rest again in halves. These failures are not recorded."""
        import ray

        cause = getattr(error, "cause", None)
        if isinstance(cause, UserError | RunFailed):
            raise cause from None
        stored = work.records.read({fit.key for fit in batch})
        rest = [fit for fit in batch if fit.key not in stored]
        if cause is None and attempt < ATTEMPTS:
            attempt += not isinstance(error, ray.exceptions.NodeDiedError)  # a lost node is not the fit's doing
            queue.extend((half, attempt) for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]) if half)
            return list(stored.values())
        if cause is None or isinstance(cause, MemoryError) or "memory" in str(cause):
            reason = "it ran out of memory, or its worker kept dying; lower training.batch_size or the model's width"
        else:
            reason = re.sub(r"\x1b\[\d+m", "", str(error))
        return [*stored.values(), *(Outcome.failed(fit, reason) for fit in rest)]


@cache
def _remote() -> Any:
    import ray

    return ray.remote(max_calls=0)(run_fits)


def all_cells(folds: list[Fold], seeds: int) -> list[Cell]:
    if len(folds) * seeds > MAX_FITS:
        raise UserError(f"{len(folds)} folds and {seeds} seeds are past the limit of {MAX_FITS:,} fits. Lower --seeds.")
    return [(fold, seed) for seed in range(seeds) for fold in folds]


def require_success(outcomes: list[Outcome]) -> None:
    """A score from the fits that happened to survive would flatter the model."""
    if failed := [outcome for outcome in outcomes if outcome.error]:
        raise RunFailed(
            f"{len(failed)} of {len(outcomes)} fits failed, so there is no score. The others are kept. "
            f"Fold {failed[0].fold}, seed {failed[0].seed}: {failed[0].error}"
        )
