"""CUDA graphs. A small step spends its time launching kernels, and a graph launches them all at once."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from auricle.models.nodes import Inputs, Nodes

CALLS_BEFORE_RECORDING = 2  # the first warms the libraries up, and a shape that is rare doesn't repay a graph
MOST_GRAPHS = 32


class _Graph(NamedTuple):
    kernels: "torch.cuda.CUDAGraph"
    arguments: list[Tensor]
    result: Tensor


class Replayer:
    """Calls functions of a batch and some tensors. All else that they use must stay at its place in memory."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.graphs: dict[object, _Graph] = {}
        self._calls = Counter[object]()

    def __call__(self, function: Callable[..., Tensor], inputs: Inputs, *others: Tensor) -> Tensor:
        if not self.enabled:
            return function(inputs, *others)
        arguments = [*chain(*inputs.values()), *others]
        # By name, since holding a method would tie its trainer into a cycle, and its memory with it.
        key = function.__name__, *(tensor.shape for tensor in arguments)
        self._calls[key] += 1
        if self._calls[key] == CALLS_BEFORE_RECORDING + 1 and len(self.graphs) < MOST_GRAPHS:
            self._record(key, function, inputs, others)
        if (graph := self.graphs.get(key)) is None:
            return function(inputs, *others)
        for recorded, given in zip(graph.arguments, arguments):
            recorded.copy_(given)
        graph.kernels.replay()
        return graph.result.clone()

    def _record(self, key: object, function: Callable[..., Tensor], inputs: Inputs, others: tuple[Tensor, ...]) -> None:
        """Recording runs nothing, so where memory is too short for a graph, training goes on without any."""
        # One runs at a time and leaves nothing but its result, so all can work in the same memory.
        pool = next((graph.kernels.pool() for graph in self.graphs.values()), None)
        kernels = torch.cuda.CUDAGraph()
        try:
            own_inputs = {name: Nodes(*map(torch.clone, nodes)) for name, nodes in inputs.items()}
            own_others = list(map(torch.clone, others))
            # Other threads, such as a notebook's, may use the card meanwhile.
            with torch.cuda.graph(kernels, pool, _stream(torch.cuda.current_device()), "thread_local"):
                result = function(own_inputs, *own_others)
        except torch.OutOfMemoryError:
            self.enabled = False
            self.graphs.clear()
        else:
            self.graphs[key] = _Graph(kernels, [*chain(*own_inputs.values()), *own_others], result)


@cache
def _stream(card: int) -> "torch.cuda.Stream":
    """torch's own stream for recording stays on the first card that it was used on."""
    stream = torch.cuda.Stream(card)
    # cuBLAS keeps a workspace for each stream and thread. Made while recording, it would pin that graph's memory.
    with torch.cuda.stream(stream), torch.enable_grad():
        square = torch.ones(16, 16, device=torch.device("cuda", card), requires_grad=True)
        torch.autograd.grad(torch.addmm(square[0], square, square).sum(), square)
    return stream
