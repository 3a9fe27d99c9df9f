"""Bresson and Laurent's residual gated graph convolution, dense over a shared topology."""

from typing import Any

import torch
from torch import Tensor, nn

EPSILON = 1e-6


class _GatedMean(torch.autograd.Function):
    """Each target's mean of the messages, weighted by sigmoid gates. By hand, the gradient takes half the passes."""

    @staticmethod
    def forward(raw: Tensor, message: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, then what the gradient needs."""
        gates = raw.sigmoid() if real is None else raw.sigmoid().mul_(real.view(*raw.shape[1:3], 1))
        total = gates.sum(2) + EPSILON
        return (gates * message[:, None]).sum(2) / total, gates, total

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        mean, gates, total = output
        ctx.save_for_backward(gates, inputs[1], total, mean)
        ctx.mark_non_differentiable(gates, total)
        ctx.set_materialize_grads(False)

    @staticmethod
    def vmap(info: Any, dims: tuple[int, ...], raw: Tensor, message: Tensor, real: Tensor | None) -> Any:  # type: ignore[override]
        """Samples don't meet here, so the fits of a stack are one long batch."""
        raw, message = (values.movedim(dim, 0).flatten(0, 1) for values, dim in zip((raw, message), dims))
        return tuple(part.unflatten(0, (info.batch_size, -1)) for part in _GatedMean.apply(raw, message, real)), 0

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: None) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        gates, message, total, mean = ctx.saved_tensors
        weighted = gates * (gradient / total)[:, :, None]
        by_message = weighted.sum(1)
        weighted.mul_(message[:, None] - mean[:, :, None])
        return weighted.addcmul_(weighted, gates, value=-1), by_message, None


class GatedLayer(nn.Module):
    """Nodes are [batch, node, width] and edges [batch, target, source, width].

    The first layer's edges are one vector, shared by all. The last layer's go nowhere, so it doesn't update them.
    """

    def __init__(self, before: int, width: int, last: bool) -> None:
        super().__init__()
        self.project = nn.Linear(before, 4 * width)  # a node as itself, as a message, as a source and as a target
        self.edge = nn.Linear(before, width, bias=False)
        self.node_norm = nn.BatchNorm1d(width)
        self.edge_norm = None if last else nn.BatchNorm1d(width)
        self.residual = before == width

    def _projected(self, nodes: Tensor) -> Tensor:
        # Batch norm cancels the first two biases, so their gradient is rounding error, which Adam would follow.
        cancelled, of_gates = self.project.bias.chunk(2)
        return nn.functional.linear(nodes, self.project.weight, torch.cat([cancelled.detach(), of_gates]))

    def forward(self, nodes: Tensor, edges: Tensor, links: Tensor | None) -> tuple[Tensor, Tensor]:
        """`links` lists the real edges as target * nodes + source; None is the complete graph."""
        own, message, source, target = self._projected(nodes).chunk(4, -1)
        if edges.dim() == 1:
            raw = (target + self.edge(edges))[:, :, None] + source[:, None]
        else:
            ends = (target[:, :, None] + source[:, None]).flatten(0, 2)
            raw = torch.addmm(ends, edges.flatten(0, 2), self.edge.weight.T).view(*edges.shape[:3], -1)
        real = None if links is None else links.new_zeros(raw.shape[1] ** 2, dtype=raw.dtype).index_fill(0, links, 1)
        gathered, *_ = _GatedMean.apply(raw, message.contiguous(), real)
        new_nodes = self.node_norm((own + gathered).flatten(0, 1)).relu().view_as(own)
        new_nodes = nodes + new_nodes if self.residual else new_nodes
        if self.edge_norm is None:
            return new_nodes, edges
        if links is None:
            new_edges = self.edge_norm(raw.flatten(0, 2)).relu_().view_as(raw)
        else:  # absent edges must stay out of the batch statistics
            listed = raw.flatten(1, 2).index_select(1, links)
            listed = self.edge_norm(listed.flatten(0, 1)).relu_().view_as(listed)
            new_edges = torch.zeros_like(raw).flatten(1, 2).index_copy(1, links, listed).view_as(raw)
        return new_nodes, edges.to(raw.dtype) + new_edges if self.residual else new_edges
