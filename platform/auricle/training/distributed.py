"""One fit on several workers with Ray Train. Each runs the same loop on its share of every batch."""

import logging
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from auricle.cluster.runtime import Cluster, plain_errors, require_shared
from auricle.cluster.storage import Workspace
from auricle.errors import RunFailed
from auricle.training.config import Fit, Outcome, Recipe

MAX_RESTARTS = 3
CHECKPOINT_SHARE = 0.05  # of the training time, at most


@dataclass(frozen=True)
class Assignment:
    recipe: Recipe
    fit: Fit
    targets: np.ndarray
    features: Any  # a Ray reference to what `open_feed` takes
    workspace: Workspace
    # The first worker calls it with the outcome and the weights, so neither depends on the driver's survival.
    deliver: Callable[[Outcome, bytes], None]

    @property
    def folder(self) -> str:
        return f"checkpoints/{self.fit.key}"

    def epochs_saved(self) -> int:
        name = f"{self.folder}/epochs"
        return int(self.workspace.read(name)) if self.workspace.exists(name) else 0


def _join_team(use_nccl: bool) -> None:
    """TorchTrainer would do this too, but its rendezvous listens on every interface and its driver imports torch."""
    import ray.train.collective
    from torch import distributed

    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(found.address == host for found in addresses):
            os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interface))
    share = ray.train.collective.broadcast_from_rank_zero
    store: distributed.Store
    if context.get_local_world_size() == size:  # a TCP store would ask the name server about loopback
        store = distributed.FileStore(share(os.path.join(tempfile.gettempdir(), f"auricle-{uuid.uuid4().hex}")), size)
    else:
        listener = socket.create_server((host, 0)) if rank == 0 else None
        leader, port = share(listener and listener.getsockname())
        store = distributed.TCPStore(
            leader, port, size, rank == 0, master_listen_fd=listener.detach() if listener else None
        )
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if use_nccl else "gloo", store=store, rank=rank, world_size=size
    )


def _work(config: dict[str, Any]) -> None:
    import ray
    from safetensors.torch import load, save
    from torch import cuda, distributed

    from auricle.precision import prepare_worker
    from auricle.training.feed import open_feed
    from auricle.training.loop import Trainer

    job: Assignment = config["assignment"]
    prepare_worker(config["threads"])
    require_shared(job.workspace)
    _join_team(use_nccl=config["whole_gpu"] and cuda.is_available())
    trainer = Trainer(job.recipe, open_feed(ray.get(job.features), job.features.hex()), job.targets, [job.fit])
    name, first = f"{job.folder}/state.safetensors", trainer.rank == 0
    saved = [job.workspace.read(name) if first and job.workspace.exists(name) else None]
    distributed.broadcast_object_list(saved)
    if (state := saved.pop()) is not None:
        trainer.resume(load(state))
    due = 0.0
    while not trainer.selection.done:
        trainer.run_epoch()
        if first and (now := time.monotonic()) >= due:
            job.workspace.write(name, save({key: value.contiguous() for key, value in trainer.checkpoint().items()}))
            job.workspace.write(f"{job.folder}/epochs", str(trainer.selection.epochs).encode())
            due = now + (time.monotonic() - now) / CHECKPOINT_SHARE
    (outcome,) = trainer.finish()
    if first:
        job.deliver(outcome, save({key: values[0].contiguous() for key, values in trainer.stack.state.items()}))


def train_distributed(job: Assignment, cluster: Cluster) -> None:
    """Train until the fit is delivered, starting from its checkpoint if it has one."""
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    request = cluster.request()
    resources = {"CPU": request["num_cpus"]} | ({"GPU": request["num_gpus"]} if request["num_gpus"] else {})
    system, path = job.workspace.locate(job.folder)
    trainer = DataParallelTrainer(
        _work,
        train_loop_config={"assignment": job, "threads": cluster.compute.cpus, "whole_gpu": request["num_gpus"] == 1},
        scaling_config=ray.train.ScalingConfig(
            num_workers=cluster.compute.workers or 1, use_gpu="GPU" in resources, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=f"auricle-{uuid.uuid4().hex[:12]}",
            storage_path=path,
            storage_filesystem=system,
            failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
        ),
    )
    try:
        with plain_errors():
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RunFailed(f"Training failed {MAX_RESTARTS + 1} times; the same command resumes it.\n{error}") from None
    job.workspace.delete(job.folder)
