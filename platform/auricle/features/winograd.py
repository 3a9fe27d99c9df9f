"""Frozen 3 x 3 convolutions with a quarter of the multiplications, by Winograd's method on tiles of 4 x 4 outputs.

On a processor, float32 convolutions already run at the peak of its multipliers, so only less arithmetic helps.
"""

from functools import cached_property

import torch
from torch import Tensor, nn

TILE, PATCH = 4, 6
POINTS = (0, 1, -1, 0.5, -2)  # and infinity; these keep the rounding error near 1e-5
# Narrower layers spend more on the transforms than they save, and wider ones would hold too many weights.
FEWEST_CHANNELS, MOST_CHANNELS = 128, 512
FEWEST_PIXELS = 256  # in a batch; fewer don't repay reading kernels four times the size


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial of `count` coefficients at each point."""
    finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


def _both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_PATCHES, _KERNELS, _TILES = map(_both_axes, (_powers(PATCH).inverse().T, _powers(3), _powers(TILE).T))


class Winograd(nn.Module):
    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct

    @cached_property
    def kernels(self) -> Tensor:
        weight = self.direct.weight.permute(2, 3, 1, 0)
        return (_KERNELS @ weight.reshape(9, -1)).view(-1, *weight.shape[2:])

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, rows, columns = maps.shape
        if count * rows * columns < FEWEST_PIXELS:
            return self.direct(maps)
        padded = nn.functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1 + -columns % TILE, 1, 1 + -rows % TILE))
        patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).permute(4, 5, 0, 1, 2, 3)
        down, across = patches.shape[3:5]
        values = (_PATCHES @ patches.reshape(PATCH**2, -1)).view(PATCH**2, -1, channels)
        tiles = (_TILES @ torch.bmm(values, self.kernels).flatten(1)).view(TILE, TILE, count, down, across, -1)
        joined = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, TILE * down, TILE * across, -1)[:, :rows, :columns]
        return (joined.contiguous() if self.direct.bias is None else joined + self.direct.bias).permute(0, 3, 1, 2)


def _suits(layer: nn.Conv2d) -> bool:
    shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
    plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
    return plain and layer.in_channels <= MOST_CHANNELS and FEWEST_CHANNELS <= layer.out_channels <= MOST_CHANNELS


def use_winograd(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Conv2d and _suits(layer):
                setattr(parent, name, Winograd(layer))
