"""Fits as tasks on warm Ray workers, and extraction with Ray Data."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

from auricle import processor
from auricle.errors import RunFailed, StorageError
from auricle.evaluation.dataset import Dataset
from auricle.execution import ray_data
from auricle.execution.capacity import Request
from auricle.execution.cluster import Cluster, connect, look, on_each_node
from auricle.execution.connection import plain_errors, put
from auricle.execution.executor import RETRIES, Compute, Executor, FitJob, FitRequest
from auricle.execution.ray_cards import on_assigned_card, task_options
from auricle.execution.worker import SMALLER, fit_all, pause_after_storage_errors
from auricle.features.extraction import Extracted, ExtractionPlan
from auricle.features.table import FeatureTable
from auricle.training.learner import Allowance, Features
from auricle.training.learners import learner_of
from auricle.training.spec import Fit, FitResult, FitSpec

T = TypeVar("T")
Variables = tuple[tuple[str, str], ...]

QUICK_FITS_PER_TASK = {"cpu": 64, "gpu": 1024}
FEWEST_SMALL_FITS_ON_A_GPU = 128  # fewer take no less time, and would have an autoscaler start machines for nothing
TASKS_PER_SLOT = 2  # so that a worker never waits for the driver
LOADED_BY_DRIVER_BYTES = 64 << 20  # so little is loaded before a worker could start
STORE_SHARE = 0.6  # of a node's shared memory, which is three tenths of all that it has


def run_fits(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> list[FitResult]:
    """The features come as an argument: a task that waits in `ray.get` lends its CPU, and Ray starts a worker more."""
    processor.keep_freed_memory()
    with pause_after_storage_errors(), on_assigned_card():
        return [result for results in fit_all(job, features, fits, allowance) for result in results]


def load_features(table: FeatureTable, compute: Compute) -> Features:
    """Each node that works will hold a copy, so the smallest decides."""
    store_bytes = min(node.store_bytes for node in look().nodes if node.cpus)
    with pause_after_storage_errors():
        return compute.features_for_fits(table, STORE_SHARE * store_bytes)


def _has_bfloat16() -> bool:
    from auricle import hardware

    with on_assigned_card():
        return hardware.has_bfloat16(hardware.device())


def _apply(function: Callable[[Any], T], item: Any) -> T:
    return function(item)


@cache
def _remote(function: Callable[..., Any], request: Request, variables: Variables = ()) -> Any:
    import ray

    # max_calls=0 keeps GPU workers warm.
    options = {"max_calls": 0, "max_retries": RETRIES, "retry_exceptions": [StorageError]}
    return ray.remote(**options, **task_options(request, variables))(function)


@dataclass(frozen=True)
class _Task:
    dataset: Dataset
    job: FitJob
    shared_job: Any  # its copy in Ray's object store
    fits: list[Fit]
    request: Request
    stack: int | None


class RayTaskExecutor(Executor):
    uses_ray = True
    # Ray gives a warm worker only to tasks with the same environment, and Tune adds to that of its trials' tasks.
    variables: Variables = ()
    _cluster: Cluster | None = None
    _features: Any = None  # one copy in each node's shared memory
    _features_key: str | None = None

    def connect(self) -> Cluster:
        if self._cluster is None:
            self._cluster = connect(self.compute, self.workspace)
        return self._cluster

    def slots(self, spec: FitSpec) -> int:
        return self.connect().slots(self._request(spec))

    def watch(self, spec: FitSpec) -> None:
        self.connect().watch(self._request(spec))

    def has_bfloat16(self) -> bool:
        cluster = self.connect()
        if (request := cluster.request(share_gpu=True)).gpus:
            return cluster.call(_has_bfloat16, request)
        on_present = on_each_node(processor.has_bfloat16, needing="CPU")
        return all(on_present) if on_present else cluster.call(processor.has_bfloat16, request)

    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        cluster, request = self.connect(), Request(1)
        import ray

        tasks = deque(_remote(_apply, request).remote(function, item) for item in items)
        try:
            while tasks:
                cluster.finish(tasks[0], request)
                yield _result(tasks.popleft())
        finally:
            for unfinished in tasks:
                ray.cancel(unfinished)

    def extract(self, plan: ExtractionPlan) -> Iterator[Extracted]:
        return ray_data.extract(plan, self.workspace, self.connect())

    def prepare(self, dataset: Dataset, spec: FitSpec) -> None:
        if self._features_key == dataset.key:
            return
        table, request = dataset.table, self._request(spec)
        codes = [features.code for features in table.inputs.values()]
        if self.compute.stream or table.nbytes <= LOADED_BY_DRIVER_BYTES:
            self._features = put(self.compute.features_for_fits(table, LOADED_BY_DRIVER_BYTES), codes)
        else:
            self._features = _remote(load_features, request).remote(put(table, codes), self.compute)
        self._features_key = dataset.key

    def fit(self, requests: list[FitRequest], alone: bool = True) -> Iterator[list[FitResult]]:
        cluster, sharers = self.connect(), len(requests) * (1 if alone else 2)
        import ray

        waiting = deque(task for request in requests for task in self._tasks(request, sharers))
        running: dict[Any, _Task] = {}
        try:
            while waiting or running:
                while waiting and len(running) < TASKS_PER_SLOT * cluster.slots(waiting[0].request):
                    task = waiting.popleft()
                    running[self._submit(task)] = task
                # It wakes now and then, to give work to nodes that have joined.
                if done := cluster.done_shortly(list(running), next(iter(running.values())).request):
                    yield _collect(done, running.pop(done), waiting)
        finally:
            for unfinished in running:
                ray.cancel(unfinished)

    def _request(self, spec: FitSpec) -> Request:
        cluster = self.connect()
        if not learner_of(spec.model).by_gradient:
            return Request(self.compute.cpus)
        return cluster.request(share_gpu=not spec.tunes_encoder)

    def _tasks(self, wanted: FitRequest, sharers: int) -> list[_Task]:
        """Equal tasks, as many as keeps every worker busy to the end."""
        job, spec = wanted.job, wanted.job.spec
        request, slots = self._request(spec), self.slots(spec)
        is_quick = learner_of(spec.model).is_quick(spec, bool(request.gpus))
        most = max(QUICK_FITS_PER_TASK["gpu" if request.gpus else "cpu"] if is_quick else 1, self.compute.stack or 1)
        # Fits that can share a stack become neighbours.
        fits = sorted(wanted.fits, key=lambda fit: (spec.training.batches(len(fit.train)), fit.fold))
        workers = slots if len(fits) > most else max(1, slots // sharers)
        if request.gpus and is_quick and spec.small and not self.compute.stack:
            workers = min(workers, -(-len(fits) // FEWEST_SMALL_FITS_ON_A_GPU))
        rounds = -(-len(fits) // (workers * most))
        count = min(len(fits), workers * rounds)
        parts = [fits[len(fits) * n // count : len(fits) * (n + 1) // count] for n in range(count)]
        shared_job = put(job, spec.codes)
        return [_Task(wanted.dataset, job, shared_job, part, request, self.compute.stack) for part in parts]

    def _submit(self, task: _Task) -> Any:
        self.prepare(task.dataset, task.job.spec)
        allowance = Allowance(self.compute.cpus, task.request.gpus, task.stack, self._features_key)
        remote_fits = _remote(run_fits, task.request, self.variables)
        return remote_fits.remote(task.shared_job, self._features, task.fits, allowance)


def _result(done: Any, expected: tuple[type[Exception], ...] = ()) -> Any:
    """What a task gave, once Ray has finished or given up on it."""
    import ray

    try:
        with plain_errors():
            return ray.get(done)
    except expected:
        raise
    except ray.exceptions.RayError as error:  # the cluster's fault, so no fit is said to have failed
        raise RunFailed(
            f"Ray could not run a task. Finished work is kept, and the same command continues.\n{error}"
        ) from None


def _collect(done: Any, task: _Task, waiting: deque[_Task]) -> list[FitResult]:
    import ray

    died = ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError
    try:
        return _result(done, died)
    except died:
        return _halve(task, waiting)


def _halve(task: _Task, waiting: deque[_Task]) -> list[FitResult]:
    """A worker that dies every time most likely lacks memory. Keep what it stored, and stack half as many fits."""
    stored = [FitResult.from_row(row) for row in task.job.records.read({fit.key for fit in task.fits})]
    done = {result.key for result in stored}
    rest = [fit for fit in task.fits if fit.key not in done]
    stack = min(task.stack or len(rest), len(rest)) if task.job.spec.stackable else 1
    if stack > 1:
        waiting.append(replace(task, fits=rest, stack=stack // 2))
        return stored
    return stored + [
        FitResult.failed(fit, f"it ran out of memory, or its worker kept dying; {SMALLER}") for fit in rest
    ]
