"""Several fits of one network as one: every weight gains a leading dimension, and torch.vmap does the rest."""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from auricle.models.nodes import Inputs, Nodes
from auricle.models.together import share_batch_norm, summed, workers
from auricle.training.config import Recipe
from auricle.training.network import Network

State = dict[str, Tensor]


class Stack:
    def __init__(self, recipe: Recipe, seeds: list[int], device: torch.device) -> None:
        built = {}
        for seed in set(seeds):
            torch.manual_seed(seed)
            built[seed] = Network(recipe).to(device)
        self.network, self.size = built[seeds[0]], len(seeds)
        if workers() > 1:
            share_batch_norm(self.network)
        states = {seed: network.state_dict(keep_vars=True) for seed, network in built.items()}
        if self.size == 1:  # the network runs as it is, on its own tensors
            self.tensors: State = states[seeds[0]]
        else:
            self.tensors = {
                name: torch.stack([states[seed][name].detach() for seed in seeds]).requires_grad_(first.requires_grad)
                for name, first in states[seeds[0]].items()
            }
        # [fit, ...] either way, and sharing memory with what trains.
        self.state: State = {
            name: t.detach()[None] if self.size == 1 else t.detach() for name, t in self.tensors.items()
        }

    def __call__(self, inputs: Inputs, explain: bool = False) -> Any:
        """Inputs and outputs are [fit, batch, ...]."""
        if self.size == 1:
            result = self.network(
                {name: Nodes(*(part[0] for part in nodes)) for name, nodes in inputs.items()}, explain
            )
            return {name: value[None] for name, value in result.items()} if explain else result[None]

        def one(tensors: State, batch: Inputs) -> Any:
            return functional_call(self.network, tensors, (batch, explain), tie_weights=False)

        return torch.vmap(one)(self.tensors, inputs)

    def snapshot(self) -> State:
        return {name: tensor.clone() for name, tensor in self.state.items()}

    def restore(self, state: State) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])


class Adam:
    """torch's fused AdamW kernel, called directly: torch.optim would import the compiler, at seconds a worker."""

    def __init__(self, tensors: State, weight_decay: float, encoder_rate: float) -> None:
        self.weights = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        self.weight_decay, self.encoder_rate = weight_decay, encoder_rate
        self.moments = {name: tensor.new_zeros(2, *tensor.shape) for name, tensor in self.weights.items()}
        self.steps = next(iter(self.weights.values())).new_zeros(())
        self._groups = {
            share: [name for name in self.weights if name.startswith("inputs.") == tuned]
            for tuned, share in ((False, None), (True, encoder_rate))
        }

    def step(self, loss: Tensor, rate: float) -> None:
        found = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        if workers() > 1:
            mean = summed(torch.cat([gradient.flatten() for gradient in found])) / workers()
            found = tuple(part.view(g.shape) for part, g in zip(mean.split([g.numel() for g in found]), found))
        gradients = dict(zip(self.weights, found))
        self.steps += 1
        for share, names in self._groups.items():
            if names:
                with torch.no_grad():
                    torch._fused_adamw_(
                        [self.weights[name] for name in names],
                        [gradients[name].contiguous() for name in names],
                        [self.moments[name][0] for name in names],
                        [self.moments[name][1] for name in names],
                        [],
                        [self.steps] * len(names),
                        lr=rate if share is None else rate * share,
                        beta1=0.9,
                        beta2=0.999,
                        weight_decay=self.weight_decay,
                        eps=1e-8,
                        amsgrad=False,
                        maximize=False,
                    )
