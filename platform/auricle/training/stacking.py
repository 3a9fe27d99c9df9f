"""Which fits train as one stack, and what to do when a stack is too large."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from auricle.training.batches import Batches
from auricle.training.learner import out_of_memory
from auricle.training.loop import Trainer
from auricle.training.network import Network
from auricle.training.spec import Fit, FitResult, FitSpec

# A stack is fastest while its weights, gradients and moments stay in the last-level cache.
CPU_STACK_BYTES = 128 << 20
BYTES_PER_WEIGHT = 16
CHECKPOINTED_BYTES_PER_WEIGHT = 32
BYTES_PER_INPUT_VALUE = 64  # with the activations that it gives rise to


def stack_size(spec: FitSpec, source: Batches, gpu_share: float) -> int:
    on_gpu = source.device.type == "cuda"
    if not (on_gpu or spec.small):
        return 1
    weights = sum(weight.numel() for weight in Network(spec).parameters())
    if not on_gpu:
        return max(1, CPU_STACK_BYTES // (BYTES_PER_WEIGHT * weights))
    values = sum(int(source.lengths[name].max()) * width for name, width in spec.widths.items())
    each = CHECKPOINTED_BYTES_PER_WEIGHT * weights + BYTES_PER_INPUT_VALUE * values * spec.training.batch_size
    return max(1, int(torch.cuda.mem_get_info()[0] * gpu_share / 2) // each)


def stacks(spec: FitSpec, fits: list[Fit], size: int) -> Iterator[list[Fit]]:
    """Only fits with equal batches share a stack, so that each trains as it would alone."""
    alike = defaultdict(list)
    for fit in fits:
        alike[spec.training.batches(len(fit.train))].append(fit)
    for group in alike.values():
        for part in np.array_split(np.arange(len(group)), -(-len(group) // size)):
            yield [group[at] for at in part]


def train_stack(
    spec: FitSpec, source: Batches, targets: np.ndarray, fits: list[Fit], always_vmap: bool
) -> list[FitResult]:
    """Train fits together, or in halves if they don't fit in memory."""
    try:
        return Trainer(spec, source, targets, fits, always_vmap).run()
    except (MemoryError, RuntimeError) as error:
        if len(fits) == 1 or not out_of_memory(error):
            raise
    halves = fits[: len(fits) // 2], fits[len(fits) // 2 :]
    return [result for half in halves for result in train_stack(spec, source, targets, half, always_vmap)]
