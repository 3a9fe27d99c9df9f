"""One fit on several workers with Ray Train. Each runs the same loop on its share of every batch."""

import logging
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import psutil

from auricle import processor
from auricle.errors import ModelFailed, RunFailed, Vanished
from auricle.evaluation.dataset import Dataset
from auricle.execution.cluster import plain_errors, put
from auricle.execution.executor import RETRIES, FitJob, FitRequest
from auricle.execution.ray_tasks import RayTaskExecutor
from auricle.execution.worker import fit_resumably, pause_after_storage_errors
from auricle.storage.checkpoints import Checkpoints
from auricle.storage.files import in_threads
from auricle.training.learner import Allowance
from auricle.training.learners import learner_of
from auricle.training.spec import Fit, FitResult


class RayTrainExecutor(RayTaskExecutor):
    """Features, and models that have no gradients to share, are left to tasks."""

    def fit(self, dataset: Dataset, requests: list[FitRequest], callers: int = 1) -> Iterator[list[FitResult]]:
        if not all(learner_of(job.spec.model).has_weights for job, _ in requests):
            return super().fit(dataset, requests, callers)
        self.prepare(dataset)
        teams = self.connect().slots() // (self.compute.workers or 1)
        return in_threads(
            lambda work: [self._train(*work)], [(job, fit) for job, fits in requests for fit in fits], teams
        )

    def _train(self, job: FitJob, fit: Fit) -> FitResult:
        """Train until the fit is stored, starting from its checkpoint if it has one."""
        import ray.train

        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        checkpoints = Checkpoints.begin(self.workspace, fit.key)
        try:
            with plain_errors():
                self._trainer(job, fit, checkpoints).fit()
        except ModelFailed as failure:
            return FitResult.failed(fit, str(failure))
        except ray.train.TrainingFailedError as error:
            raise RunFailed(f"Training failed {RETRIES + 1} times; the same command resumes it.\n{error}") from None
        rows = job.records.read_group([fit.key])
        if not rows:
            raise Vanished("A fit's record was deleted as soon as it was written. Run the same command again.")
        checkpoints.clear()
        return FitResult.from_row(rows[0])

    def _trainer(self, job: FitJob, fit: Fit, checkpoints: Checkpoints) -> Any:
        import ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        request = self.connect().request()
        resources = {"CPU": request["num_cpus"]} | ({"GPU": request["num_gpus"]} if request["num_gpus"] else {})
        allowance = Allowance(self.compute.cpus, request["num_gpus"])
        shared_job = put(job, job.spec.codes)
        system, path = self.workspace.locate(checkpoints.folder)
        return DataParallelTrainer(
            _work,
            train_loop_config={"work": (shared_job, self._features, fit, allowance, checkpoints)},
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.compute.workers or 1, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=f"auricle-{uuid.uuid4().hex[:12]}",
                storage_path=path,
                storage_filesystem=system,
                failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            ),
        )


def _work(config: dict[str, Any]) -> None:
    import ray
    from torch import cuda, distributed

    job, features, fit, allowance, checkpoints = config["work"]
    _join_team(use_nccl=allowance.gpu_share == 1 and cuda.is_available())
    processor.keep_freed_memory()
    with pause_after_storage_errors():
        fit_resumably(ray.get(job), ray.get(features), fit, allowance, checkpoints, leads=distributed.get_rank() == 0)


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
