"""The neural baselines' settings."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from auricle.corpus.task import Task
from auricle.models.base import Need, register
from auricle.models.hetero.config import AudioVisual
from auricle.models.hgrl.config import EventsAndRating
from auricle.models.memory.config import TwoEmbeddings
from auricle.settings import merge

if TYPE_CHECKING:
    from torch import nn


@register
class Concat(TwoEmbeddings):
    """Both embeddings joined, or one alone, into the same classifier as memory fusion's."""

    name = "concat"

    use: Literal["both", "first", "second"] = "both"
    width: int = Field(64, ge=1, le=8192)

    def needs(self) -> dict[str, Need]:
        return {name: need for name, need in super().needs().items() if self.use in ("both", name)}

    @property
    def stackable(self) -> bool:
        return True

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.vectors import Perceptron

        return Perceptron([sum(widths.values()), self.width, task.outputs])


@register
class Panns(EventsAndRating):
    """Linear layers on CNN14's embedding, or on any other encoder's mean."""

    name = "panns"
    defaults = merge(EventsAndRating.defaults, {"inputs.audio": {"encoder": "cnn14", "embedding": True}})

    def needs(self) -> dict[str, Need]:
        return {"audio": Need(statistics=("mean",))}

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.vectors import Perceptron

        return Perceptron([widths["audio"], task.outputs])


@register
class Lstm(AudioVisual):
    name = "lstm"

    width: int = Field(256, ge=1, le=4096)
    layers: int = Field(2, ge=1, le=8)

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.sequences import Branches, Recurrent

        return Branches({n: Recurrent(w, self.width, self.layers) for n, w in widths.items()}, self.width, task.outputs)


@register
class ResNet1d(AudioVisual):
    name = "resnet1d"

    width: int = Field(128, ge=1, le=4096)
    blocks: int = Field(4, ge=1, le=64)
    kernel: int = Field(5, ge=1, le=64)

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.sequences import Branches, Residual

        branches = {name: Residual(width, self.width, self.blocks, self.kernel) for name, width in widths.items()}
        return Branches(dict(branches), self.width, task.outputs)


class _OnLogMels(EventsAndRating):
    defaults = merge(
        EventsAndRating.defaults,
        {"inputs.audio": {"encoder": "logmel", "frame": 0.046, "frame_hop": 0.0307, "taper": "hamming", "hop": None}},
    )

    width: int = Field(64, ge=1, le=1024)  # of the first layer; each later one doubles it


@register
class Dnn(_OnLogMels):
    name = "dnn"

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.spectrograms import FrameDnn

        return FrameDnn(widths["audio"], self.width, task.outputs)


@register
class Cnn(_OnLogMels):
    name = "cnn"

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.spectrograms import SpectrogramCnn

        return SpectrogramCnn(widths["audio"], self.width, 4, task.outputs, transformer=False)


@register
class CnnTransformer(_OnLogMels):
    name = "cnn_transformer"

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.baselines.spectrograms import SpectrogramCnn

        return SpectrogramCnn(widths["audio"], self.width, 3, task.outputs, transformer=True)
