"""A video descriptor that needs no weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

GRID = 4


class ColourAndMotion(nn.Module):
    """For each pair of frames and each cell of a grid: mean colour, motion and contrast."""

    def forward(self, frames: Tensor) -> Tensor:
        pairs = (frames.float() / 255).unflatten(1, (-1, 2)).flatten(0, 1).movedim(-1, 2)  # [node, 2, colour, h, w]
        colour = pairs.mean(1)
        motion = (pairs[:, 1] - pairs[:, 0]).abs().mean(1, keepdim=True)
        contrast = torch.hypot(*torch.gradient(colour.mean(1, keepdim=True), dim=(2, 3)))
        cells = adaptive_avg_pool2d(torch.cat([colour, motion, contrast], 1), GRID)
        return cells.flatten(1).unflatten(0, (len(frames), -1))
