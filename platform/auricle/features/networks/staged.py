"""A pretrained network: a fixed front end, then a trunk with the publisher's weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from auricle.errors import UserError, first_line, listing, out_of_memory
from auricle.features.hub_files import weight_files

Choice = Callable[[int], list[int]]  # from a network's depth to the layers that are wanted, counted from 1


class Staged(nn.Module):
    """Both stages give [batch, frames, width]. Fine-tuning stores the front end's output and trains the trunk."""

    def __init__(self, front: nn.Module, trunk: nn.Module) -> None:
        super().__init__()
        self.front, self.trunk = front, trunk

    def forward(self, chunks: Tensor) -> Tensor:
        return self.trunk(self.front(chunks))


@contextmanager
def refusing(refusal: Callable[[str], UserError]) -> Iterator[None]:
    """A library may raise anything over files that don't suit it. Only the machine's own failures pass through."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | torch.AcceleratorError) or out_of_memory(error):
            raise
        raise refusal(first_line(error)) from None


def _not_weights(path: Path) -> UserError:
    return UserError(f"{path} is damaged, or holds more than weights, so it is not loaded. Get it again.")


def read_checkpoint(path: Path) -> dict[str, Any]:
    # Some publishers store NumPy arrays beside the weights; nothing else is unpickled.
    rebuild = np.ndarray([]).__reduce__()[0]
    arrays: list[Any] = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    arrays += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    with refusing(lambda _: _not_weights(path)), torch.serialization.safe_globals(arrays):
        return dict(torch.load(path, map_location="cpu", weights_only=True))


def read_hub_weights(folder: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Tensor]:
    """The tensors whose names start with one of `prefixes`."""
    state: dict[str, Tensor] = {}
    for path in weight_files(folder):
        state |= {name: tensor for name, tensor in _read_tensors(path).items() if name.startswith(prefixes)}
    return state


def _read_tensors(path: Path) -> dict[str, Tensor]:
    with refusing(lambda _: _not_weights(path)):
        state = load_file(path) if path.suffix == ".safetensors" else read_checkpoint(path)
    if not all(isinstance(name, str) and isinstance(value, Tensor) for name, value in state.items()):
        raise _not_weights(path)
    return state


def load_weights(network: nn.Module, state: Mapping[str, Tensor], path: Path) -> None:
    """Fill every weight of `network`. The checkpoint may hold more, such as a classifier."""
    needed = {name: value for name, value in network.state_dict().items() if "num_batches" not in name}
    if wrong := [name for name, value in needed.items() if name not in state or state[name].shape != value.shape]:
        raise UserError(f"{path} lacks, or has another shape for, {listing(wrong, 4)}. Check the file and the encoder.")
    network.load_state_dict({name: state[name] for name in needed}, strict=False, assign=True)
