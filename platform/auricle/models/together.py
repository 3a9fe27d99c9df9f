"""Layers whose state must agree when several workers train one model."""

from types import MethodType

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm


def workers() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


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


def share_batch_norm(network: nn.Module) -> None:
    """Normalise over every worker's part of the batch. torch's SyncBatchNorm does that on GPUs only."""
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            layer.forward = MethodType(_shared_forward, layer)  # type: ignore[method-assign]


def _shared_forward(layer: nn.BatchNorm1d, values: Tensor) -> Tensor:
    if not layer.training:
        return type(layer).forward(layer, values)
    rows = values.float().movedim(1, -1)
    flat = rows.flatten(0, -2)
    count = summed(flat.new_full((), len(flat)))
    mean = summed(flat.sum(0)) / count
    variance = summed((flat - mean).square().sum(0)) / count
    if layer.running_mean is not None and layer.running_var is not None:
        layer.running_mean.lerp_(mean.detach(), layer.momentum or 0.1)
        layer.running_var.lerp_(variance.detach() * count / (count - 1), layer.momentum or 0.1)
    rows = (rows - mean) * (variance + layer.eps).rsqrt()
    return (rows * layer.weight + layer.bias if layer.affine else rows).movedim(-1, 1).to(values.dtype)
