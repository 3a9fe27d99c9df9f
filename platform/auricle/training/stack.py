"""Several fits of one network as one: every weight gains a leading dimension, and torch.vmap does the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim.adamw import adamw

from auricle import hardware
from auricle.models.collectives import share_batch_norm, summed, workers
from auricle.models.dropout import drawing
from auricle.models.nodes import Inputs, Nodes
from auricle.training.network import Network
from auricle.training.spec import FitSpec

State = dict[str, Tensor]


class Stack:
    def __init__(self, spec: FitSpec, seeds: list[int], device: torch.device, always_vmap: bool = False) -> None:
        """vmap rounds otherwise than a plain call. With `always_vmap`, a lone fit is as it would be among others."""
        self.plain = len(seeds) == 1 and not always_vmap
        built = {}
        for seed in set(seeds):
            hardware.seed(seed, device)
            built[seed] = Network(spec).to(device)
        self.network, self.size, self.device = built[seeds[0]], len(seeds), device
        if workers() > 1:
            share_batch_norm(self.network)
        states = {seed: network.state_dict(keep_vars=True) for seed, network in built.items()}
        if self.plain:  # the network runs as it is, on its own tensors
            self.tensors: State = states[seeds[0]]
        else:
            # Under vmap a linear layer's gradient comes transposed, so its weight is stored that way too.
            linear = {f"{name}.weight" for name, layer in self.network.named_modules() if isinstance(layer, nn.Linear)}
            self.tensors = {}
            for name, first in states[seeds[0]].items():
                stacked = torch.stack([states[seed][name].detach() for seed in seeds])
                stacked = stacked.mT.contiguous().mT if name in linear else stacked
                self.tensors[name] = stacked.requires_grad_(first.requires_grad)
        # [fit, ...] either way, and sharing memory with what trains.
        self.state: State = {name: t.detach()[None] if self.plain else t.detach() for name, t in self.tensors.items()}

    def __call__(self, inputs: Inputs, samples: Tensor | None = None, explain: bool = False) -> Any:
        """Inputs and outputs are [fit, batch, ...], as are the `samples`, from which dropout draws."""
        if self.plain:
            own = {name: Nodes(*(part[0] for part in nodes)) for name, nodes in inputs.items()}
            with drawing(None if samples is None else samples[0]):
                result = self.network(own, explain)
            return {name: value[None] for name, value in result.items()} if explain else result[None]

        def one(tensors: State, batch: Inputs, numbers: Tensor | None) -> Any:
            with drawing(numbers):
                return functional_call(self.network, tensors, (batch, explain), tie_weights=False)

        return torch.vmap(one, (0, 0, None if samples is None else 0))(self.tensors, inputs, samples)

    def snapshot(self) -> State:
        return {name: tensor.clone() for name, tensor in self.state.items()}

    def restore(self, state: State) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])


class Adam:
    """AdamW through torch's function. Its optimiser class would import the compiler, at seconds a worker."""

    def __init__(self, tensors: State, weight_decay: float, encoder_rate: float) -> None:
        self.weights = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        self.weight_decay, self.encoder_rate = weight_decay, encoder_rate
        self.moments = {name: w.new_zeros(2, *_as_stored(w, w).shape) for name, w in self.weights.items()}
        self.steps = next(iter(self.weights.values())).new_zeros(len(self.weights))
        self._operands = {
            name: (_as_stored(weight.detach(), weight), *self.moments[name], steps)
            for (name, weight), steps in zip(self.weights.items(), self.steps)
        }

    def step(self, loss: Tensor, rate: float | Tensor) -> None:
        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        if workers() > 1:
            mean = summed(torch.cat([gradient.flatten() for gradient in gradients])) / workers()
            sizes = [gradient.numel() for gradient in gradients]
            gradients = tuple(part.view(gradient.shape) for part, gradient in zip(mean.split(sizes), gradients))
        by_part = defaultdict(list)
        for (name, weight), gradient in zip(self.weights.items(), gradients):
            slope = _as_stored(gradient, weight).contiguous()
            by_part[name.startswith("inputs.")].append((slope, *self._operands[name]))
        for of_encoder, operands in by_part.items():
            slopes, weights, means, squares, steps = map(list, zip(*operands))
            adamw(
                *(weights, slopes, means, squares, [], steps),
                fused=True,
                lr=rate * self.encoder_rate if of_encoder else rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def _as_stored(tensor: Tensor, weight: Tensor) -> Tensor:
    """`tensor` with its dimensions in the order that `weight` has in memory, which the fused kernel runs through."""
    if weight.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(weight.dim()), key=weight.stride, reverse=True))
