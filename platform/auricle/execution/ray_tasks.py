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
from auricle.execution.cluster import Cluster, connect, on_each_node, plain_errors, put
from auricle.execution.executor import RETRIES, Executor, FitJob, FitRequest
from auricle.execution.worker import SMALLER, fit_groups, pause_after_storage_errors
from auricle.features.extraction import Extracted, ExtractionPlan
from auricle.training.learner import Allowance, Features
from auricle.training.learners import learner_of
from auricle.training.spec import Fit, FitResult, FitSpec

T = TypeVar("T")

QUICK_FITS_PER_TASK = {"cpu": 64, "gpu": 1024}
TASKS_PER_SLOT = 2  # so that a worker never waits for the driver


def run_fits(job: FitJob, features: Features, fits: list[Fit], allowance: Allowance) -> list[FitResult]:
    """The features come as an argument: a task that waits in `ray.get` lends its CPU, and Ray starts a worker more."""
    processor.keep_freed_memory()
    with pause_after_storage_errors():
        return [result for results in fit_groups(job, features, fits, allowance) for result in results]


@cache
def _remote_fits() -> Any:
    import ray

    # max_calls=0 keeps GPU workers warm; DEFAULT keeps tasks out of a Tune trial's placement group.
    options = {"max_calls": 0, "scheduling_strategy": "DEFAULT"}
    return ray.remote(max_retries=RETRIES, retry_exceptions=[StorageError], **options)(run_fits)


def _gpu_has_bfloat16() -> bool:
    from auricle import hardware

    return hardware.has_bfloat16(hardware.device())


@dataclass(frozen=True)
class _Task:
    job: FitJob
    shared_job: Any  # its copy in Ray's object store
    fits: list[Fit]
    resources: dict[str, float]
    stack: int | None


class RayTaskExecutor(Executor):
    uses_ray = True
    _cluster: Cluster | None = None
    _features: Any = None  # one copy in Ray's shared memory
    _features_key: str | None = None

    def connect(self) -> Cluster:
        if self._cluster is None:
            self._cluster = connect(self.compute, self.workspace)
        return self._cluster

    def slots(self) -> int:
        return self.connect().slots(share_gpu=True)

    def has_bfloat16(self) -> bool:
        request = self.connect().request(share_gpu=True)
        import ray

        if request["num_gpus"]:
            return bool(ray.get(ray.remote(**request)(_gpu_has_bfloat16).remote()))
        return all(on_each_node(processor.has_bfloat16, needing="CPU"))

    def spread(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        self.connect()
        import ray

        task = ray.remote(num_cpus=1, max_retries=RETRIES)(lambda item: function(item))
        for result in [task.remote(item) for item in items]:
            with plain_errors():
                yield ray.get(result)

    def extract(self, plan: ExtractionPlan) -> Iterator[Extracted]:
        return ray_data.extract(plan, self.workspace, self.connect())

    def prepare(self, dataset: Dataset) -> None:
        if self._features_key != dataset.key:
            self.connect()
            codes = [spec.code for spec in dataset.table.inputs.values()]
            self._features, self._features_key = put(self.compute.features_for_fits(dataset), codes), dataset.key

    def fit(self, dataset: Dataset, requests: list[FitRequest], callers: int = 1) -> Iterator[list[FitResult]]:
        self.prepare(dataset)
        import ray

        waiting = deque(task for request in requests for task in self._tasks(request, callers * len(requests)))
        most_running = TASKS_PER_SLOT * max(self._room(job.spec)[1] for job, _ in requests)
        running: dict[Any, _Task] = {}
        try:
            while waiting or running:
                while waiting and len(running) < most_running:
                    task = waiting.popleft()
                    running[self._submit(task)] = task
                (done,), _ = ray.wait(list(running))
                yield _collect(done, running.pop(done), waiting)
        finally:
            for unfinished in running:
                ray.cancel(unfinished)

    def _room(self, spec: FitSpec) -> tuple[dict[str, float], int]:
        """What one task asks for, and how many such tasks can run at once."""
        cluster = self.connect()
        if not learner_of(spec.model).has_weights:
            return {"num_cpus": self.compute.cpus, "num_gpus": 0}, int(cluster.cpus // self.compute.cpus)
        return cluster.request(share_gpu=not spec.tunes_encoder), cluster.slots(share_gpu=not spec.tunes_encoder)

    def _tasks(self, request: FitRequest, sharers: int) -> list[_Task]:
        """Equal tasks, as many as keeps every worker busy to the end."""
        job, spec = request.job, request.job.spec
        resources, slots = self._room(spec)
        on_gpu = bool(resources["num_gpus"])
        most = QUICK_FITS_PER_TASK["gpu" if on_gpu else "cpu"] if learner_of(spec.model).is_quick(spec, on_gpu) else 1
        most = max(most, self.compute.stack or 1)
        # Fits that can share a stack become neighbours.
        fits = sorted(request.fits, key=lambda fit: (spec.training.batches(len(fit.train)), fit.fold))
        workers = slots if len(fits) > most else max(1, slots // sharers)
        rounds = -(-len(fits) // (workers * most))
        count = min(len(fits), workers * rounds)
        parts = [fits[len(fits) * n // count : len(fits) * (n + 1) // count] for n in range(count)]
        shared_job = put(job, spec.codes)
        return [_Task(job, shared_job, part, resources, self.compute.stack) for part in parts]

    def _submit(self, task: _Task) -> Any:
        allowance = Allowance(self.compute.cpus, task.resources["num_gpus"], task.stack, self._features_key)
        return _remote_fits().options(**task.resources).remote(task.shared_job, self._features, task.fits, allowance)


def _collect(done: Any, task: _Task, waiting: deque[_Task]) -> list[FitResult]:
    """A task's results, once Ray has finished or given up on it."""
    import ray

    try:
        with plain_errors():
            return ray.get(done)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
        return _halve(task, waiting)
    except ray.exceptions.RayError as error:  # the cluster's fault, so no fit is said to have failed
        raise RunFailed(
            f"Ray could not run a task. Finished work is kept, and the same command continues.\n{error}"
        ) from None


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
