"""The baseline on whole-chunk vectors."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from auricle.models.nodes import Inputs


def dense_layers(widths: list[int]) -> nn.Sequential:
    """Linear layers, each followed by a ReLU."""
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


class Perceptron(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.layers = dense_layers(widths)[:-1]

    def forward(self, inputs: Inputs) -> Tensor:
        return self.layers(torch.cat([nodes.values[:, 0] for nodes in inputs.values()], -1))
