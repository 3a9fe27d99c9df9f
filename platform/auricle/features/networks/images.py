"""Any timm image model, applied to each frame."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn

from auricle.errors import UserError
from auricle.features.networks.spectral import normalise

FRAMES_AT_ONCE = 16


class ImageModel(nn.Module):
    def __init__(self, name: str, folder: Path | None) -> None:
        super().__init__()
        if folder is None and not timm.is_model(name):
            raise UserError(f"timm has no model {name!r}. Use a name from timm.list_models().")
        self.network = timm.create_model(f"local-dir:{folder}" if folder else name, bool(folder), num_classes=0)

    def forward(self, frames: Tensor) -> Tensor:
        vectors = [self._encode(part) for part in frames.flatten(0, 1).split(FRAMES_AT_ONCE)]
        return torch.cat(vectors).unflatten(0, frames.shape[:2])

    def _encode(self, frames: Tensor) -> Tensor:
        trained = self.network.pretrained_cfg
        pictures = normalise(frames / 255, trained["mean"], trained["std"]).permute(0, 3, 1, 2)
        if trained.get("fixed_input_size"):
            pictures = nn.functional.interpolate(pictures, tuple(trained["input_size"][1:]), mode="bilinear")
        return self.network(pictures)
