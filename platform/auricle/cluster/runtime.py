"""Connecting to Ray, and checking a request against what the cluster can ever give."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from auricle.cluster.private import LOOPBACK_ONLY, private_environment, stop_at_exit, without_services
from auricle.cluster.storage import MARKER, Workspace
from auricle.console import redirected
from auricle.errors import RunFailed, UserError
from auricle.plugins import PLUGINS
from auricle.settings import Settings

SMALL_FITS_PER_GPU = 4

_QUIET = {
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",
    "RAY_SCHEDULER_EVENTS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


class Compute(Settings):
    """Where work runs, and what each worker asks for."""

    address: str | None = None
    cpus: int = Field(1, ge=1)
    gpus: float | None = Field(None, ge=0, le=1)
    workers: int | None = Field(None, ge=1)
    stack: int | None = Field(None, ge=1)
    stream: bool | None = None


@dataclass(frozen=True)
class Cluster:
    """What a connected cluster offers, counting the nodes that its autoscaler may add."""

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
    from ray._private.state import state

    # Workers get a plug-in's code with their work, so the file need not exist on their machines.
    for module in PLUGINS.values():
        ray.cloudpickle.register_pickle_by_value(module)
    nodes = [node for node in ray.nodes() if node["Alive"]]
    scaling = state.get_cluster_config()
    kinds = [group.resources for group in scaling.node_group_configs if group.max_count] if scaling else []
    now, most = ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}
    cluster = Cluster(
        compute,
        cpus=max(now.get("CPU", 0), most.get("CPU", 0)),
        gpus=max(now.get("GPU", 0), most.get("GPU", 0)),
        largest_node_cpus=max(kind.get("CPU", 0) for kind in kinds + [node["Resources"] for node in nodes]),
    )
    cluster.check()
    if len(nodes) > 1:
        _check_shared(workspace, [node["NodeID"] for node in nodes])
    return cluster


def _start(address: str | None) -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    private = address in (None, "local")
    if private or str(address).startswith(("127.", "localhost")):
        os.environ.update(LOOPBACK_ONLY)
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        return
    if LOOPBACK_ONLY.items() <= os.environ.items():
        ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read the variable if the program imported it first
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if not private:
        try:
            with _muted():
                ray.init(address=address, **quiet)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"The Ray cluster at {address} can't be joined: {error} Check --address.") from None
        return
    before = os.environ.copy()
    os.environ.update(changes := private_environment())
    try:
        with _muted(), without_services():
            ray.init(address="local", include_dashboard=False, **quiet)
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
    stop_at_exit()


@contextmanager
def _muted() -> Iterator[None]:
    """Ray's native code announces itself on both streams, whatever its log level."""
    with open(os.devnull, "wb") as nowhere, redirected(1, nowhere.fileno()), redirected(2, nowhere.fileno()):
        yield


def require_shared(workspace: Workspace) -> None:
    """Called on a worker before it does work whose results it could not hand back."""
    if not workspace.exists(MARKER):
        raise UserError(
            f"A node of the cluster can't see the workspace {workspace.root}. "
            "Give --workspace a folder that all nodes share, or an s3:// or gs:// URI."
        )


def _check_shared(workspace: Workspace, nodes: list[str]) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe = ray.remote(num_cpus=0)(require_shared)
    places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
    with plain_errors():
        ray.get([probe.options(scheduling_strategy=place).remote(workspace) for place in places])


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a worker's own message in place of the traceback that Ray wraps it in."""
    try:
        yield
    except Exception as error:
        pending: list[object] = [error]
        while pending:
            cause = pending.pop()
            if type(cause) in (UserError, RunFailed):
                assert isinstance(cause, Exception)
                raise cause from None
            if cause is not None:
                pending += [getattr(cause, "cause", None), getattr(cause, "__cause__", None)]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
