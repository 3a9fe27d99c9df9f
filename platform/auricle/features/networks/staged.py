"""A pretrained network: a fixed front end, then a trunk with the publisher's weights."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from auricle.errors import UserError, listing


class Staged(nn.Module):
    """Both stages give [batch, frames, width]. Fine-tuning stores the front end's output and trains the trunk."""

    def __init__(self, front: nn.Module, trunk: nn.Module) -> None:
        super().__init__()
        self.front, self.trunk = front, trunk

    def forward(self, chunks: Tensor) -> Tensor:
        return self.trunk(self.front(chunks))


def read_checkpoint(path: Path) -> dict[str, Any]:
    # Some publishers store NumPy arrays beside the weights; nothing else is unpickled.
    rebuild = np.ndarray([]).__reduce__()[0]
    arrays: list[Any] = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    arrays += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    try:
        with torch.serialization.safe_globals(arrays):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError):
        raise UserError(f"{path} is damaged, or holds more than weights, so it is not loaded. Get it again.") from None


def load_weights(network: nn.Module, state: Mapping[str, Tensor], path: Path) -> None:
    """Fill every weight of `network`. The checkpoint may hold more, such as a classifier."""
    needed = {name: value for name, value in network.state_dict().items() if "num_batches" not in name}
    if wrong := [name for name, value in needed.items() if name not in state or state[name].shape != value.shape]:
        raise UserError(f"{path} lacks, or has another shape for, {listing(wrong, 4)}. Check the file and the encoder.")
    network.load_state_dict({name: state[name] for name in needed}, strict=False, assign=True)
