from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from auricle.corpus.task import Task
from auricle.models.base import ModelConfig, Need, register
from auricle.settings import merge

if TYPE_CHECKING:
    from torch import nn


class TwoEmbeddings(ModelConfig):
    """A model of two vectors for each chunk: by default, two views of one encoder."""

    family = "memory"
    defaults = {
        "chunks": {"seconds": 5, "overlap": 0.25},
        "training": {"batch_size": 64, "epochs": 20, "label_smoothing": 0.1},
    }

    def needs(self) -> dict[str, Need]:
        return {"first": Need(statistics=("mean",)), "second": Need(statistics=("deviation",))}


@register
class Memory(TwoEmbeddings):
    name = "memory"
    defaults = merge(TwoEmbeddings.defaults, {"training": {"learning_rate": 0.002, "from_probe": True}})

    width: int = Field(64, ge=1, le=8192)
    slots: int = Field(8, ge=1, le=4096)
    heads: int = Field(4, ge=1, le=64)
    residual: bool = True
    shortcut: bool = True

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"The width, {self.width}, must be a multiple of the heads, {self.heads}")
        return self

    @property
    def stackable(self) -> bool:
        return True

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.memory.network import MemoryFusion

        return MemoryFusion(self, widths, task.outputs)
