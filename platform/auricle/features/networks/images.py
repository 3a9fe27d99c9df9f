"""Any timm image model, applied to each frame."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from auricle.errors import UserError, listing
from auricle.features.networks.spectral import normalise
from auricle.features.networks.staged import read_hub_weights, refusing

FRAMES_AT_ONCE = 16


def _pretrained(folder: Path) -> Any:
    # Left to itself, timm would take any checkpoint in the folder, and only one shard of several.
    state = read_hub_weights(folder)
    weights = {"source": None, "state_dict": state}
    create = partial(timm.create_model, f"local-dir:{folder}", pretrained=True, pretrained_cfg_overlay=weights)
    network = create(num_classes=0)
    if absent := [name for name in network.state_dict() if name not in state and "num_batches" not in name]:
        # timm may have found them under older names. Only with the classifier does it insist on every weight.
        try:
            create()
        except RuntimeError:
            raise ValueError(f"it lacks the weights {listing(absent, 4)}") from None
    return network


class ImageModel(nn.Module):
    def __init__(self, name: str, folder: Path | None) -> None:
        super().__init__()
        if folder is None and not timm.is_model(name):
            raise UserError(f"timm has no model {name!r}. Use a name from timm.list_models().")
        self.name = f"{name} in {folder}" if folder else name
        with refusing(self._refusal):
            self.network = _pretrained(folder) if folder else timm.create_model(name, num_classes=0)

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.name} can't be used as an encoder of pictures: {cause}. "
            "Check its files and the input's size, or name another of timm's models."
        )

    def forward(self, frames: Tensor) -> Tensor:
        with refusing(self._refusal):
            vectors = [self._encode(part) for part in frames.flatten(0, 1).split(FRAMES_AT_ONCE)]
            return torch.cat(vectors).unflatten(0, frames.shape[:2])

    def _encode(self, frames: Tensor) -> Tensor:
        trained = self.network.pretrained_cfg
        pictures = normalise(frames / 255, trained["mean"], trained["std"]).permute(0, 3, 1, 2)
        if trained.get("fixed_input_size"):
            pictures = nn.functional.interpolate(pictures, tuple(trained["input_size"][1:]), mode="bilinear")
        return self.network(pictures)
