"""Layers whose state must agree when several workers train one model."""

from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

T = TypeVar("T")


def workers() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def from_first_worker(value: T) -> T:
    shared = [value]
    if workers() > 1:
        distributed.broadcast_object_list(shared)
    return shared[0]


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _Sum.apply(gradient)


def summed(values: Tensor) -> Tensor:
    """The sum over all workers, with gradients."""
    return values if workers() == 1 else _Sum.apply(values)


class SharedBatchNorm(nn.Module):
    """Batch norm over every worker's part of the batch. torch's SyncBatchNorm does that on GPUs only."""

    def __init__(self, layer: nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) -> None:
        super().__init__()
        # The same tensors under the same names, so that the saved weights load into the plain layer.
        self.weight, self.bias, self.eps, self.momentum = layer.weight, layer.bias, layer.eps, layer.momentum or 0.1
        self.running_mean: Tensor | None
        self.running_var: Tensor | None
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            self.register_buffer(name, getattr(layer, name))

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            kept = self.running_mean, self.running_var
            return nn.functional.batch_norm(values, *kept, self.weight, self.bias, kept[0] is None, eps=self.eps)
        rows = values.float().movedim(1, -1)
        flat = rows.flatten(0, -2)
        count = summed(flat.new_full((), len(flat)))
        mean = summed(flat.sum(0)) / count
        variance = summed((flat - mean).square().sum(0)) / count
        if self.running_mean is not None and self.running_var is not None:
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum)
        rows = (rows - mean) * (variance + self.eps).rsqrt()
        return (rows if self.weight is None else rows * self.weight + self.bias).movedim(-1, 1).to(values.dtype)


def share_batch_norm(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, name, SharedBatchNorm(layer))
