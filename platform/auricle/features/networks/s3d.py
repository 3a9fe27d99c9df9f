"""S3D's trunk (Xie et al. 2018) with torchvision's or CoCLR's weights."""

import re
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models.video import S3D

from auricle.features.networks.spectral import IMAGENET_DEVIATION, IMAGENET_MEAN, normalise
from auricle.features.networks.staged import load_weights, read_checkpoint

KINETICS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
_COCLR_LAYERS = {
    **{"Conv_1a": 0, "Conv_2b": 2, "Conv_2c": 3, "Mixed_3b": 5, "Mixed_3c": 6},
    **{f"Mixed_4{letter}": 8 + at for at, letter in enumerate("bcdef")},
    **{"Mixed_5b": 14, "Mixed_5c": 15},
}
_COCLR_PARTS = {"conv": "0", "bn": "1", "conv1": "0.0", "bn1": "0.1", "conv2": "1.0", "bn2": "1.1"}


def from_coclr(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The query encoder's weights under torchvision's names."""
    renamed = {}
    for name, value in state.items():
        found = re.search(r"((?:Conv|Mixed)_\d[a-f])\.((?:branch\d\.\d\.)?)(\w+)\.(\w+)$", name)
        if found and not re.search("encoder_k|sampler", name):
            layer, branch, part, weight = found.groups()
            branch = branch.replace("branch0.0.", "branch0.")
            renamed[f"features.{_COCLR_LAYERS[layer]}.{branch}{_COCLR_PARTS[part]}.{weight}"] = value
    return renamed


class S3dTrunk(nn.Module):
    def __init__(self, path: Path | None, coclr: bool, frames_per_node: int) -> None:
        super().__init__()
        self.frames_per_node = frames_per_node
        self.colours = (IMAGENET_MEAN, IMAGENET_DEVIATION) if coclr else KINETICS
        self.features = S3D(norm_layer=partial(nn.BatchNorm3d, eps=1e-5 if coclr else 1e-3)).features
        if path is None:
            for layer in self.modules():
                if isinstance(layer, nn.Conv3d):
                    nn.init.kaiming_normal_(layer.weight)
        else:
            state = read_checkpoint(path)
            load_weights(self, from_coclr(state.get("state_dict", state)) if coclr else state, path)

    def forward(self, frames: Tensor) -> Tensor:
        segments = frames.unflatten(1, (-1, self.frames_per_node)).flatten(0, 1)
        vectors = [
            self.features(normalise(part / 255, *self.colours).movedim(-1, 1)).float().mean((2, 3, 4))
            for part in segments.split(4)
        ]
        return torch.cat(vectors).unflatten(0, (len(frames), -1))
