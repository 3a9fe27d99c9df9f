"""Which fits train as one stack, and what to do when a stack is too large."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch

from auricle import hardware
from auricle.errors import out_of_memory
from auricle.features.table import COVARIATES
from auricle.models.nodes import Nodes
from auricle.training.batches import Source
from auricle.training.loop import Trainer
from auricle.training.network import Network
from auricle.training.spec import Fit, FitResult, FitSpec

# A stack is fastest while its weights, gradients and moments stay in the last-level cache.
CPU_STACK_BYTES = 128 << 20
BYTES_PER_WEIGHT = 16
# On a card, two checkpoints count too, as do copies in bfloat16 and what a step needs only for a moment.
GPU_BYTES_PER_WEIGHT = 40
GPU_BYTES_PER_SAVED_BYTE = 4
MEASURED_SAMPLES = 2


def stack_size(spec: FitSpec, source: Source, gpu_share: float) -> int:
    network = Network(spec)
    weights = sum(weight.numel() for weight in network.parameters())
    if source.device.type != "cuda":
        return max(1, CPU_STACK_BYTES // (BYTES_PER_WEIGHT * weights))
    batch = min(spec.training.batch_size, source.chunks)
    each = GPU_BYTES_PER_WEIGHT * weights + GPU_BYTES_PER_SAVED_BYTE * batch * sample_bytes(network, spec, source)
    return max(1, (hardware.budget(source.device, gpu_share) - source.bytes_on_card) // each)


def sample_bytes(network: Network, spec: FitSpec, source: Source) -> int:
    """The inputs of a sample of the greatest length, and what the network saves of it for the gradient."""
    inputs = {}
    for name, width in spec.widths_with_covariates.items():
        times = torch.zeros(MEASURED_SAMPLES, 1 if name == COVARIATES else max(1, source.lengths[name].max()))
        inputs[name] = Nodes(torch.zeros(*times.shape, width), times == 0, times)
    saved = [nodes.values for nodes in inputs.values()]

    def save(tensor: torch.Tensor) -> int:
        saved.append(tensor.detach())
        return len(saved) - 1

    with torch.autograd.graph.saved_tensors_hooks(save, saved.__getitem__):
        network(inputs)
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in saved}
    weights = {weight.data_ptr() for weight in network.parameters()}
    return sum(size for place, size in sizes.items() if place not in weights) // MEASURED_SAMPLES


def stacks(spec: FitSpec, fits: list[Fit], size: int) -> Iterator[list[Fit]]:
    """Only fits with equal batches share a stack, so that each trains as it would alone."""
    alike = defaultdict(list)
    for fit in fits:
        alike[spec.training.batches(len(fit.train))].append(fit)
    for group in alike.values():
        for part in np.array_split(np.arange(len(group)), -(-len(group) // size)):
            yield [group[at] for at in part]


def train_stack(
    spec: FitSpec, source: Source, targets: np.ndarray, fits: list[Fit], always_vmap: bool, gpu_share: float
) -> list[FitResult]:
    """Train fits together, or in halves if they don't fit in memory. Only a lone fit may take more than the share."""
    try:
        with hardware.limited_to(source.device, gpu_share) if len(fits) > 1 else nullcontext():
            return Trainer(spec, source, targets, fits, always_vmap).run()
    except (MemoryError, RuntimeError) as error:
        if len(fits) == 1 or not out_of_memory(error):
            raise
    gc.collect()  # the failed try's tensors may be held by a cycle
    halves = fits[: len(fits) // 2], fits[len(fits) // 2 :]
    return [result for half in halves for result in train_stack(spec, source, targets, half, always_vmap, gpu_share)]
