"""The built-in encoders' settings. Their networks are in networks/, imported by workers only."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from auricle.corpus.chunks import Chunk, Chunking
from auricle.corpus.decoder import Decoder
from auricle.corpus.embeddings import embedding_chunks
from auricle.corpus.media import Recording
from auricle.errors import UserError
from auricle.features import hub_files
from auricle.features.encoder import EncoderConfig, Pretrained, VideoEncoderConfig, register
from auricle.features.weights import Download, HubModel
from auricle.settings import Tree

if TYPE_CHECKING:
    from torch import nn

_REPOSITORY = r"^\w[\w.-]*(/\w[\w.-]*)?$"
_Count = Annotated[int, Field(ge=1, le=200)]
LIBROSA_RATE, LIBROSA_STEP = 22_050, 512 / 22_050


@register
class LogMel(EncoderConfig):
    name = "logmel"
    always_float32 = True

    rate: int = Field(16_000, ge=1000, le=192_000)
    bands: int = Field(64, ge=1, le=512)
    frame: float = Field(0.025, ge=0.002, le=0.1)
    frame_hop: float = Field(0.01, ge=0.001, le=0.1)
    taper: Literal["hann", "hamming"] = "hann"

    @property
    def sample_rate(self) -> float:
        return self.rate

    def timing(self) -> tuple[float, float]:
        return 0, round(self.frame_hop * self.rate) / self.rate

    def build(self) -> "nn.Module":
        from auricle.features.networks.spectral import LogMelBands

        length, hop = round(self.frame * self.rate), round(self.frame_hop * self.rate)
        return LogMelBands(self.rate, length, hop, self.bands, taper=self.taper)


class _LibrosaFrames(EncoderConfig):
    min_seconds = 8 * LIBROSA_STEP  # a delta spans nine frames

    @property
    def sample_rate(self) -> float:
        return LIBROSA_RATE

    def timing(self) -> tuple[float, float] | None:
        return 0, LIBROSA_STEP


@register
class Mfcc(EncoderConfig):
    """At any rate, its frames last as long as librosa's do at 22,050 Hz."""

    name = "mfcc"
    always_float32 = True
    min_seconds = 8 * LIBROSA_STEP

    coefficients: int = Field(32, ge=1, le=128)
    rate: int = Field(LIBROSA_RATE, ge=1000, le=192_000)

    @property
    def sample_rate(self) -> float:
        return self.rate

    @property
    def _hop(self) -> int:
        return 512 * self.rate // LIBROSA_RATE

    def timing(self) -> tuple[float, float]:
        return 0, self._hop / self.rate

    def build(self) -> "nn.Module":
        from auricle.features.networks.spectral import MfccWithDeltas

        return MfccWithDeltas(self.coefficients, self.rate, self._hop)


@register
class Descriptors(_LibrosaFrames):
    name = "descriptors"
    always_float32 = True

    def build(self) -> "nn.Module":
        from auricle.features.networks.descriptors import VoiceDescriptors

        return VoiceDescriptors(LIBROSA_RATE)


@register
class Vgg16(_LibrosaFrames, Pretrained):
    name = "vgg16"
    min_seconds = 31 * LIBROSA_STEP  # five poolings need 32 frames
    tunable = True

    def checkpoint(self) -> HubModel:
        return HubModel("timm/vgg16.tv_in1k")

    def timing(self) -> tuple[float, float]:
        return 15.5 * LIBROSA_STEP, 32 * LIBROSA_STEP

    def build(self) -> "nn.Module":
        from auricle.features.networks.vgg import vgg16

        return vgg16(self.weights_path())


@register
class Vggish(Pretrained):
    name = "vggish"
    min_seconds = 0.975
    tunable = True

    hop: float = Field(0.1, ge=0.01)

    def checkpoint(self) -> Download:
        file, home = "vggish-10086976.pth", "https://github.com/harritaylor/torchvggish/releases"
        return Download(file, f"{home}/download/v0.1/{file}", home)

    def timing(self) -> tuple[float, float]:
        return 0.4875, round(self.hop * 100) / 100

    def build(self) -> "nn.Module":
        from auricle.features.networks.vgg import vggish

        return vggish(self.weights_path(), round(self.hop * 100))


@register
class Cnn14(Pretrained):
    name = "cnn14"
    min_seconds = 1.0
    tunable = True

    front_end: Literal["panns", "hgrl"] = "panns"
    channels: int = Field(64, ge=1, le=128)  # of the first block; published weights need 64
    embedding: bool = False

    @property
    def sample_rate(self) -> float:
        return 32_000

    def checkpoint(self) -> Download:
        home = "https://zenodo.org/record/3987831"
        return Download("Cnn14_mAP=0.431.pth", f"{home}/files/Cnn14_mAP%3D0.431.pth?download=1", home)

    def build(self) -> "nn.Module":
        from auricle.features.networks.cnn14 import cnn14

        return cnn14(self.weights_path(), self.front_end, self.channels, self.embedding)


@register
class SoundNet(Pretrained):
    name = "soundnet"
    min_seconds = 0.4
    tunable = True

    @property
    def sample_rate(self) -> float:
        return 22_050

    def checkpoint(self) -> Download:
        # The publisher's own file is for Lua Torch, and loading that format runs code.
        return Download("sound8.pth", None, "a PyTorch port of https://github.com/cvondrick/soundnet")

    def build(self) -> "nn.Module":
        from auricle.features.networks.soundnet import soundnet

        return soundnet(self.weights_path())


class _FromHub(Pretrained):
    """A model's files say what it is, whatever it is called."""

    tunable = True

    network: str = Field(pattern=_REPOSITORY)
    # How many, evenly spaced and ending with the last, or their numbers from 1.
    layers: _Count | Annotated[list[_Count], Field(min_length=1)] | Literal["all"] = 3
    layer: _Count | None = None  # one alone, whatever `layers` says
    tuned_layers: _Count = 2  # the top ones, which `finetune` trains

    @property
    def uses_gpu(self) -> bool:
        return self.is_whisper or not self.finetune

    def chosen_layers(self, depth: int) -> list[int]:
        chosen = [self.layer] if self.layer else depth if self.layers == "all" else self.layers
        if isinstance(chosen, int):
            return sorted({-(-depth * step // chosen) for step in range(1, chosen + 1)})
        if max(chosen) > depth:
            raise UserError(f"{self.network} has no layer {max(chosen)}. Choose from 1 to {depth}.")
        return sorted(set(chosen))

    def layer_width(self) -> int | None:
        return hub_files.layer_width(self.folder())

    def with_every_layer(self) -> Self:
        return self.model_copy(update={"layers": "all", "layer": None})

    def without_weights(self) -> Self:
        return self  # its lower layers stay as published

    def deciding_settings(self) -> Tree:
        return super().deciding_settings() | ({} if self.finetune else {"tuned_layers": None})

    def checkpoint(self) -> HubModel:
        return HubModel(self.network, of_sound=True)

    def folder(self) -> Path:
        if (path := self.weights_path()) is None:
            raise UserError(f"{self.network} takes its shape from its files, so its weights can't be random.")
        return path

    @cached_property
    def is_whisper(self) -> bool:
        return hub_files.model_type(self.folder()) == "whisper"

    @cached_property
    def sample_rate(self) -> float:
        settings = None if self.is_whisper else hub_files.preprocessor(self.folder())
        return (settings or {}).get("sampling_rate", 16_000)

    def timing(self) -> tuple[float, float] | None:
        return (0.005, 0.02) if self.is_whisper else None

    def build(self) -> "nn.Module":
        from auricle.features.networks.hub import hub_audio
        from auricle.features.networks.whisper import whisper

        folder = self.folder()
        name = self.network if self.weights == "published" else f"{self.network} in {folder}"
        tuned = self.tuned_layers if self.finetune else None
        if self.is_whisper:
            return whisper(name, folder, self.chosen_layers, tuned)
        return hub_audio(name, folder, self.chosen_layers, tuned, int(self.sample_rate))


@register
class Whisper(_FromHub):
    name = "whisper"

    network: str = Field("openai/whisper-base", pattern=_REPOSITORY)


@register
class Hub(_FromHub):
    name = "hub"


@register
class Precomputed(EncoderConfig):
    """Each file of the table is a .npy array of [width] or [frames, width]."""

    name = "precomputed"
    always_float32 = True
    min_seconds = 0.0

    step: float = Field(0.1, gt=0)  # seconds between the stored frames
    suffix: str = Field(".npy", pattern=r"^[\w.-]*\.npy$")  # replaces the extension of a listed recording

    @property
    def sample_rate(self) -> float:
        return 1 / self.step

    @property
    def hears_samples(self) -> bool:
        return False

    def source(self, recording: Recording) -> Recording:
        if recording.path.lower().endswith(".npy") and self.suffix == ".npy":
            return recording
        return replace(recording, path=recording.path.rpartition(".")[0] + self.suffix)

    def timing(self) -> tuple[float, float]:
        return self.step / 2, self.step

    def is_one_vector(self, seconds: np.ndarray) -> np.ndarray:
        return np.isclose(seconds, self.step)

    def decode(self, decoder: Decoder, recording: Recording, chunking: Chunking) -> Iterator[Chunk]:
        return decoder.stream(embedding_chunks, recording, self.sample_rate, chunking)

    def build(self) -> "nn.Module":
        from torch import nn

        return nn.Identity()


@register
class Pixels(VideoEncoderConfig):
    name = "pixels"
    always_float32 = True
    frames_per_node: ClassVar[int] = 2

    size: int = Field(32, ge=8, le=1024)

    def build(self) -> "nn.Module":
        from auricle.features.networks.pixels import ColourAndMotion

        return ColourAndMotion()


@register
class Timm(VideoEncoderConfig, Pretrained):
    name = "timm"

    network: str = Field("resnet18.a1_in1k", pattern=r"^\w[\w.-]*$")

    def checkpoint(self) -> HubModel:
        if "." in self.network:
            return HubModel(f"timm/{self.network}")
        import timm

        if not timm.is_model_pretrained(self.network):
            raise UserError(f"timm has no weights for {self.network!r}. Use a name from timm.list_pretrained().")
        return HubModel(timm.get_pretrained_cfg(self.network).hf_hub_id)

    def build(self) -> "nn.Module":
        from auricle.features.networks.images import ImageModel

        return ImageModel(self.network, self.weights_path())


@register
class S3d(VideoEncoderConfig, Pretrained):
    name = "s3d"
    frames_per_node: ClassVar[int] = 8

    origin: Literal["torchvision", "coclr"] = "torchvision"
    size: int = Field(224, ge=32, le=1024)

    def checkpoint(self) -> Download:
        if self.origin == "coclr":
            return Download("CoCLR-k400-rgb-128-s3d.pth.tar", None, "https://github.com/TengdaHan/CoCLR")
        return Download("s3d-d76dad2f.pth", "https://download.pytorch.org/models/s3d-d76dad2f.pth", "torchvision")

    def build(self) -> "nn.Module":
        from auricle.features.networks.s3d import S3dTrunk

        return S3dTrunk(self.weights_path(), self.origin == "coclr", self.frames_per_node)
