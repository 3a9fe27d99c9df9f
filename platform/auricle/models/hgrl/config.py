from typing import TYPE_CHECKING, Literal

from pydantic import Field

from auricle.corpus.task import Task
from auricle.errors import UserError
from auricle.models.base import ModelConfig, Need, register
from auricle.settings import merge

if TYPE_CHECKING:
    from torch import nn


class EventsAndRating(ModelConfig):
    """A model that learns events and a rating together."""

    family = "hgrl"
    defaults = {"chunks": {"seconds": 15}, "training": {"batch_size": 32, "epochs": 30, "monitor": "loss"}}

    targets: Literal["both", "events", "rating"] = "both"
    event_weight: float = Field(1.0, ge=0)
    # The events' loss is a mean over classes, so at equal weights the rating would swamp each of them.
    rating_weight: float = Field(0.1, ge=0)

    def task(self, available: Task) -> Task:
        if self.targets == "rating" and not available.rating:
            raise UserError("model.targets is rating, but the corpus has none. Name its column with --rating.")
        return available.keep(classes=self.targets != "rating", rating=self.targets != "events")

    def loss_weights(self) -> tuple[float, float, float]:
        return self.event_weight, 0.0, self.rating_weight


@register
class Hgrl(EventsAndRating):
    name = "hgrl"
    defaults = merge(EventsAndRating.defaults, {"training.from_probe": True})
    stacks_on_processor = False  # there vmap slows a lone fit, and a stack pays only for a few classes

    # Without a hierarchy there are no coarse nodes, and every variant is fAR.
    variant: Literal["fAR", "fcAR-UL", "fcAR-SL"] = "fcAR-SL"
    edges: Literal["complete", "hierarchy"] = "complete"
    embedding: int = Field(256, ge=1, le=8192)
    node_width: int = Field(64, ge=1, le=1024)
    hidden: int = Field(32, ge=1, le=1024)
    layers: int = Field(3, ge=1, le=16)
    coarse_weight: float = Field(1.0, ge=0)
    dropout: float = Field(0.2, ge=0, lt=1)

    def needs(self) -> dict[str, Need]:
        return {"audio": Need(statistics=("mean", "deviation"))}

    def task(self, available: Task) -> Task:
        own = super().task(available)
        return available.keep(bool(own.classes), self.variant != "fAR", own.rating)

    def loss_weights(self) -> tuple[float, float, float]:
        return self.event_weight, self.coarse_weight if self.variant == "fcAR-SL" else 0.0, self.rating_weight

    def idle_settings(self, widths: dict[str, int], available: Task) -> set[str]:
        idle = set() if available.coarse else {"variant", "coarse_weight"}
        return idle if available.rating else idle | {"rating_weight"}

    @property
    def stackable(self) -> bool:
        return type(self).build is Hgrl.build  # a subclass's own network may draw or branch

    def build(self, widths: dict[str, int], task: Task) -> "nn.Module":
        from auricle.models.hgrl.network import HierarchicalGraph

        return HierarchicalGraph(self, widths["audio"], task)
