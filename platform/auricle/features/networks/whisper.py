"""Whisper's encoder on the clip as it is, where Whisper itself pads to 30 s."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import gelu

from auricle.features.hub_files import not_an_encoder
from auricle.features.networks.spectral import LogMelBands, within_decibels
from auricle.features.networks.staged import Choice, Staged, load_weights, read_hub_weights, refusing


class WhisperBands(LogMelBands):
    def compute(self, samples: Tensor) -> Tensor:
        return within_decibels(super().compute(samples)[:, :-1], 80) / 40 + 1


def _in_windows(encode: Callable[[Tensor], Tensor], frames: Tensor, window: int) -> Tensor:
    return torch.cat([encode(part) for part in frames.split(window, 1)], 1)


class Lower(nn.Module):
    """From samples to the state after `count` layers."""

    def __init__(self, encoder: Any, count: int) -> None:
        super().__init__()
        self.bands = WhisperBands(16_000, 400, 160, encoder.config.num_mel_bins, pad="reflect")
        self.first, self.second, self.positions = encoder.conv1, encoder.conv2, encoder.embed_positions
        self.layers = encoder.layers[:count]

    def forward(self, samples: Tensor) -> Tensor:
        frames = gelu(self.second(gelu(self.first(self.bands(samples).mT)))).mT
        return _in_windows(self._encode, frames, len(self.positions.weight))

    def _encode(self, frames: Tensor) -> Tensor:
        state = frames + self.positions.weight[: frames.shape[1]]
        for layer in self.layers:
            state = layer(state, None)
        return state


class Upper(nn.Module):
    """The layers after the first `below`. It joins the `chosen` ones among them, and stops at the last of those."""

    def __init__(self, encoder: Any, below: int, chosen: list[int]) -> None:
        super().__init__()
        self.below, self.chosen, self.window = below, chosen, len(encoder.embed_positions.weight)
        self.layers = encoder.layers[below : chosen[-1]]
        self.last_norm = encoder.layer_norm if chosen[-1] == len(encoder.layers) else nn.Identity()

    def train(self, mode: bool = True) -> Self:
        """Its own dropout would draw from a generator that no fit seeds."""
        return super().train(False)

    def forward(self, frames: Tensor) -> Tensor:
        return _in_windows(self._encode, frames, self.window)

    def _encode(self, state: Tensor) -> Tensor:
        middle = []
        for number, layer in enumerate(self.layers, self.below + 1):
            state = layer(state, None)
            if number in self.chosen[:-1]:
                middle.append(state.float())
        return torch.cat([*middle, self.last_norm(state).float()], -1)


def _load_encoder(folder: Path) -> Any:
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = transformers.WhisperConfig.from_pretrained(folder, attn_implementation="sdpa")
    with torch.device("meta"):
        encoder = WhisperEncoder(config)
    stored = read_hub_weights(folder, ("model.encoder.", "encoder."))
    load_weights(encoder, {name.partition("encoder.")[2]: tensor.float() for name, tensor in stored.items()}, folder)
    return encoder


def whisper(name: str, folder: Path, choose: Choice, tuned: int | None) -> Staged:
    """With `tuned`, the trunk is only so many layers, and all below them count as the front end."""
    with refusing(partial(not_an_encoder, name)):
        encoder = _load_encoder(folder)
    chosen = choose(len(encoder.layers))
    below = max(0, chosen[-1] - tuned) if tuned else 0
    return Staged(Lower(encoder, below), Upper(encoder, below, chosen))
