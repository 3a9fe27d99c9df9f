"""A connected cluster: what each worker asks it for, and waiting for nodes that can give that."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from auricle import console
from auricle.errors import RunFailed, UserError
from auricle.execution import connection
from auricle.execution.autoscaler import find_autoscaler
from auricle.execution.capacity import Autoscaler, Capacity, Node, Request
from auricle.execution.connection import plain_errors
from auricle.execution.executor import RETRIES, Compute
from auricle.execution.ray_cards import task_options
from auricle.storage.workspace import Workspace

T = TypeVar("T")

SMALL_FITS_PER_GPU = 4
LOOK_EVERY_SECONDS, SAY_EVERY_SECONDS = 1, 60
# With no node to work on. Machines take minutes to boot; without an autoscaler, one may at best be about to join.
AUTOSCALER_PATIENCE, FIXED_PATIENCE = 1800, 30


class Cluster:
    def __init__(self, compute: Compute, autoscaler: Autoscaler | None) -> None:
        self.compute, self.autoscaler = compute, autoscaler
        self._seen, self._seen_at = look(autoscaler), time.time()
        self._has_gpus = False
        self._waits: dict[Request, tuple[float, float]] = {}  # when each began, and when it was last spoken of

    @property
    def capacity(self) -> Capacity:
        if time.time() - self._seen_at > LOOK_EVERY_SECONDS:
            self._seen, self._seen_at = look(self.autoscaler), time.time()
        return self._seen

    def request(self, share_gpu: bool = False) -> Request:
        """For a network: with a GPU, if the cluster has or may add one."""
        if self.compute.gpus is not None:
            return Request(self.compute.cpus, self.compute.gpus)
        with_gpu = Request(self.compute.cpus, 1 / SMALL_FITS_PER_GPU if share_gpu else 1)
        # If the last GPU node goes, the run waits for another, and doesn't crawl on without one.
        self._has_gpus = self._has_gpus or self.capacity.slots(with_gpu) > 0
        return with_gpu if self._has_gpus else Request(self.compute.cpus)

    def slots(self, request: Request) -> int:
        """How many such workers to ask for. Asking is what makes an autoscaler add nodes."""
        return max(1, self.capacity.slots(request))

    def call(self, function: Callable[[], T], request: Request) -> T:
        """On a worker, once there is one."""
        import ray

        result = ray.remote(lambda: function()).options(max_retries=RETRIES, **task_options(request)).remote()
        self.finish(result, request)
        with plain_errors():
            return ray.get(result)

    def finish(self, task: Any, request: Request) -> None:
        while not self.done_shortly([task], request):
            pass

    def done_shortly(self, tasks: list[Any], request: Request) -> Any:
        """One of the tasks that is done, or None after a moment."""
        import ray

        done, _ = ray.wait(tasks, timeout=LOOK_EVERY_SECONDS, fetch_local=False)
        if done and request not in self._waits:
            return done[0]
        self.watch(request)
        return done[0] if done else None

    def watched(self, results: Iterator[T], request: Request, workers: int = 1) -> Iterator[T]:
        """From a library that would wait for nodes in silence, and for ever."""
        with ThreadPool(1) as helper:  # whose thread doesn't keep the process alive, if the wait is given up
            while True:
                following = helper.apply_async(next, (results, None))
                following.wait(LOOK_EVERY_SECONDS)
                while not following.ready():
                    self.watch(request, workers)
                    following.wait(LOOK_EVERY_SECONDS)
                if (result := following.get()) is None:
                    return
                yield result

    def watch(self, request: Request, workers: int = 1) -> None:
        """Called while work is waiting. If no node can run it, say so now and then, and give up in the end."""
        now, wanted = time.time(), f"{'a worker' if workers == 1 else f'{workers} workers'} with {request}"
        if (present := self.capacity.present(request)) >= workers:
            if waited := self._waits.pop(request, None):
                console.say(f"The cluster has room for {wanted}, after {console.duration(now - waited[0])}.")
            return
        began, said = self._waits.setdefault(request, (now, 0))
        patience = self.compute.wait or (AUTOSCALER_PATIENCE if self.autoscaler else FIXED_PATIENCE)
        if now - began > patience:
            del self._waits[request]
            cause = "`ray status` shows why the autoscaler adds none" if self.autoscaler else "it has no autoscaler"
            raise RunFailed(
                f"After {console.duration(patience)}, the cluster still has no room for {wanted}; {cause}. "
                "Add a node, or raise compute.wait. Finished work is kept, and the same command continues."
            )
        if now - said > SAY_EVERY_SECONDS:
            self._waits[request] = began, now
            hope = "the autoscaler to add a node" if self.autoscaler else "a node to join"
            left = console.duration(patience - (now - began))
            console.say(
                f"Waiting for {hope}, for up to {left}: the run needs {wanted}, and there is room for {present}."
            )


def look(autoscaler: Autoscaler | None = None) -> Capacity:
    """The nodes that are alive now."""
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    head, *workers = sorted(alive, key=lambda resources: not any(name.endswith("_head__") for name in resources))
    return Capacity(Node.of(head), list(map(Node.of, workers)), autoscaler)


def connect(compute: Compute, workspace: Workspace) -> Cluster:
    """A cluster that can meet the request, now or once it has grown."""
    connection.start(compute.address)
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    found = on_each_node(partial(_survey, workspace, port))
    cluster = Cluster(compute, next(filter(None, found), None))
    capacity, any_worker = cluster.capacity, Request(1, compute.gpus or 0)
    if not capacity.slots(Request(1)) and not (capacity.autoscaler and capacity.has_known_limit):
        cluster.call(workspace.require_visible, any_worker)  # only the first node will show what kind they are
        cluster = Cluster(compute, cluster.autoscaler)
    if reason := cluster.capacity.why_never(cluster.request(), compute.workers or 1):
        raise UserError(reason)
    _say_if_busy(cluster.capacity, cluster.request(share_gpu=True))
    return cluster


def _survey(workspace: Workspace, port: str) -> Autoscaler | None:
    workspace.require_visible()
    return find_autoscaler(port)


def _say_if_busy(capacity: Capacity, request: Request) -> None:
    import ray

    free = ray.available_resources()
    if capacity.present(request) and (free.get("CPU", 0) < request.cpus or free.get("GPU", 0) < request.gpus):
        console.say(f"Waiting for {request}: other work is using the cluster. `ray status` shows how much.")


def on_each_node(function: Callable[[], T], needing: str | None = None) -> list[T]:
    """Call `function` on each node, or on each that has the resource `needing`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] and (needing is None or node["Resources"].get(needing))]
    others = {node["NodeID"] for node in nodes} - {ray.get_runtime_context().get_node_id()}
    probe = ray.remote(num_cpus=0)(lambda: function())
    places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in others]
    elsewhere = [probe.options(scheduling_strategy=place).remote() for place in places]
    here = [function()] if len(others) < len(nodes) else []
    with plain_errors():
        return [*here, *ray.get(elsewhere)]
