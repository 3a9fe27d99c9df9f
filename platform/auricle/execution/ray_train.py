"""One fit on several workers with Ray Train. Each runs the same loop on its share of every batch."""

import logging
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby
from multiprocessing.pool import ThreadPool
from typing import Any

import psutil

from auricle import processor
from auricle.errors import ModelFailed, RunFailed, Vanished
from auricle.execution.capacity import Request
from auricle.execution.connection import plain_errors, put
from auricle.execution.executor import RETRIES, FitJob, FitRequest
from auricle.execution.ray_cards import SEEING_ALL_CARDS, on_assigned_card
from auricle.execution.ray_tasks import RayTaskExecutor
from auricle.execution.worker import fit_resumably, pause_after_storage_errors
from auricle.storage.checkpoints import Checkpoints
from auricle.training.learner import Allowance
from auricle.training.learners import learner_of
from auricle.training.spec import Fit, FitResult, FitSpec

TEAM_TIMEOUT = timedelta(minutes=30)  # as in TorchTrainer; NCCL's own is ten


class RayTrainExecutor(RayTaskExecutor):
    """Features, and models that have no gradients to share, are left to tasks."""

    def slots(self, spec: FitSpec) -> int:
        """Teams."""
        return max(1, super().slots(spec) // self._team(spec))

    def watch(self, spec: FitSpec) -> None:
        self.connect().watch(self._request(spec), self._team(spec))

    def fit(self, requests: list[FitRequest], alone: bool = True) -> Iterator[list[FitResult]]:
        if plain := [one for one in requests if not learner_of(one.job.spec.model).by_gradient]:
            yield from super().fit(plain, alone)
        networks = [one for one in requests if learner_of(one.job.spec.model).by_gradient]
        for _, alike in groupby(networks, lambda one: one.dataset.key):
            own = list(alike)
            spec, work = own[0].job.spec, [(one.job, fit) for one in own for fit in one.fits]
            self.prepare(own[0].dataset, spec)
            with ThreadPool(min(len(work), self.slots(spec))) as teams:
                results = teams.imap_unordered(lambda pair: [self._train(*pair)], work)
                yield from self.connect().watched(results, self._request(spec), self._team(spec))

    def _team(self, spec: FitSpec) -> int:
        return (self.compute.workers or 1) if learner_of(spec.model).by_gradient else 1

    def _request(self, spec: FitSpec) -> Request:
        return self.connect().request() if learner_of(spec.model).by_gradient else super()._request(spec)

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
        rows = job.records.read_group([fit.key]) or job.records.read({fit.key})
        if not rows:
            raise Vanished("A fit's record was deleted as soon as it was written. Run the same command again.")
        checkpoints.clear()
        return FitResult.from_row(rows[0])

    def _trainer(self, job: FitJob, fit: Fit, checkpoints: Checkpoints) -> Any:
        import ray.train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        request = self._request(job.spec)
        resources = {"CPU": request.cpus} | ({"GPU": request.gpus} if request.gpus else {})
        allowance = Allowance(self.compute.cpus, request.gpus)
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
                worker_runtime_env={"env_vars": SEEING_ALL_CARDS} if request.gpus else None,
            ),
        )


def _work(config: dict[str, Any]) -> None:
    import ray
    from torch import distributed

    job, features, fit, allowance, checkpoints = config["work"]
    processor.keep_freed_memory()
    with pause_after_storage_errors(), on_assigned_card():
        _join_team(whole_card=allowance.gpu_share == 1)
        fit_resumably(ray.get(job), ray.get(features), fit, allowance, checkpoints, leads=distributed.get_rank() == 0)


def _join_team(whole_card: bool) -> None:
    """TorchTrainer would do this too, but its rendezvous listens on every interface and its driver imports torch."""
    import ray.train.collective
    from torch import distributed

    from auricle import hardware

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
    device = hardware.device()  # which selects the card, or every worker would talk through the first
    # NCCL refuses two workers on one card.
    use_nccl = whole_card and device.type == "cuda"
    if use_nccl and "TORCH_NCCL_BLOCKING_WAIT" not in os.environ:
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # a lost peer is an error, not a hang
    backend = "cpu:gloo,cuda:nccl" if use_nccl else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=TEAM_TIMEOUT)
