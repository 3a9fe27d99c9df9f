"""Keeping a Ray worker to the GPU that Ray gave it.

Ray names that card in CUDA_VISIBLE_DEVICES, which CUDA reads only once, so a warm worker would stay on its first
card whichever it is given next. Workers therefore see all of their node's cards, and select theirs by number.
NCCL needs that as well, to pass gradients from card to card.
"""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from auricle import cards
from auricle.execution.capacity import Request

SEEING_ALL_CARDS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def task_options(request: Request, variables: Iterable[tuple[str, str]] = ()) -> dict[str, Any]:
    environment = dict(variables) | (SEEING_ALL_CARDS if request.gpus else {})
    # DEFAULT keeps tasks out of a Tune trial's placement group.
    options = {"num_cpus": request.cpus, "num_gpus": request.gpus, "scheduling_strategy": "DEFAULT"}
    return options | {"runtime_env": {"env_vars": environment}} if environment else options


def on_assigned_card() -> AbstractContextManager[None]:
    """In a task or an actor. One that asked for no GPU sees them all, and must leave them alone."""
    import ray

    if not (assigned := ray.get_runtime_context().get_accelerator_ids()["GPU"]):
        return cards.given(None)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return cards.given(visible.split(",").index(assigned[0]) if visible else int(assigned[0]))
