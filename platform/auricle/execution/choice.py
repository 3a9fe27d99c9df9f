"""Which executor the settings ask for."""

from auricle.execution.executor import Compute, Executor
from auricle.execution.local import LocalExecutor
from auricle.execution.ray_tasks import RayTaskExecutor
from auricle.execution.ray_train import RayTrainExecutor
from auricle.storage.workspace import Workspace


def choose_executor(compute: Compute, workspace: Workspace) -> Executor:
    if compute.local:
        return LocalExecutor(compute, workspace)
    if compute.workers:
        return RayTrainExecutor(compute, workspace)
    return RayTaskExecutor(compute, workspace)
