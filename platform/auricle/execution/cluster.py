"""Connecting to Ray, and checking a request against what the cluster has."""

import atexit
import logging
import math
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from auricle import errors
from auricle.console import redirected
from auricle.errors import UserError
from auricle.execution.executor import RETRIES, Compute
from auricle.execution.private_ray import keep_to_loopback, private_environment, without_services
from auricle.storage.code import Code
from auricle.storage.workspace import Workspace

T = TypeVar("T")

SMALL_FITS_PER_GPU = 4

_QUIET = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_DEDUP_LOGS_SKIP_REGEX": r"Task \S+ failed\. There are \d+ retries",  # each would come with a traceback
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    "RAY_SCHEDULER_EVENTS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


@dataclass(frozen=True)
class Cluster:
    """What a connected cluster offers."""

    compute: Compute
    cpus: float
    gpus: float
    largest_node_cpus: float

    def request(self, share_gpu: bool = False) -> dict[str, float]:
        """The resources of one worker."""
        usual = (1 / SMALL_FITS_PER_GPU if share_gpu else 1) if self.gpus else 0
        return {"num_cpus": self.compute.cpus, "num_gpus": usual if self.compute.gpus is None else self.compute.gpus}

    def slots(self, share_gpu: bool = False) -> int:
        """How many such workers can run at once."""
        request = self.request(share_gpu)
        by_gpu = self.gpus / request["num_gpus"] if request["num_gpus"] else math.inf
        return int(min(self.cpus / request["num_cpus"], by_gpu))

    def check(self) -> None:
        if self.compute.cpus > self.largest_node_cpus:
            raise UserError(
                f"Each worker asks for {self.compute.cpus} CPUs, but no node has more than "
                f"{self.largest_node_cpus:g}. Lower compute.cpus or add a larger node."
            )
        if self.compute.gpus and not self.gpus:
            raise UserError("compute.gpus asks for a GPU, but the cluster has none. Remove it or add a GPU node.")
        if (self.compute.workers or 1) > self.slots():
            raise UserError(
                f"{self.compute.workers} workers can never start: the cluster has {self.cpus:g} CPUs and "
                f"{self.gpus:g} GPUs, enough for {self.slots()}. Lower --workers or add nodes."
            )


def connect(compute: Compute, workspace: Workspace) -> Cluster:
    """Use the running Ray, join the one at an address, or start a private one."""
    _start(compute.address or os.environ.get("RAY_ADDRESS"))
    import ray

    nodes, resources = [node for node in ray.nodes() if node["Alive"]], ray.cluster_resources()
    largest = max(node["Resources"].get("CPU", 0) for node in nodes)
    cluster = Cluster(compute, resources.get("CPU", 0), resources.get("GPU", 0), largest)
    cluster.check()
    on_each_node(workspace.require_visible)
    return cluster


def _start(address: str | None) -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    # By default, a task that Ray's memory monitor kills is retried for ever, and its stack would never be halved.
    os.environ.setdefault("RAY_task_oom_retries", str(RETRIES))
    private = address in (None, "local")
    if private or str(address).startswith(("127.", "localhost")):
        keep_to_loopback()
    import ray

    if ray.is_initialized():
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    # Ray would leave its own debugger set, which fails in any process that has no Ray.
    debugger = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}
    if private:
        with _environment(private_environment() | debugger), _muted(), without_services():
            ray.init(address="local", include_dashboard=False, **quiet)
        atexit.register(ray.shutdown)  # before Ray's own hook, which first sleeps for log messages
        return
    try:
        with _environment(debugger), _muted():
            ray.init(address=address, **quiet)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"The Ray cluster at {address} can't be joined: {error} Check --address.") from None


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _muted() -> Iterator[None]:
    """Ray's native code announces itself on both streams, whatever its log level."""
    with open(os.devnull, "wb") as nowhere, redirected(1, nowhere.fileno()), redirected(2, nowhere.fileno()):
        yield


def on_each_node(function: Callable[[], T], needing: str | None = None) -> list[T]:
    """Call `function` on each node, or on each that has the resource `needing`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:  # this one
        return [function()]
    probe = ray.remote(num_cpus=0)(lambda: function())
    chosen = [node["NodeID"] for node in nodes if needing is None or node["Resources"].get(needing)]
    places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in chosen]
    with plain_errors():
        return ray.get([probe.options(scheduling_strategy=place).remote() for place in places])


def put(value: object, codes: Iterable[Code]) -> Any:
    """Put `value` in Ray's object store, together with the user's code in it, as that code is now."""
    import ray

    for name in {name for code in codes for name in code.modules} & sys.modules.keys():
        ray.cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return ray.put(value)
    except (TypeError, pickle.PicklingError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise UserError(
            f"Your code can't be sent to Ray's workers: {cause}. Make such objects inside the function that uses "
            "them, or run with --local."
        ) from None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a worker's own message in place of the traceback that Ray wraps it in."""
    try:
        yield
    except Exception as error:
        pending: list[object] = [error]
        while pending:
            cause = pending.pop()
            if isinstance(cause, Exception) and type(cause).__module__ == errors.__name__:
                raise cause from None
            if cause is not None:
                pending += [getattr(cause, "cause", None), getattr(cause, "__cause__", None)]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
