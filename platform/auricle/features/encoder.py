"""What an encoder is: settings that build a network from a chunk to a sequence of vectors."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from auricle import cards
from auricle.corpus.audio import audio_chunks
from auricle.corpus.chunks import Chunk, Chunking
from auricle.corpus.decoder import Decoder
from auricle.corpus.media import Recording
from auricle.corpus.video import video_chunks
from auricle.errors import UserError
from auricle.features.weights import Download, HubModel
from auricle.plugins import Component, Registry
from auricle.settings import Tree
from auricle.storage.own_code import is_own

if TYPE_CHECKING:
    from torch import nn


class EncoderConfig(Component):
    """An encoder of sound. Its network maps [batch, samples] to [batch, frames, width]."""

    modality: ClassVar[str] = "audio"
    min_seconds: ClassVar[float] = 0.1  # shorter chunks are padded with silence
    # The network is a `Staged` whose trunk can train.
    tunable: ClassVar[bool] = False
    # It has no products that bfloat16 would speed up.
    always_float32: ClassVar[bool] = False

    hop: float | None = Field(0.1, gt=0)
    window: float | None = Field(None, gt=0)
    finetune: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    @model_validator(mode="after")
    def _can_finetune(self) -> Self:
        if self.finetune and not self.tunable:
            raise ValueError(f"The encoder {self.name} can't be fine-tuned; the pretrained encoders of sound can")
        return self

    @property
    def sample_rate(self) -> float:
        return 16_000

    @property
    def hears_samples(self) -> bool:
        """Whether it is given sound, which can be filtered and augmented."""
        return self.modality == "audio"

    @property
    def uses_gpu(self) -> bool:
        """Where no heavy network runs, decoding sets the pace, and that needs every processor."""
        return not (self.always_float32 or self.finetune)

    def placed(self) -> AbstractContextManager[None]:
        """Inside this, an encoder that uses no GPU finds none, even where its process has one."""
        return cards.given(cards.current() if self.uses_gpu else None)

    def build(self) -> "nn.Module":
        raise NotImplementedError

    def timing(self) -> tuple[float, float] | None:
        """The first frame's centre and the step between frames, in seconds; None spreads them over the chunk."""
        return None

    def source(self, recording: Recording) -> Recording:
        """The file that is read for `recording`."""
        return recording

    def decode(self, decoder: Decoder, recording: Recording, chunking: Chunking) -> Iterator[Chunk]:
        return decoder.stream(audio_chunks, recording, int(self.sample_rate), chunking)

    def pinned(self) -> Self:
        """These settings, tied to the very weights that they name now."""
        return self

    def layer_width(self) -> int | None:
        """If it has layers to choose from, all of one width."""
        return None

    def with_every_layer(self) -> Self:
        return self

    def chosen_layers(self, depth: int) -> list[int]:
        """Counted from 1."""
        return [depth]

    def without_weights(self) -> Self:
        """For a fine-tuned encoder, whose front end has none and whose trunk's come from a saved model."""
        return self.model_copy(update={"weights": "random"})

    def deciding_settings(self) -> Tree:
        """The settings that the features depend on."""
        return self.dump()

    def is_one_vector(self, seconds: np.ndarray) -> np.ndarray:
        """Whether a recording's only chunk, of this length, is a vector that stands for all of the recording."""
        return np.zeros(len(seconds), bool)


class VideoEncoderConfig(EncoderConfig):
    """An encoder of pictures. Its network maps uint8 [batch, frames, size, size, 3] to [batch, nodes, width]."""

    modality: ClassVar[str] = "video"
    frames_per_node: ClassVar[int] = 1

    hop: float = Field(0.25, ge=0.01)
    size: int = Field(160, ge=8, le=1024)

    @property
    def sample_rate(self) -> float:
        return self.frames_per_node / self.hop

    def timing(self) -> tuple[float, float]:
        return self.hop / 2, self.hop

    def decode(self, decoder: Decoder, recording: Recording, chunking: Chunking) -> Iterator[Chunk]:
        return decoder.stream(video_chunks, recording, self.sample_rate, self.size, chunking)


class Pretrained(EncoderConfig):
    weights: str = "published"  # or "random", or a file or folder
    pin: str | None = Field(None, pattern=r"^[0-9a-f]+$")  # the hub's commit, or a hash of the files

    def checkpoint(self) -> Download | HubModel:
        raise NotImplementedError

    def weights_path(self) -> Path | None:
        if self.weights == "random":
            return None
        if self.weights == "published":
            return self.checkpoint().published(self.pin)
        return self.checkpoint().inside(Path(self.weights).expanduser().resolve())

    def pinned(self) -> Self:
        if (path := self.weights_path()) is None:
            return self.model_copy(update={"pin": None})
        published = self.weights == "published"
        pin = self.checkpoint().pin(path, published)
        if self.pin not in (None, pin):
            raise UserError(f"The weights in {path} are not the ones pinned as {self.pin}. Name those with --weights.")
        return self.model_copy(update={"pin": pin, "weights": self.weights if published else str(path)})

    def deciding_settings(self) -> Tree:
        return self.dump() | {"weights": None}  # the pin says which, wherever they lie


ENCODERS = Registry[type[EncoderConfig]]("encoder")
E = TypeVar("E", bound=type[EncoderConfig])


def register(encoder: E) -> E:
    ENCODERS.add(encoder.name, encoder, built_in=is_own(encoder.__module__))
    return encoder


def parse_encoder(settings: Tree, section: str) -> EncoderConfig:
    values = dict(settings)
    return ENCODERS[str(values.pop("encoder"))].parse(values, section)


def name_encoder(name: str) -> Tree:
    """The settings that a short name stands for: an encoder, a hub repository, or timm/NETWORK."""
    if name.startswith(("timm/", "timm:")):
        return {"encoder": "timm", "network": name[5:]}
    if name.startswith("whisper-"):
        name = f"openai/{name}"
    if "/" in name:
        return {"encoder": "whisper" if "whisper" in name.lower() else "hub", "network": name}
    return {"encoder": name}
