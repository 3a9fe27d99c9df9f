"""The resolved settings of one experiment."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from auricle.cluster.runtime import Compute
from auricle.corpus.chunks import Chunking
from auricle.corpus.corpus import DataSettings
from auricle.evaluation.protocols import Protocol
from auricle.features.view import View
from auricle.models import ModelConfig
from auricle.settings import Settings, Tree, merge
from auricle.training.config import TrainingConfig


def _seconds(value: Any) -> Any:
    units = {"s": 1, "m": 60, "min": 60, "h": 3600}
    if isinstance(value, str) and (unit := value.lstrip("0123456789. ").lower()) in units:
        return float(value[: -len(unit)]) * units[unit]
    return value


class SearchSettings(Settings):
    space: str | None = None
    trials: int | None = Field(None, ge=1, le=100_000)
    time: Annotated[float | None, BeforeValidator(_seconds)] = Field(None, gt=0)
    seeds: int | None = Field(None, ge=1, le=1000)
    metric: str | None = None
    racing: bool = True
    confidence: float = Field(0.7, ge=0.5, lt=1)
    sampler_seed: int = Field(0, ge=0, lt=2**32)
    concurrency: int | None = Field(None, ge=1, le=256)


class Sections(Settings):
    """An experiment file's top level."""

    name: str | None = Field(None, pattern=r"^\w[\w.-]{0,79}$")
    preset: str | None = None
    seeds: int | None = Field(None, ge=1, le=10_000)
    encoder: str | None = None
    weights: str | None = None
    tracking: str | None = None
    data: Tree | None = None
    chunks: Tree | None = None
    inputs: dict[str, Tree] = {}
    model: Tree = {}
    training: Tree | None = None
    protocol: Tree | None = None
    search: Tree | None = None
    compute: Tree | None = None


@dataclass(frozen=True)
class Experiment:
    name: str | None
    preset: str | None
    seeds: int | None
    tracking: str | None
    data: DataSettings
    chunks: Chunking
    views: dict[str, View]
    model: ModelConfig
    training: TrainingConfig
    protocol: Protocol
    search: SearchSettings
    compute: Compute

    def tried(self, parameters: Tree) -> "Experiment":
        """The same experiment with a trial's model and training settings."""
        tree = merge({"model": self.model.dump(), "training": self.training.dump()}, parameters)
        model, training = self.model.parse(tree["model"], "model"), TrainingConfig.parse(tree["training"], "training")
        return replace(self, model=model, training=training)

    def dump(self) -> Tree:
        """What decides the results, as an experiment file would state it."""
        return {
            "preset": self.preset,
            "seeds": self.seeds,
            "data": self.data.dump(),
            "chunks": self.chunks.dump(),
            "inputs": {
                name: view.dump()["encoder"] | {"statistics": view.dump()["statistics"]}
                for name, view in self.views.items()
            },
            "model": {"name": self.model.name, **self.model.dump()},
            "training": self.training.dump(),
            "protocol": self.protocol.dump(),
        }
