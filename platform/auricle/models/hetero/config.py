from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from auricle.corpus.task import Task
from auricle.models.base import ModelConfig, Need, register
from auricle.settings import merge

if TYPE_CHECKING:
    from torch import nn


class AudioVisual(ModelConfig):
    """A model of audio and video nodes."""

    family = "hetero"
    defaults = {"training": {"batch_size": 32, "epochs": 30}}

    modalities: Literal["both", "audio", "video"] = "both"

    def needs(self) -> dict[str, Need]:
        both = {"audio": Need("audio"), "video": Need("video", optional=self.modalities == "both")}
        return {name: need for name, need in both.items() if self.modalities in ("both", name)}


class LinkedNodes(AudioVisual):
    """A model whose nodes are linked to those 1, 2, ... span dilations away on both sides."""

    audio_span: int = Field(2, ge=0, le=1000)
    audio_dilation: int = Field(1, ge=1, le=1000)
    video_span: int = Field(1, ge=0, le=1000)
    video_dilation: int = Field(1, ge=1, le=1000)
    cross_span: int = Field(1, ge=0, le=1000)
    cross_dilation: int = Field(1, ge=1, le=1000)

    def idle_settings(self, widths: dict[str, int], available: Task) -> set[str]:
        absent = {"audio", "video", "cross"} - set(widths) if len(widths) == 1 else set()
        return {f"{edges}_{setting}" for edges in absent for setting in ("span", "dilation")}


@register
class Hetero(LinkedNodes):
    name = "hetero"
    defaults = merge(AudioVisual.defaults, {"training": {"learning_rate": 0.003, "from_probe": True}})

    width: int = Field(128, ge=1, le=8192)
    layers: int = Field(2, ge=1, le=32)
    fuse: Literal["all", "first", "last", "none"] | list[int] = "all"
    attention: bool = True
    pooling: Literal["learned", "mean", "max", "sum"] = "learned"
    pooling_weights: int = Field(100, ge=2, le=4096)
    combine: Literal["join", "add"] = "join"
    residual: bool = True
    video_dropout: float = Field(0.25, ge=0, lt=1)
    video_gain: float = Field(0.1, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)

    @model_validator(mode="after")
    def _layers_exist(self) -> Self:
        if isinstance(self.fuse, list) and not set(self.fuse) <= set(range(1, self.layers + 1)):
            raise ValueError(f"fuse lists {self.fuse}, but the layers are numbered 1 to {self.layers}")
        return self

    def fusing_layers(self) -> list[int]:
        named = {"all": list(range(1, self.layers + 1)), "first": [1], "last": [self.layers], "none": []}
        return named[self.fuse] if isinstance(self.fuse, str) else self.fuse

    def idle_settings(self, widths: dict[str, int], available: Task) -> set[str]:
        idle = super().idle_settings(widths, available)
        return idle | {"video_gain", "video_dropout"} if idle else idle

    @property
    def stackable(self) -> bool:
        return type(self).build is Hetero.build  # a subclass's own network may draw or branch

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.hetero.network import HeteroGraph

        return HeteroGraph(self, widths, task.outputs)
