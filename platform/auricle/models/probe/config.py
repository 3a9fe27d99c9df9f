from typing import TYPE_CHECKING, Literal

from pydantic import Field

from auricle.corpus.corpus import Names
from auricle.corpus.task import Task
from auricle.models.base import Need, register
from auricle.models.memory.config import TwoEmbeddings

if TYPE_CHECKING:
    from torch import nn


@register
class Probe(TwoEmbeddings):
    """Ridge regression on standardised features."""

    name = "probe"
    learner = "probe"
    space = "probe"

    use: Literal["both", "first", "second", "video", "all"] = "both"
    penalty: float | None = Field(None, gt=0)  # scikit-learn's alpha; without it, each fit chooses its own

    def needs(self) -> dict[str, Need]:
        every = super().needs() | {"video": Need("video", ("mean", "deviation"))}
        used = {"both": ("first", "second"), "all": tuple(every)}.get(self.use, (self.use,))
        return {name: every[name] for name in used}

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.probe.network import LinearProbe

        return LinearProbe(widths, set(), task.outputs)


@register
class Auto(Probe):
    """A sweep over encoders, layers and models. Until the evidence says otherwise, it is the probe."""

    name = "auto"
    space = "auto"

    # In the order that they are tried. The first one that loads is the default.
    encoders: Names = Field(["whisper-base", "mfcc", "descriptors", "whisper-small"], min_length=1, max_length=50)
    video_encoders: Names = Field(["timm", "pixels"], max_length=50)
